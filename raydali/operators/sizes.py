"""Refuses shapes whose sizes would overflow, as the kernels trust every size that they are given."""

import numpy as np

from raydali.batch import Ints
from raydali.errors import OperatorError

MOST_CLASSES = 2**31 - 1
MOST_CONSTANT_ELEMENTS = 2**31 - 1
MOST_TRANSFORM_AXES = 1024
_MOST_ELEMENTS = 1 << 48
"""More than any machine holds, and few enough that offsets in bytes fit int64."""


def require_countable(shapes: Ints) -> None:
    """For shapes that follow from an operator's arguments, and not from data that already exists."""
    if (shapes < 0).any():
        raise OperatorError("`shape` must not be negative.")
    sizes = np.maximum(shapes, 1).prod(axis=1, dtype=np.float64)
    if sizes.sum() > _MOST_ELEMENTS:
        shape = tuple(shapes[sizes.argmax()].tolist())
        raise OperatorError(f"A sample of shape {shape} is too large for any memory. Check the arguments.")
