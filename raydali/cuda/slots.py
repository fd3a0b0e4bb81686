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

    def array(self, count: int, dtype: np.dtype[Any], offset: int = 0) -> Array:
        return _array(self.slot.pointer + offset, count, dtype, self, self.slot.device)


class SharedSlots:
    """Slots of one size for actors to write to. The trainer copies out of one before it lets go of it."""

    def __init__(self, device: int) -> None:
        self._device, self._size = device, 0
        self._free: deque[Slot] = deque()
        self._outgrown: list[Slot] = []

    def lease(self, size: int, spare: int = 0) -> Lease:
        """A slot of at least `size` bytes. Where the slots must change, the new ones have `spare` more."""
        if not size <= self._size < 2 * size + _IPC_GRANULE:
            self._size = -(-(size + spare) // _IPC_GRANULE) * _IPC_GRANULE
        while self._free:
            if (slot := self._free.pop()).size == self._size:
                return Lease(slot, self._free)
            self._outgrown.append(slot)
        return Lease(Slot(self._device, self._size, shared=True), self._free)

    def take_outgrown(self) -> list[Slot]:
        """The slots that are no longer needed. Actors must unmap them before they are dropped."""
        slots, self._outgrown = self._outgrown, []
        return slots

    def close(self) -> None:
        """Frees the slots that are not leased. Each of the others is freed when its lease ends."""
        self._free, self._outgrown = deque(), []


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
