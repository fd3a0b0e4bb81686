"""Kernels that move elements without arithmetic."""

import cupy
import numpy as np

from raydali.batch import Array, Ints, offsets_of
from raydali.cuda.compiler import blocks_for, kernel
from raydali.cuda.lane import upload

_THREADS = 256


def gather(data: Array, starts: Ints, strides: Ints, shapes: Ints) -> Array:
    offsets = offsets_of(shapes)
    out = cupy.empty(int(offsets[-1]), data.dtype)
    table = upload(np.concatenate([offsets, starts, strides.ravel(), shapes.ravel()], dtype=np.int64))
    launch = kernel("copy.cu", "gather", IN=np.dtype(f"u{data.itemsize}"))
    arguments = (data, table, np.int32(len(shapes)), np.int32(shapes.shape[1]), out)
    launch((blocks_for(out.size, _THREADS),), (_THREADS,), arguments)
    return out
