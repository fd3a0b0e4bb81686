"""Large host buffers that are used again. Faulting in fresh pages costs more than filling them."""

import contextlib
import mmap
import weakref
from collections import deque
from typing import Any

import numpy as np

from raydali.batch import HostArray

_LEAST_BYTES = 1 << 20
_MOST_SPARE = 4


class HostBuffers:
    """Makes arrays whose memory is used again once they, and all views of them, are gone."""

    def __init__(self) -> None:
        self._spare: deque[HostArray] = deque(maxlen=_MOST_SPARE)

    def empty(self, count: int, dtype: np.dtype[Any]) -> HostArray:
        size = count * dtype.itemsize
        if size < _LEAST_BYTES:
            return np.empty(count, dtype)
        return np.asarray(_Loan(self._take(size), self._spare))[:size].view(dtype)

    def close(self) -> None:
        self._spare = deque(maxlen=0)

    def _take(self, size: int) -> HostArray:
        # Other threads use the deque meanwhile, so only its atomic operations are safe.
        for _ in range(len(self._spare)):
            try:
                memory = self._spare.popleft()
            except IndexError:
                break
            if size <= memory.size < 2 * size:
                return memory
            self._spare.append(memory)
        return _mapped(size * 9 // 8)  # With room to spare, as sizes may vary.


def _mapped(size: int) -> HostArray:
    """Memory that goes back to the system when it is dropped. `malloc` keeps it in each thread's heap."""
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # The kernel has no huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class _Loan:
    """The base of every view of the memory, so that it outlives them all."""

    def __init__(self, memory: HostArray, spare: deque[HostArray]) -> None:
        self._memory, self._spare = memory, weakref.ref(spare)
        self.__array_interface__ = memory.__array_interface__

    def __del__(self) -> None:
        if (spare := self._spare()) is not None:
            spare.append(self._memory)
