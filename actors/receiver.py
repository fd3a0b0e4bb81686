"""Turns what actors send back into results, with each output on its device."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from raydali.actors.messages import Parcel, Shipment
from raydali.actors.options import Transport
from raydali.batch import Array, Batch
from raydali.counters import collecting, timed
from raydali.cpu.buffers import HostBuffers
from raydali.cpu.threads import Workers
from raydali.engine.device import borrowed_lane, open_device
from raydali.engine.group import ALIGNMENT
from raydali.engine.results import Piece, Result
from raydali.errors import DeviceError
from raydali.fusion.clips import with_finish
from raydali.graph.graph import Graph
from raydali.operators.values import move, realise
from raydali.printable import log

if TYPE_CHECKING:
    from raydali.cuda.slots import Lease, Slot

Arrival: TypeAlias = Callable[[], Result]
"""Hands a group's result over, or raises."""

_THREADS = 4
_INLINE_BYTES = 1 << 20
_GROUPS_REMEMBERED = 16


class Receiver:
    """Lends slots to orders, and unpacks shipments.

    Attributes:
        uses_slots: Whether actors write GPU outputs straight to the trainer's memory.
    """

    def __init__(self, graph: Graph, gpu: int | None, transport: Transport, threads: int) -> None:
        self._on_gpu = [gpu is not None and node.device == "gpu" for node in graph.outputs]
        self._insists_on_slots = transport == "ipc"
        self.uses_slots = transport != "object_store" and any(self._on_gpu)
        self._step_bytes: deque[int] = deque(maxlen=_GROUPS_REMEMBERED)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="raydali-receiver")
        self._workers, self._buffers = Workers(threads), HostBuffers()
        self._device = open_device(gpu if any(self._on_gpu) else None)
        self._slots, self._has_had_slot = None, False
        if gpu is not None and self.uses_slots:
            from raydali.cuda.slots import SharedSlots

            self._slots = SharedSlots(gpu)

    def lend(self, steps: int) -> Lease | None:
        """A slot for the GPU outputs of so many steps. There is none until one has shown its size."""
        if self._slots is None or not (self.uses_slots and self._step_bytes):
            return None
        from raydali.cuda.slots import IpcRefusedError

        most = max(self._step_bytes)
        size = steps * (most + ALIGNMENT * sum(self._on_gpu))
        try:
            return self._slots.lease(size, spare=0 if most == min(self._step_bytes) else size // 4)
        except IpcRefusedError as error:
            self._give_up_slots(str(error))
            return None

    def take_outgrown(self) -> list[Slot]:
        return [] if self._slots is None else self._slots.take_outgrown()

    def receive(self, shipment: Shipment, steps: int, lease: Lease | None) -> Arrival:
        """Starts to copy out of the object store, so that the trainer's thread need not."""
        if shipment.ipc_refusal and self.uses_slots:
            self._give_up_slots(shipment.ipc_refusal)
        if lease is not None and not self._has_had_slot:
            self._has_had_slot = True
            self._device.trim()  # The first group had none, and those that fit theirs need no memory here.
        for_gpu = [
            it
            for on_gpu, parcels in zip(self._on_gpu, shipment.parcels, strict=True)
            if on_gpu
            for it in parcels
        ]
        sizes = [parcel.size * parcel.dtype.itemsize for parcel in for_gpu]
        if for_gpu and not shipment.failures:
            self._step_bytes.append(-(-sum(sizes) // steps))
        in_slot = [size for size, parcel in zip(sizes, for_gpu, strict=True) if isinstance(parcel.data, int)]
        shipment.rest.counters |= {"bytes.ipc": sum(in_slot), "bytes.object_store": shipment.carried_bytes}
        is_unfinished = any(parcel.finish for parcels in shipment.parcels for parcel in parcels)
        if len(in_slot) < len(for_gpu) or shipment.carried_bytes > _INLINE_BYTES or is_unfinished:
            return self._threads.submit(self._unpack_aside, shipment, lease).result
        result = self._unpack(shipment, lease)
        return lambda: result

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._workers.close()
        self._buffers.close()
        self._device.close()
        if self._slots is not None:
            self._slots.close()

    def _give_up_slots(self, reason: str) -> None:
        if self._insists_on_slots:
            raise DeviceError(
                f'transport="ipc" was asked for, but CUDA refuses to share memory here ({reason}). '
                'Use transport="auto", or actors=0.'
            )
        self.uses_slots = False
        log.warning(
            "CUDA refuses to share memory here (%s), so batches go through Ray's object store, which is "
            "slower. actors=0 avoids both.",
            reason,
        )

    def _unpack_aside(self, shipment: Shipment, lease: Lease | None) -> Result:
        with collecting() as totals, timed("receive"), self._workers.in_use(), borrowed_lane(self._device):
            result = self._unpack(shipment, lease)
        # The blocks within it would be counted twice.
        result.counters |= {name: amount for name, amount in totals.items() if name.endswith(".receive")}
        return result

    def _unpack(self, shipment: Shipment, lease: Lease | None) -> Result:
        """The result holds no view of the object store, which can therefore be freed before it is used."""
        pieces = [
            [Piece(self._batch_of(parcel, on_gpu, lease), parcel.first, parcel.sizes) for parcel in parcels]
            for on_gpu, parcels in zip(self._on_gpu, shipment.parcels, strict=True)
        ]
        errors = {step: failure.rebuilt() for step, failure in shipment.failures.items()}
        return replace(shipment.rest, pieces=pieces, errors=errors)

    def _batch_of(self, parcel: Parcel, on_gpu: bool, lease: Lease | None) -> Batch:
        shapes, empty = parcel.shapes.copy(), self._device.empty if on_gpu else self._buffers.empty
        if isinstance(parcel.data, int):
            assert lease is not None
            data = lease.array(parcel.size, parcel.dtype, parcel.data)
            return Batch(data, shapes, parcel.layout, parcel.is_text)
        sent = Batch(parcel.data, shapes, parcel.layout, parcel.is_text)
        if parcel.finish is not None:
            plan = with_finish(move(sent, on_gpu), *parcel.finish)
            return realise(plan, empty(int(plan.shapes.prod(axis=1).sum()), plan.dtype))
        out: Array = empty(parcel.size, parcel.dtype)
        if not on_gpu:
            return realise(sent, out)
        out.set(sent.data)
        return sent.with_data(out)
