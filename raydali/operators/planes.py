"""Sees the samples of a batch as HWC images, which is what the colour and geometry kernels take."""

import numpy as np

from raydali.batch import Ints
from raydali.errors import OperatorError
from raydali.operators.values import Value

_LAYOUTS = ("HWC", "CHW", "HW", "FHWC", "FCHW", "CFHW", "FHW")
UNNAMED = {2: "HW", 3: "HWC", 4: "FHWC"}
"""By their number, the layout that axes without names are taken for, and that results then have."""


def height_axis(batch: Value) -> int:
    """Which axis is the height. The width follows it."""
    layout = batch.layout or UNNAMED.get(batch.shapes.shape[1])
    if layout is None or layout not in _LAYOUTS:
        found = f"layout {batch.layout!r}" if batch.layout else f"{batch.shapes.shape[1]} axes"
        raise OperatorError(
            f"It takes images with layout {', '.join(_LAYOUTS)}, but the samples have {found}."
        )
    return layout.index("H")


def planes_of(shapes: Ints, axis: int) -> tuple[Ints, Ints]:
    """The shapes of the HWC images that make up samples whose height is on `axis`, and each one's sample.

    Each frame of a sequence is an image of its own, and so is each channel where channels come first.
    """
    if axis == 0 and shapes.shape[1] == 3:
        return shapes, np.arange(len(shapes))
    rows = np.repeat(np.arange(len(shapes)), shapes[:, :axis].prod(axis=1))
    planes = np.empty((len(shapes), 3), np.int64)
    planes[:, :2], planes[:, 2] = shapes[:, axis : axis + 2], shapes[:, axis + 2 :].prod(axis=1)
    return planes[rows], rows


def require_numbers(dtype: np.dtype[np.generic]) -> None:
    if dtype == np.bool_:
        raise OperatorError("It takes numbers, but got bool. Convert them with fn.cast.")


def require_uint8(dtype: np.dtype[np.generic]) -> None:
    if dtype != np.uint8:
        raise OperatorError(f"It takes uint8 images, but got {dtype}. Apply it earlier, or use fn.cast.")
