"""The parts of the docs that follow from the operators' declarations."""

import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["operators.md", "coming-from-dali.md"])
def test_generated_parts_are_current(page):
    text = (DOCS / page).read_text()
    is_current = runpy.run_path(str(DOCS / "generate.py"))["regenerated"](text) == text
    assert is_current, "Run: python docs/generate.py"
    assert "[`crop_mirror_normalize`]" in text
