"""Fills in the two colours that each pixel of a Bayer sensor lacks."""

import numpy as np

from raydali.batch import Array, Ints
from raydali.cpu.colour.bayer import Method
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch


def demosaic(data: Array, out: Array, jobs: Ints, reds: Ints, method: Method) -> None:
    apply, tables = kernel("colour/bayer.cu", "demosaic", IN=data.dtype), Tables(jobs, reds)
    launch(apply, jobs, data, out, *tables.addresses, np.int32(method))
