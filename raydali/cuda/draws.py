"""Fills samples with keyed random numbers."""

import cupy
import numpy as np

from raydali.batch import Array, Ints, offsets_of
from raydali.cuda.compiler import kernel
from raydali.cuda.lane import upload
from raydali.cuda.rows import launch_over_rows
from raydali.order.draws import Draws


def standard_numbers(draws: Draws, sizes: Ints, normal: bool) -> Array:
    offsets = offsets_of(sizes[:, None])
    out = cupy.empty(int(offsets[-1]), np.float64)
    samples = upload(np.column_stack([np.asarray(draws.positions, np.int64), offsets[:-1], sizes]))
    arguments = (samples, np.uint64(draws.key), np.int32(normal))
    launch_over_rows(kernel("draws.cu", "standard_numbers"), sizes, arguments, out)
    return out
