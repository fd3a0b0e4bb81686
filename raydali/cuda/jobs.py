"""Launches the kernels that work on a table of jobs, which `raydali.cpu.jobs` describes."""

from typing import Any

import cupy
import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.jobs import target_size
from raydali.cuda.compiler import blocks_for
from raydali.cuda.lane import pinned_bytes, upload

THREADS = 256
PIXELS_PER_BLOCK = 8 * THREADS
_ALIGNMENT = 16


def allocate(jobs: Ints, dtype: np.dtype[Any]) -> Array:
    return cupy.empty(target_size(jobs), dtype)


class Tables:
    """Host arrays that reach the GPU in one copy, since a copy costs the host more than its bytes do.

    Attributes:
        addresses: Where each is, as a kernel's argument. They are valid for as long as this object lives.
    """

    def __init__(self, *arrays: HostArray) -> None:
        starts = [0]
        for array in arrays:
            starts.append(starts[-1] - array.nbytes // -_ALIGNMENT * _ALIGNMENT)
        staged = pinned_bytes(starts.pop())
        for array, start in zip(arrays, starts, strict=True):
            staged[start : start + array.nbytes] = array.ravel().view(np.uint8)
        self._buffer = upload(staged)
        self.addresses = [np.int64(self._buffer.data.ptr + start) for start in starts]


def launch(kernel: Any, jobs: Ints, *arguments: Any, shared_bytes: int = 0) -> None:
    """Gives each job an equal share of blocks, whose number the kernel gets before `arguments`.

    The share suits the mean job, and threads stride, so one large image adds no idle blocks to the rest.
    """
    if len(jobs):
        share = blocks_for(jobs[:, 1, 1].dot(jobs[:, 1, 2]), len(jobs) * PIXELS_PER_BLOCK)
        kernel((share * len(jobs),), (THREADS,), (np.int32(share), *arguments), shared_mem=shared_bytes)
