"""Sums and extremes along axes."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from raydali.batch import Array, Batch, HostArray, offsets_of
from raydali.cpu.pointwise import SMALL_SAMPLE
from raydali.cpu.threads import for_each_row

Reduction: TypeAlias = Literal["sum", "min", "max"]


def reduce_axes(batch: Batch, axes: Sequence[int], reduction: Reduction, dtype: np.dtype[Any]) -> Array:
    """A flat buffer of the samples without `axes`, reduced in `dtype`. Extremes pass over NaN."""
    kept = [axis for axis in range(batch.ndim) if axis not in axes]
    function = {"sum": np.add, "min": np.fmin, "max": np.fmax}[reduction]

    def reduced(samples: HostArray) -> HostArray:
        # NumPy adds up a contiguous row in an order set by its length alone, and not by the batch.
        rows = samples.transpose(0, *(axis + 1 for axis in (*kept, *axes))).astype(dtype, order="C")
        split = 1 + len(kept)
        rows = rows.reshape(math.prod(rows.shape[:split]), math.prod(rows.shape[split:]))
        with np.errstate(all="ignore"):
            return np.asarray(function.reduce(rows, axis=1, dtype=dtype, initial=neutral(reduction, dtype)))

    if batch.is_uniform and batch.data.size <= SMALL_SAMPLE * len(batch):
        return reduced(batch.dense())
    offsets = offsets_of(batch.shapes[:, kept])
    out = np.empty(offsets[-1], dtype)

    def reduce_row(row: int) -> None:
        out[offsets[row] : offsets[row + 1]] = reduced(batch.sample(row)[None])

    for_each_row(reduce_row, range(len(batch)))
    return out


def neutral(reduction: Reduction, dtype: np.dtype[Any]) -> Any:
    """What a reduction of no elements gives."""
    if reduction == "sum":
        return dtype.type(0)
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(highest if reduction == "min" else lowest)
