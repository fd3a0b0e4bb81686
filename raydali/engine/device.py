"""What the engine needs of the device that it queues work on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np

from raydali.batch import Array, HostArray
from raydali.cuda.video.planes import Engines


class Lane(Protocol):
    """A queue of work, which the device does in order."""

    def in_use(self, wait: bool = True) -> AbstractContextManager[object]:
        """Takes the work that the block queues. With `wait`, that has finished when the block ends."""

    def wait(self) -> None: ...


class Device(Protocol):
    """A GPU, or a stand-in for one."""

    @property
    def is_gpu(self) -> bool:
        """Whether the GPU's operators run their CUDA kernels."""

    @property
    def lanes(self) -> int:
        """How many passes it can have queued at once. 0 where work is done as it is asked for."""

    @property
    def video_engines(self) -> Engines | None: ...

    def take_lane(self) -> Lane: ...

    def give_back(self, lane: Any) -> None: ...

    def current(self) -> AbstractContextManager[object]:
        """Makes it the calling thread's device for a block."""

    def host_bytes(self, size: int) -> HostArray:
        """Host memory that it can copy from."""

    def empty(self, count: int, dtype: np.dtype[Any]) -> Array:
        """Its own memory for an output, which may be dropped only once all work on it has finished."""

    def trim(self) -> None:
        """Frees the memory that is kept for reuse."""

    def close(self) -> None: ...


class Host:
    """The cores, as a device. It is its own lane, in which nothing is ever queued."""

    is_gpu, lanes, video_engines = False, 0, None

    def take_lane(self) -> Lane:
        return self

    def give_back(self, lane: Any) -> None:
        pass

    def in_use(self, wait: bool = True) -> AbstractContextManager[object]:
        return nullcontext()

    current = in_use

    def host_bytes(self, size: int) -> HostArray:
        return np.empty(size, np.uint8)

    def empty(self, count: int, dtype: np.dtype[Any]) -> Array:
        return np.empty(count, dtype)

    def wait(self) -> None:
        pass

    trim = close = wait


@contextmanager
def borrowed_lane(device: Device) -> Iterator[None]:
    """Puts a lane in use, whose work has finished when the block ends."""
    lane = device.take_lane()
    try:
        with lane.in_use():
            yield
    finally:
        device.give_back(lane)


def open_device(gpu: int | None, memory_limit: int | None = None) -> Device:
    """That GPU, whose lanes may take `memory_limit` bytes together, or the host."""
    if gpu is None:
        return Host()
    from raydali.cuda.gpu import Gpu

    return Gpu(gpu, memory_limit)
