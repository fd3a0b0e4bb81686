"""Fills boxes inside samples."""

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints, offsets_of
from raydali.cuda.compiler import blocks_for, kernel
from raydali.cuda.jobs import THREADS
from raydali.cuda.lane import upload


def erase(batch: Batch, rows: Ints, starts: Ints, ends: Ints, fills: HostArray, channel_axis: int) -> Array:
    out = batch.data.copy()
    firsts = offsets_of(ends - starts)
    boxes = np.column_stack([rows, batch.offsets[rows], batch.shapes[rows], starts, ends - starts])
    fill = kernel("geometry/erase.cu", "fill_boxes", BITS=np.dtype(f"u{batch.dtype.itemsize}"))
    counts = map(np.int32, (len(rows), batch.ndim, fills.shape[1], channel_axis))
    arguments = (out, upload(firsts), upload(boxes), upload(fills), *counts)
    fill((blocks_for(firsts[-1], THREADS),), (THREADS,), arguments)
    return out
