"""The GPU memory in which batches reach the trainer. The trainer owns it, and actors map it by CUDA IPC."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from raydali.batch import Array
from raydali.cuda.device import on_gpu, release_with
from raydali.errors import DeviceError

_IPC_GRANULE = 2 << 20  # A handle exposes whole blocks of this size, so slots must not share one.
_GRANULE = 512
_STEPS_BEHIND = 2
_IDLE_TURNS, _MOST_FREE, _MOST_STREAMS = 512, 128, 8
_OUT_OF_MEMORY = 2


class IpcRefusedError(DeviceError):
    """CUDA will not share memory between these processes."""


class Slot:
    """One allocation.

    Attributes:
        handle: What another process maps it by, if it is shared.
        last_turn: When its ring last took it back.
    """

    def __init__(self, device: int, size: int, shared: bool) -> None:
        self.device, self.size, self.handle, self.last_turn = device, size, b"", 0
        with on_gpu(device):
            try:
                self.pointer: int = runtime.malloc(size)
            except runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                raise DeviceError(
                    f"GPU {device} has no room for a batch of {size:,} bytes. Lower prefetch or the batch "
                    "size, keep fewer batches, or leave more of the GPU free."
                ) from None
            # Freeing waits for whatever the GPU still does with the memory.
            release_with(self, device, functools.partial(runtime.free, self.pointer))
            try:
                self.handle = runtime.ipcGetMemHandle(self.pointer) if shared else b""
            except runtime.CUDARuntimeError as error:
                raise IpcRefusedError(str(error)) from None


class Lease:
    """The sole use of a slot, which lasts as long as this object or any array made from it."""

    def __init__(self, slot: Slot, returns: deque[Slot]) -> None:
        self.slot = slot
        # The finalizer holds the slot too. If only this lease did, and it died in a cycle, the collector
        # would free the slot's memory before the slot went back to its ring.
        weakref.finalize(self, _give_back, slot, weakref.ref(returns)).atexit = False

    def array(self, count: int, dtype: np.dtype[Any]) -> Array:
        return _array(self.slot.pointer, count, dtype, self, self.slot.device)


class Ring:
    """Slots that are reused once their arrays are gone and the trainer's streams have passed them."""

    def __init__(self, device: int, shared: bool = False) -> None:
        self._device, self._shared = device, shared
        self._lock = threading.Lock()
        self._returns: deque[Slot] = deque()
        self._cooling: deque[tuple[list[Any], list[Slot]]] = deque()
        self._free: list[Slot] = []
        self._streams: dict[int, Any] = {}
        self._turn = 0

    def lease(self, size: int) -> Lease:
        """A slot of at least `size` bytes. Where the trainer's stream is far behind, this waits for it."""
        size = self.rounded(size)
        with self._lock:
            while (slot := self._pop_free(size)) is None and self._cooling:
                if not self._cool(wait=len(self._cooling) > _STEPS_BEHIND):
                    break
        return Lease(slot or Slot(self._device, size, self._shared), self._returns)

    def empty(self, count: int, dtype: np.dtype[Any]) -> Array:
        return self.lease(count * dtype.itemsize).array(count, dtype)

    def rounded(self, size: int) -> int:
        """Sizes come in coarse steps, so that batches which differ a little fit the same slots."""
        granule = max(_IPC_GRANULE if self._shared else _GRANULE, 1 << size.bit_length() >> 6)
        return max(-(-size // granule), 1) * granule

    def reclaim(self, stream: Any) -> list[Slot]:
        """Takes back what the trainer has dropped, and returns the slots that the ring no longer needs.

        Args:
            stream: Where the trainer works on batches: a raw pointer, or a CuPy stream, which is kept alive.
        """
        pointer = getattr(stream, "ptr", stream)
        self._streams.pop(pointer, None)
        self._streams[pointer] = stream
        if len(self._streams) > _MOST_STREAMS:
            self._forget_stream()
        slots = [self._returns.popleft() for _ in range(len(self._returns))]
        events = [self._mark(pointer) for pointer in self._streams] if slots else []
        with self._lock:
            self._turn += 1
            if slots:
                self._cooling.append((events, slots))
            while self._cooling and self._cool(wait=False):
                pass
            surplus = []
            while self._free and (
                self._turn - self._free[0].last_turn > _IDLE_TURNS or len(self._free) > _MOST_FREE
            ):
                surplus.append(self._free.pop(0))
        return surplus

    def trainer_is_behind(self) -> bool:
        """Whether the trainer's streams have more than a step's work left."""
        try:  # Without the lock, which a lease may hold while it waits for those streams.
            events, _ = self._cooling[-2]
        except IndexError:
            return False
        return not all(event.done for event in events)

    def close(self) -> None:
        """Frees the slots that are not leased. Each of the others is freed when its lease ends."""
        with self._lock:
            self._returns, self._cooling, self._free = deque(), deque(), []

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

    def _mark(self, stream: int) -> Any:
        with on_gpu(self._device):
            event = cupy.cuda.Event(block=True, disable_timing=True)
            runtime.eventRecord(event.ptr, stream)
        return event

    def _forget_stream(self) -> None:
        oldest = next(iter(self._streams))
        self._mark(oldest).synchronize()
        del self._streams[oldest]


class Mappings:
    """An actor's view of its trainer's slots. The GPU must be current on the calling thread.

    Attributes:
        refusal: Why CUDA would not map a slot, once that has happened.
    """

    def __init__(self) -> None:
        self.refusal: str | None = None
        self._lock = threading.Lock()
        self._pointers: dict[bytes, int] = {}

    def array(self, handle: bytes, count: int, dtype: np.dtype[Any]) -> Array | None:
        """The start of a slot, or None where it cannot be mapped."""
        if handle not in self._pointers:
            if self.refusal is not None:
                return None
            try:
                with self._lock:
                    self._pointers[handle] = runtime.ipcOpenMemHandle(handle)
            except runtime.CUDARuntimeError as error:
                self.refusal = str(error)
                return None
        return _array(self._pointers[handle], count, dtype, self, 0)

    def unmap(self, handles: list[bytes]) -> None:
        with self._lock:
            for handle in self._pointers.keys() & handles:
                runtime.ipcCloseMemHandle(self._pointers.pop(handle))


def _give_back(slot: Slot, returns: weakref.ref[deque[Slot]]) -> None:
    # This can run on any thread and in the midst of anything, so it only leaves a note.
    if (slots := returns()) is not None:
        slots.append(slot)


def _array(pointer: int, count: int, dtype: np.dtype[Any], owner: object, device: int) -> Array:
    memory = cupy.cuda.UnownedMemory(pointer, count * dtype.itemsize, owner, device)
    return cupy.ndarray((count,), dtype, cupy.cuda.MemoryPointer(memory, 0))
