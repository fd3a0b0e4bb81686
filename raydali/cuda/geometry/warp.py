"""Affine warps."""

from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch


def warp(data: Array, out: Array, jobs: Ints, matrices: HostArray, linear: bool, fill: Any) -> None:
    apply = kernel("geometry/warp.cu", "warp", IN=data.dtype, OUT=out.dtype)
    options = np.int32(linear), np.int32(fill is not None), data.dtype.type(fill or 0)
    tables = Tables(jobs, matrices)
    launch(apply, jobs, data, out, *tables.addresses, *options)
