import os
import sys

import pytest

from support.environment import environment


@pytest.fixture
def shared_path(tmp_path):
    """A folder that is the same on all ranks."""
    from support.trainers import from_all_ranks

    return from_all_ranks([tmp_path])[0]


@pytest.fixture(autouse=True)
def _fresh_frameworks():
    """They keep their settings in the environment, and Accelerate in singletons too."""
    with environment(os.environ.copy()):
        yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
        state.GradientState._reset_state()
