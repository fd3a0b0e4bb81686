"""Adds random noise, keyed by each sample's position."""

import cupy
import numpy as np

from raydali.batch import Array, Batch, HostArray
from raydali.cpu.jobs import jobs_of
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch
from raydali.order.draws import Draws


def add_gaussian_noise(batch: Batch, draws: Draws, moments: HostArray) -> Array:
    out = cupy.empty(batch.data.size, batch.dtype)
    columns = np.ones((len(batch), 3), np.int64)
    columns[:, 0] = np.diff(batch.offsets)
    jobs = jobs_of(columns, columns)
    add = kernel(
        "colour/noise.cu", "add_gaussian_noise", IN=batch.dtype, SUM=np.result_type(batch.dtype, "f4")
    )
    tables = Tables(jobs, np.asarray(draws.positions, np.int64), moments)
    launch(add, jobs, batch.data, out, np.uint64(draws.key), *tables.addresses)
    return out
