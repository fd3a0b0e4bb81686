"""Affine warps of volumes."""

from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch


def warp_volumes(
    data: Array, out: Array, jobs: Ints, heights: Ints, matrices: HostArray, linear: bool, fill: Any
) -> None:
    apply = kernel("geometry/warp_volumes.cu", "warp_volumes", IN=data.dtype, OUT=out.dtype)
    options = np.int32(linear), np.int32(fill is not None), data.dtype.type(fill or 0)
    tables = Tables(jobs, heights, matrices)
    launch(apply, jobs, data, out, *tables.addresses, *options)
