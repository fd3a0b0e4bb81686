"""Kernels that put samples together: from runs of elements, from strided parts, or with borders."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raydali.batch import Array, Batch, Ints, offsets_of, strides_of
from raydali.cpu.borders import Border, inside
from raydali.cpu.copy import copy_strided
from raydali.cpu.threads import for_each_row


def allocate(size: int, dtype: np.dtype[Any]) -> Array:
    """An uninitialised flat buffer."""
    return np.empty(size, dtype)


def assemble(buffers: Sequence[Array], which: Ints, starts: Ints, sizes: Ints, out: Array | None) -> Array:
    """Runs laid end to end, in `out` if given. Run r is `sizes[r]` elements of `buffers[which[r]]`."""
    offsets = offsets_of(sizes[:, None])
    out = np.empty(offsets[-1], buffers[0].dtype) if out is None else out
    for number, buffer in enumerate(buffers):
        chosen = which == number
        shapes = sizes[chosen, None]
        steps = np.ones_like(shapes)
        copy_strided(buffer, starts[chosen], steps, shapes, out, offsets[:-1][chosen], steps)
    return out


def place(
    data: Array, starts: Ints, strides: Ints, shapes: Ints, out: Array, out_starts: Ints, out_strides: Ints
) -> None:
    """Copies a strided view of `data` to one of `out`, for each sample. `gather` explains such views."""
    copy_strided(data, starts, strides, shapes, out, out_starts, out_strides)


def gather_bordered(batch: Batch, starts: Ints, shapes: Ints, border: Border) -> Array:
    """Windows of these shapes, from samples that `border` continues beyond their ends."""
    windows = Batch(np.empty(offsets_of(shapes)[-1], batch.dtype), shapes)
    strides = strides_of(batch.shapes)

    def gather_row(row: int) -> None:
        places = [
            inside(np.arange(start, start + extent), size, border) * stride
            for start, extent, size, stride in zip(
                starts[row], shapes[row], batch.shapes[row], strides[row], strict=True
            )
        ]
        windows.sample(row)[...] = batch.data[batch.offsets[row] + sum(np.ix_(*places))]

    for_each_row(gather_row, range(len(batch)))
    return windows.data
