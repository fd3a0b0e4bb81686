"""A lane is one thread's stream on the GPU. Kernels and copies go to the lane that is in use."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cupy
import numpy as np

from raydali.batch import Array, HostArray
from raydali.counters import timed
from raydali.errors import DeviceError

_local = threading.local()


class Lane:
    """A stream with its own device memory.

    Attributes:
        stream: Where this lane's work is queued.
        memory_limit: The most device memory that it may hold, in bytes.
    """

    def __init__(self, device: int, memory_limit: int | None = None) -> None:
        self.device, self.memory_limit = device, memory_limit
        self._staged: list[HostArray] = []
        with cupy.cuda.Device(device):
            self.stream = cupy.cuda.Stream(non_blocking=True)
            # A blocking event lets the thread sleep, where waiting on the stream would spin on a core.
            self._idle = cupy.cuda.Event(block=True, disable_timing=True)
            self.memory = cupy.cuda.MemoryPool()
            self.memory.set_limit(memory_limit or 0)

    @contextmanager
    def in_use(self) -> Iterator[Lane]:
        """Makes this the calling thread's lane. All that the block queued has finished when it ends."""
        outer, _local.lane = getattr(_local, "lane", None), self
        with cupy.cuda.Device(self.device), self.stream, cupy.cuda.using_allocator(self.memory.malloc):
            try:
                yield self
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise DeviceError(
                    f"The loader ran out of GPU memory ({error}). Raise gpu_memory_limit, lower prefetch or "
                    "the batch size, or leave more of the GPU free."
                ) from None
            finally:
                _local.lane = outer
                self.wait()

    def wait(self) -> None:
        with timed("gpu"):
            self._idle.record(self.stream)
            self._idle.synchronize()
        self._staged.clear()

    def upload(self, array: HostArray) -> Array:
        if not (array.flags.c_contiguous and _is_pinned(array)):
            staged = pinned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
            staged[...] = array
            array = staged
        self._staged.append(array)  # The copy is asynchronous, so its source must outlive this call.
        is_records = array.dtype.names is not None
        copy = cupy.empty(array.nbytes, np.uint8) if is_records else cupy.empty(array.shape, array.dtype)
        copy.data.copy_from_host_async(array.ctypes.data, array.nbytes, self.stream)
        return copy

    def download(self, array: Array) -> HostArray:
        copy: HostArray = pinned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
        cupy.ascontiguousarray(array).data.copy_to_host_async(copy.ctypes.data, copy.nbytes, self.stream)
        self.wait()
        return copy

    def close(self) -> None:
        with cupy.cuda.Device(self.device):
            self.memory.free_all_blocks()


def current_lane() -> Lane:
    lane: Lane = _local.lane
    return lane


def upload(array: HostArray) -> Array:
    """Queues a copy to the GPU. An array of records arrives as plain bytes."""
    return current_lane().upload(array)


def download(array: Array) -> HostArray:
    """Waits for the lane, and returns a copy on the host."""
    return current_lane().download(array)


def pinned_bytes(size: int) -> HostArray:
    """Uninitialised host memory that the GPU can copy from without a staging copy."""
    return np.ndarray((size,), np.uint8, cupy.cuda.alloc_pinned_memory(max(size, 1)))


def _is_pinned(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, cupy.cuda.PinnedMemoryPointer)
