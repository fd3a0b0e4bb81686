"""Turns what actors send into batches that belong to the trainer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakSet

from raydali.actors.messages import Parcel, Shipment, carried_bytes
from raydali.actors.producer import Transport
from raydali.batch import Array, Batch
from raydali.counters import TIMES, collecting, timed
from raydali.cpu.buffers import HostBuffers
from raydali.cpu.threads import Workers
from raydali.engine.executor import Result
from raydali.engine.lanes import Lanes
from raydali.errors import DeviceError
from raydali.fusion.plan import ImagePlan
from raydali.graph.graph import Graph
from raydali.operators.values import move, realise
from raydali.printable import log

if TYPE_CHECKING:
    from raydali.cuda.ring import Lease, Slot

Arrival: TypeAlias = Callable[[], Result]
"""Hands a batch over, or raises its error. It is called at the batch's own step."""

_THREADS = 4
_INLINE_BYTES = 1 << 20
_MOST_KEPT = 4


class Receiver:
    """Lends ring slots to orders, and unpacks shipments.

    Attributes:
        uses_ring: Whether actors write GPU outputs straight to the trainer's memory.
        step_bytes: The memory that a step in flight takes, as far as it is known.
    """

    def __init__(self, graph: Graph, gpu: int | None, transport: Transport, threads: int) -> None:
        self._gpu_outputs = [
            number for number, node in enumerate(graph.outputs) if gpu is not None and node.device == "gpu"
        ]
        self._insists_on_ring = transport == "ipc"
        self.uses_ring = transport != "object_store" and bool(self._gpu_outputs)
        self.step_bytes = 0
        self._slot_bytes: dict[int, int] = {}
        self._kept: defaultdict[int, WeakSet[Lease]] = defaultdict(WeakSet)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="raydali-receiver")
        self._workers, self._buffers = Workers(threads), HostBuffers()
        self._lanes = Lanes(gpu if self._gpu_outputs else None)
        if gpu is not None and self._gpu_outputs:
            from raydali.cuda.ring import Ring

            self._shared, self._private = Ring(gpu, shared=True), Ring(gpu)

    def lend(self) -> dict[int, Lease]:
        """A slot for each GPU output. There are none until a first batch has shown their sizes."""
        if not self.uses_ring:
            return {}
        from raydali.cuda.ring import IpcRefusedError

        try:
            return {number: self._shared.lease(size) for number, size in self._slot_bytes.items()}
        except IpcRefusedError as error:
            self._give_up_ring(str(error))
            return {}

    def receive(self, shipment: Shipment, leases: dict[int, Lease]) -> Arrival:
        """Starts to copy out of the object store, so that the trainer's thread need not."""
        if shipment.ipc_refusal and self.uses_ring:
            self._give_up_ring(shipment.ipc_refusal)
        stored = {number: parcel for number, parcel in enumerate(shipment.parcels) if parcel.data is not None}
        to_gpu = [number for number in self._gpu_outputs if number in stored]
        for number in to_gpu:
            self._make_room(number, stored[number])
        self.step_bytes = sum(parcel.nbytes for parcel in stored.values()) + sum(
            lease.slot.size for lease in leases.values()
        )
        counters = shipment.counters
        counters["bytes.ipc"] = sum(parcel.nbytes for parcel in shipment.parcels if parcel.data is None)
        counters["bytes.object_store"] = carried_bytes([shipment])
        unpacked: Callable[[], dict[int, Batch]]
        if to_gpu or counters["bytes.object_store"] > _INLINE_BYTES or any(p.finish for p in stored.values()):
            unpacked = self._threads.submit(self._unpack_all, stored, counters).result
        else:
            unpacked = {number: self._unpack(number, parcel) for number, parcel in stored.items()}.copy
        # The rest holds no view of the object store, which can therefore be freed before the batch is used.
        in_slots = {number: parcel for number, parcel in enumerate(shipment.parcels) if parcel.data is None}
        replaced, digests = shipment.replaced, shipment.digests

        def arrive() -> Result:
            batches = unpacked()
            for number, parcel in in_slots.items():
                data = self._hand_out(number, parcel, leases[number])
                batches[number] = Batch(data, parcel.shapes, parcel.layout)
            return Result(
                tuple(batches[number] for number in range(len(batches))), replaced, counters, digests
            )

        return arrive

    def reclaim(self, stream: Any) -> list[Slot]:
        """Returns the shared slots no longer needed, which actors must unmap before they are freed."""
        if not self._gpu_outputs:
            return []
        self._private.reclaim(stream)
        return self._shared.reclaim(stream)

    def trainer_is_behind(self) -> bool:
        rings = (self._shared, self._private) if self._gpu_outputs else ()
        return any(ring.trainer_is_behind() for ring in rings)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._workers.close()
        self._buffers.close()
        self._lanes.close()
        if self._gpu_outputs:
            self._private.close()
            self._shared.close()

    def _make_room(self, number: int, parcel: Parcel) -> None:
        """Sizes an output's slots by one that had none. An output that varies is given room to spare."""
        known = self._slot_bytes.get(number)
        if known is None or parcel.nbytes > known:
            varies = known is not None or bool((parcel.shapes != parcel.shapes[:1]).any())
            self._slot_bytes[number] = parcel.nbytes * (5 if varies else 4) // 4

    def _give_up_ring(self, reason: str) -> None:
        if self._insists_on_ring:
            raise DeviceError(
                f'transport="ipc" was asked for, but CUDA refuses to share memory here ({reason}). '
                'Use transport="auto", or actors=0.'
            )
        self.uses_ring = False
        log.warning(
            "CUDA refuses to share memory here (%s), so batches go through Ray's object store, which is "
            "slower. actors=0 avoids both.",
            reason,
        )

    def _hand_out(self, number: int, parcel: Parcel, lease: Lease) -> Array:
        data = lease.array(parcel.size, parcel.dtype)
        if len(self._kept[number]) < _MOST_KEPT:
            self._kept[number].add(lease)
            return data
        # The user collects this output. Shared slots are coarse, and every actor maps each one.
        with self._lanes.borrowed():
            copy = self._private.empty(parcel.size, parcel.dtype)
            copy[...] = data
        return copy

    def _unpack_all(self, parcels: dict[int, Parcel], counters: dict[str, float]) -> dict[int, Batch]:
        with collecting() as totals, timed("receive"), self._workers.in_use(), self._lanes.borrowed():
            batches = {number: self._unpack(number, parcel) for number, parcel in parcels.items()}
        for prefix in TIMES:  # The stages within it would be counted twice.
            counters[f"{prefix}receive"] = totals.get(f"{prefix}receive", 0.0)
        return batches

    def _gpu_room(self, parcel: Parcel) -> Array:
        """A shared slot where there are such, since it can then be lent to later steps."""
        from raydali.cuda.ring import IpcRefusedError

        if self.uses_ring:
            with suppress(IpcRefusedError):  # `lend` meets it too, and reports it.
                return self._shared.empty(parcel.size, parcel.dtype)
        return self._private.empty(parcel.size, parcel.dtype)

    def _unpack(self, number: int, parcel: Parcel) -> Batch:
        to_gpu = number in self._gpu_outputs
        out: Array = self._gpu_room(parcel) if to_gpu else self._buffers.empty(parcel.size, parcel.dtype)
        sent = Batch(parcel.data, parcel.shapes.copy(), parcel.layout)
        if parcel.finish is not None:
            plan = ImagePlan.of(move(sent, to_gpu), to_gpu).finished(parcel.finish, parcel.layout)
            assert plan is not None, "A new plan takes any step."
            return realise(plan, out)
        if not to_gpu:
            return realise(sent, out)
        out.set(sent.data)
        return sent.with_data(out)
