"""Launches the kernels that work on a table of jobs, which `raydali.cpu.jobs` describes."""

from typing import Any

import cupy
import numpy as np

from raydali.batch import Array, Ints
from raydali.cuda.compiler import blocks_for

THREADS = 256
_PIXELS_PER_BLOCK = 8 * THREADS


def allocate(shapes: Ints, dtype: np.dtype[Any]) -> Array:
    return cupy.empty(int(shapes.prod(axis=1).sum()), dtype)


def launch(kernel: Any, jobs: Ints, *arguments: Any, shared_bytes: int = 0) -> None:
    """Gives each job an equal share of blocks, whose number the kernel gets before `arguments`.

    The share suits the mean job, and threads stride, so one large image adds no idle blocks to the rest.
    """
    share = blocks_for((jobs[:, 1, 1] * jobs[:, 1, 2]).mean(), _PIXELS_PER_BLOCK)
    kernel((share * len(jobs),), (THREADS,), (np.int32(share), *arguments), shared_mem=shared_bytes)
