"""Weighted sums along an axis, and decibels."""

import cupy
import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.audio.features import LOG_SERIES, bands_of
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables
from raydali.cuda.rows import launch_over_rows


def project(data: Array, out: Array, jobs: Ints, matrix: HostArray) -> None:
    tables, sizes = Tables(jobs, matrix, bands_of(matrix)), jobs[:, 2] * len(matrix) * jobs[:, 4]
    arguments = data, *tables.addresses, np.int64(len(matrix))
    launch_over_rows(kernel("audio/features.cu", "project"), sizes, arguments, out, items_a_thread=2)


def decibels(data: Array, offsets: Ints, references: Array, floor: np.float32, scale: np.float32) -> Array:
    out, tables = cupy.empty(data.size, np.float32), Tables(offsets, LOG_SERIES)
    arguments = data, references, *tables.addresses, np.int32(len(LOG_SERIES)), floor, scale
    launch_over_rows(kernel("audio/features.cu", "decibels"), np.diff(offsets), arguments, out)
    return out
