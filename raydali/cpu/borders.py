"""What lies beyond the edges of an image."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike

from raydali.batch import HostArray
from raydali.cpu.arrange import Border, inside

Outside: TypeAlias = Border | Literal["constant"]
BORDERS: tuple[Outside, ...] = (*get_args(Border), "constant")
"""Kernels know each by its place here."""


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
