"""Finds where a signal is loud."""

import cupy
import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import THREADS, Tables


def loud_regions(
    data: Array, offsets: Ints, window: int, ratios: HostArray, references: HostArray
) -> tuple[Array, Array]:
    starts, lengths = cupy.empty(len(ratios), np.int32), cupy.empty(len(ratios), np.int32)
    tables, scratch = Tables(offsets, ratios, references), cupy.empty(data.size, np.float32)
    arguments = data, *tables.addresses, np.int64(window), scratch, starts, lengths
    kernel("audio/silence.cu", "loud_regions")((len(ratios),), (THREADS,), arguments)
    return starts, lengths
