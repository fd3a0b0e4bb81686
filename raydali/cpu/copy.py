"""Kernels that move elements, or change their type, without arithmetic."""

from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints, offsets_of, saturate
from raydali.jit import compiled


def convert(data: Array, dtype: np.dtype[Any]) -> Array:
    """A flat buffer in another type, rounded and clamped as `batch.saturate` says."""
    return saturate(data, dtype)


def gather(data: Array, starts: Ints, strides: Ints, shapes: Ints) -> Array:
    """A flat buffer of samples with these shapes, each a strided view of `data`.

    Element (i, j, ...) of sample r is `data[starts[r] + i * strides[r, 0] + j * strides[r, 1] + ...]`.
    That covers slices, flips, transposes, broadcasts and any choice of samples.
    """
    offsets = offsets_of(shapes)
    out = np.empty(offsets[-1], data.dtype)
    bits = f"u{data.itemsize}"
    starts, strides, shapes = (np.array(table, np.int64, order="C") for table in (starts, strides, shapes))
    _gather(data.view(bits), starts, strides, shapes, offsets, out.view(bits))
    return out


@compiled
def _gather(
    data: HostArray, starts: Ints, strides: Ints, shapes: Ints, offsets: Ints, out: HostArray
) -> None:
    rank = shapes.shape[1]
    for row in range(len(shapes)):
        run, stride = (shapes[row, -1], strides[row, -1]) if rank else (1, 0)
        for to in range(offsets[row], offsets[row + 1], max(run, 1)):
            at, rest = starts[row], (to - offsets[row]) // run
            for axis in range(rank - 2, -1, -1):
                at += rest % shapes[row, axis] * strides[row, axis]
                rest //= shapes[row, axis]
            for i in range(run):
                out[to + i] = data[at + i * stride]
