"""Correlates images and volumes with any weights."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.borders import BORDERS, Outside
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch


def correlate(
    data: Array, out: Array, jobs: Ints, windows: Ints, weights: Array, border: Outside, fills: HostArray
) -> None:
    apply = kernel("filters/linear.cu", "correlate", IN=data.dtype, OUT=out.dtype)
    tables = Tables(jobs, windows, fills)
    launch(apply, jobs, data, out, weights, *tables.addresses, np.int32(BORDERS.index(border)))
