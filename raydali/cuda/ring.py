"""The memory of the CuPy arrays that the trainer is given."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import cupy
from cupy.cuda import runtime

from raydali.batch import Array
from raydali.cuda.device import on_gpu
from raydali.cuda.slots import Lease, Slot

_GRANULE = 512
_STEPS_BEHIND = 2
_IDLE_TURNS, _MOST_FREE, _MOST_STREAMS = 512, 128, 8


class Ring:
    """Slots that are reused once their arrays are gone and the trainer's streams have passed them.

    It implements `loading.delivery.GpuMemory`. CuPy's own pool would reuse a block without that wait.
    """

    def __init__(self, device: int) -> None:
        self._device = device
        self._returns: deque[Slot] = deque()
        self._cooling: deque[tuple[list[Any], list[Slot]]] = deque()
        self._free: list[Slot] = []
        self._streams: dict[int, Any] = {}
        self._turn = 0
        with on_gpu(device):
            self._copying = cupy.cuda.Stream(non_blocking=True)

    def copy(self, data: Array, sizes: Sequence[int]) -> list[Array]:
        arrays, source = [], data.data.ptr
        with on_gpu(self._device):
            for size in sizes:
                arrays.append(array := self._lease(size * data.itemsize).array(size, data.dtype))
                runtime.memcpyAsync(
                    array.data.ptr, source, array.nbytes, runtime.memcpyDefault, self._copying.ptr
                )
                source += array.nbytes
        return arrays

    def wait(self) -> None:
        self._mark(self._copying).synchronize()

    def hand_over(self, arrays: Sequence[Array]) -> None:
        """Notes the stream that will read them, and takes back what the trainer has dropped."""
        stream = cupy.cuda.get_current_stream(self._device)
        self._streams.pop(stream.ptr, None)
        self._streams[stream.ptr] = stream
        if len(self._streams) > _MOST_STREAMS:
            self._streams.pop(next(iter(self._streams))).synchronize()
        self._turn += 1
        if slots := [self._returns.popleft() for _ in range(len(self._returns))]:
            self._cooling.append(([self._mark(stream) for stream in self._streams.values()], slots))
        while self._cooling and self._cool(wait=False):
            pass
        while self._free and (
            self._turn - self._free[0].last_turn > _IDLE_TURNS or len(self._free) > _MOST_FREE
        ):
            del self._free[0]

    def is_busy(self) -> bool:
        with on_gpu(self._device):
            return not cupy.cuda.get_current_stream().done

    def close(self) -> None:
        """Frees the slots that are not leased. Each of the others is freed when its lease ends."""
        self._returns, self._cooling, self._free = deque(), deque(), []

    def _lease(self, size: int) -> Lease:
        """Where the trainer's stream is far behind, this waits for it."""
        # Sizes come in coarse steps, so that batches which differ a little fit the same slots.
        granule = max(_GRANULE, 1 << size.bit_length() >> 6)
        size = max(-(-size // granule), 1) * granule
        while (slot := self._pop_free(size)) is None and self._cooling:
            if not self._cool(wait=len(self._cooling) > _STEPS_BEHIND):
                break
        return Lease(slot or Slot(self._device, size, shared=False), self._returns)

    def _pop_free(self, size: int) -> Slot | None:
        # The newest goes first, so that slots which are not needed grow old and are let go.
        for place in reversed(range(len(self._free))):
            if size <= self._free[place].size < 2 * size:
                return self._free.pop(place)
        return None

    def _cool(self, wait: bool) -> bool:
        events, slots = self._cooling[0]
        for event in events:
            if wait:
                event.synchronize()
            elif not event.done:
                return False
        self._cooling.popleft()
        for slot in slots:
            slot.last_turn = self._turn
        self._free += slots
        return True

    def _mark(self, stream: Any) -> Any:
        with on_gpu(self._device):
            return stream.record(cupy.cuda.Event(block=True, disable_timing=True))
