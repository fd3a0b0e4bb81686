"""The frameworks' tests in this folder hold for any number of ranks. This runs them again on two."""

from pathlib import Path

import pytest

from support.programs import run_ranks

HERE = Path(__file__).parent


def test_trainers_on_two_ranks(tmp_path):
    for framework in "accelerate", "lightning", "transformers":
        pytest.importorskip(framework)
    arguments = tmp_path, HERE, f"--ignore={__file__}", f"--ignore={HERE}/test_dataset_examples.py"
    for output in run_ranks(HERE.parent / "ranks/pytest_ranks.py", 2, *arguments, CUDA_VISIBLE_DEVICES=""):
        assert " passed" in output
        assert " skipped" not in output
