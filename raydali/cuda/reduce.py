"""Sums and extremes along axes, in passes that each shrink the samples by a fixed factor."""

from collections.abc import Sequence
from typing import Any, get_args

import cupy
import numpy as np

from raydali.batch import Array, Batch, offsets_of, strides_of
from raydali.cpu.reduce import Reduction, neutral
from raydali.cuda.compiler import kernel
from raydali.cuda.lane import upload
from raydali.cuda.rows import launch_over_rows

_FOLD = 64


def reduce_axes(batch: Batch, axes: Sequence[int], reduction: Reduction, dtype: np.dtype[Any]) -> Array:
    kept = [axis for axis in range(batch.ndim) if axis not in axes]
    results, counts = batch.shapes[:, kept].prod(axis=1), batch.shapes[:, list(axes)].prod(axis=1)
    partials, order = np.maximum(-(-counts // _FOLD), 1), [*kept, *axes]
    shapes = np.column_stack([results, partials])
    offsets = offsets_of(shapes)
    view = batch.shapes[:, order], strides_of(batch.shapes)[:, order]
    table = upload(np.column_stack([results, counts, batch.offsets[:-1], offsets[:-1], *view]))
    numbers = map(np.int32, (batch.ndim, len(kept), get_args(Reduction).index(reduction)))
    out = cupy.empty(int(offsets[-1]), dtype)
    launch = kernel("reduce.cu", "fold", IN=batch.dtype, OUT=dtype, FOLD=_FOLD)
    arguments = (batch.data, table, *numbers, neutral(reduction, dtype))
    launch_over_rows(launch, results * partials, arguments, out, items_a_thread=1)
    return out if (partials == 1).all() else reduce_axes(Batch(out, shapes), [1], reduction, dtype)
