"""A lane is one thread's stream on the GPU. Kernels and copies go to the lane that is in use."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import cupy
import numpy as np

from raydali.batch import Array, HostArray
from raydali.counters import mark_for_profilers, timed
from raydali.cuda.device import on_gpu
from raydali.cuda.workspace import WIDE_BUDGET, Arena, Workspace
from raydali.errors import DeviceError

_local = threading.local()
mark_for_profilers(cupy.cuda.nvtx.RangePush, cupy.cuda.nvtx.RangePop)


class Lane:
    """A stream with its own device memory, of which it may hold at most `memory_limit` bytes.

    Attributes:
        stream: Where this lane's work is queued.
    """

    def __init__(self, device: int, memory_limit: int | None = None) -> None:
        self.device = device
        self._staged: list[HostArray] = []
        with on_gpu(device):
            self.stream = cupy.cuda.Stream(non_blocking=True)
            # A blocking event lets the thread sleep, where waiting on the stream would spin on a core.
            self._idle = cupy.cuda.Event(block=True, disable_timing=True)
            self.memory = cupy.cuda.MemoryPool()
            self.memory.set_limit(memory_limit or 0)
        self._memory_limit = memory_limit
        self._workspace: Workspace | None = None

    @contextmanager
    def in_use(self, wait: bool = True) -> Iterator[Lane]:
        """Makes this the calling thread's lane. With `wait`, its work has finished when the block ends."""
        outer, _local.lane = getattr(_local, "lane", None), self
        with on_gpu(self.device), self.stream, cupy.cuda.using_allocator(self._allocate):
            try:
                yield self
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise DeviceError(
                    f"The loader ran out of GPU memory ({error}). Raise gpu_memory_limit, lower prefetch or "
                    "the batch size, or leave more of the GPU free."
                ) from None
            finally:
                _local.lane = outer
                if wait:
                    self.wait()

    def wait(self) -> None:
        with timed("gpu"):
            self._idle.record(self.stream)
            self._idle.synchronize()
        self._staged.clear()

    def arena(self) -> AbstractContextManager[Arena]:
        """Working memory for what the block queues."""
        if self._workspace is None and self._memory_limit:
            self._workspace = Workspace(self.memory, 1, min(self._memory_limit // 2, WIDE_BUDGET))
        self._workspace = self._workspace or Workspace.shared_on(self.device)
        return self._workspace.borrowed(self.stream)

    def hold(self, array: HostArray) -> None:
        """Keeps host memory alive until the work that is queued on it has finished."""
        self._staged.append(array)

    def copy_to(self, address: int, array: HostArray) -> None:
        """Queues a copy of the array's bytes to device memory."""
        if not (array.flags.c_contiguous and _is_pinned(array)):
            staged = pinned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
            staged[...] = array
            array = staged
        self.hold(array)
        self._copy(address, array.ctypes.data, array.nbytes)

    def copy_from(self, address: int, size: int) -> HostArray:
        """Queues a copy of `size` bytes of device memory. The array holds them once the lane is idle."""
        copy = pinned_bytes(size)
        self.hold(copy)
        self._copy(copy.ctypes.data, address, size)
        return copy

    def clear(self, address: int, size: int) -> None:
        """Queues the zeroing of `size` bytes of device memory."""
        cupy.cuda.runtime.memsetAsync(address, 0, size, self.stream.ptr)

    def trim(self) -> None:
        """Frees the memory that is kept for reuse."""
        with on_gpu(self.device):
            self.memory.free_all_blocks()

    def close(self) -> None:
        self._workspace = None
        self.trim()

    def _allocate(self, size: int) -> Any:
        """Rounds up to 2 or 3 times a power of two, or each new largest size would add a block for good.

        A pool that has a limit frees such blocks when it reaches that.
        """
        granule = 1 if self._memory_limit else max(1 << size.bit_length() >> 2, 1)
        return self.memory.malloc(-(-size // granule) * granule)

    def _copy(self, target: int, source: int, size: int) -> None:
        if size:
            cupy.cuda.runtime.memcpyAsync(
                target, source, size, cupy.cuda.runtime.memcpyDefault, self.stream.ptr
            )


def shrink_context() -> None:
    """Gives back the stack that CUDA sets aside for every thread that the GPU can hold, some 270 MB.

    It is for a process that only loads. The driver enlarges the stack again for a kernel that needs one.
    """
    cupy.cuda.runtime.deviceSetLimit(cupy.cuda.runtime.cudaLimitStackSize, 0)


def current_lane() -> Lane:
    lane: Lane = _local.lane
    return lane


def upload(array: HostArray) -> Array:
    """Queues a copy to the GPU. An array of records arrives as plain bytes."""
    is_records = array.dtype.names is not None
    copy = cupy.empty(array.nbytes, np.uint8) if is_records else cupy.empty(array.shape, array.dtype)
    current_lane().copy_to(copy.data.ptr, array)
    return copy


def download(array: Array) -> HostArray:
    """Waits for the lane, and returns a copy on the host."""
    lane, packed = current_lane(), cupy.ascontiguousarray(array)
    copy = lane.copy_from(packed.data.ptr, packed.nbytes)
    lane.wait()
    return np.asarray(copy.view(array.dtype).reshape(array.shape))


def pinned_bytes(size: int) -> HostArray:
    """Uninitialised host memory that the GPU can copy from without a staging copy."""
    return np.ndarray((size,), np.uint8, cupy.cuda.alloc_pinned_memory(max(size, 1)))


def _is_pinned(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, cupy.cuda.PinnedMemoryPointer)
