"""The decoders' working memory. It is large and only briefly in use, so lanes take turns with it."""

from __future__ import annotations

import queue
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy

BUDGET, WIDE_BUDGET = 160 << 20, 384 << 20
_SHARED_ARENAS = 2  # One is uploaded to while the other is decoded in.
_shared: weakref.WeakValueDictionary[int, Workspace] = weakref.WeakValueDictionary()


class Arena:
    """One block of device memory that only grows.

    Attributes:
        budget: The size, in bytes, that a batch should be divided to fit.
        wide_budget: The same for a decoder that gives an image one thread block, and so needs hundreds of
            images at once to fill the GPU.
        released: Marks the end of the last work in it.
    """

    def __init__(self, pool: Any, wide_budget: int) -> None:
        self.budget, self.wide_budget = min(wide_budget, BUDGET), wide_budget
        self.released = cupy.cuda.Event(block=True, disable_timing=True)
        self._pool, self._size = pool, 0
        self._memory: Any = None

    def reserve(self, size: int) -> int:
        """The address of at least `size` bytes."""
        if size > self._size:
            self.released.synchronize()
            self._memory, self._size = None, 0
            self._pool.free_all_blocks()  # Otherwise it would keep a trail of blocks that are just too small.
            roomy = max(size, min(size * 9 // 8, self.budget if size <= self.budget else self.wide_budget))
            self._memory, self._size = self._pool.malloc(roomy), roomy
        return int(self._memory.ptr)


class Workspace:
    """Arenas, lent in turn."""

    def __init__(self, pool: Any, arenas: int, wide_budget: int) -> None:
        self._idle: queue.SimpleQueue[Arena] = queue.SimpleQueue()
        for _ in range(arenas):
            self._idle.put(Arena(pool, wide_budget))

    @classmethod
    def shared_on(cls, device: int) -> Workspace:
        """The workspace of all lanes on the current GPU, `device`. It lasts as long as one of them."""
        return _shared.get(device) or _shared.setdefault(
            device, cls(cupy.cuda.MemoryPool(), _SHARED_ARENAS, WIDE_BUDGET)
        )

    @contextmanager
    def borrowed(self, stream: Any) -> Iterator[Arena]:
        """An arena for what this block queues on `stream`. The GPU, not the host, awaits its turn."""
        arena = self._idle.get()
        try:
            stream.wait_event(arena.released)
            yield arena
        finally:
            arena.released.record(stream)
            self._idle.put(arena)
