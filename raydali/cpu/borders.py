"""What lies beyond the ends of an axis."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike

from raydali.batch import HostArray, Ints

Border: TypeAlias = Literal["edge", "reflect", "reflect_101", "wrap"]
Outside: TypeAlias = Border | Literal["constant"]
BORDERS: tuple[Outside, ...] = (*get_args(Border), "constant")
"""Kernels know each by its place here."""


def inside(places: Ints, size: int, border: Border) -> HostArray:
    """The place on an axis of `size` elements that `border` shows at each of `places`."""
    if border == "edge" or size <= 1:
        return places.clip(0, size - 1)
    if border == "wrap":
        return places % size
    period, mirror = (2 * size, 2 * size - 1) if border == "reflect" else (2 * size - 2, 2 * size - 2)
    return np.asarray(np.minimum(places % period, mirror - places % period))


def padded(
    array: HostArray,
    margins: Sequence[tuple[int, int]],
    border: Outside,
    fill: float = 0,
    dtype: DTypeLike | None = None,
) -> HostArray:
    """A copy whose first axes are continued by so many elements before and after."""
    axes = list(zip(margins, array.shape, strict=False))
    shape = [before + size + after for (before, after), size in axes]
    out = np.empty((*shape, *array.shape[len(axes) :]), dtype or array.dtype)
    out[tuple(slice(before, before + size) for (before, _), size in axes)] = array
    for axis, ((before, after), size) in enumerate(axes):
        if before or after:
            places, view = np.r_[-before:0, size : size + after], out.swapaxes(0, axis)
            view[places + before] = (
                fill if border == "constant" else view[inside(places, size, border) + before]
            )
    return out
