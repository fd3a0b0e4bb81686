"""How an actor makes a step's outputs ready for the trainer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from raydali.actors.messages import Order, Parcel, Shipment, element_count
from raydali.batch import Array, Batch
from raydali.cpu.buffers import HostBuffers
from raydali.engine.executor import Result
from raydali.engine.passes import Recipient
from raydali.fusion.plan import ImagePlan
from raydali.operators.values import Value, move, realise

if TYPE_CHECKING:
    from raydali.cuda.ring import Mappings


class Packer(Recipient):
    """Has each output written to the slot that the order lends it, or else wraps it for the object store.

    Args:
        order: The step.
        mappings: The trainer's slots, where the actor has a GPU.
        buffers: Host memory for what is wrapped.
        finishes: Whether images are normalised and converted here, rather than sent as uint8.
    """

    def __init__(self, order: Order, mappings: Mappings | None, buffers: HostBuffers, finishes: bool) -> None:
        self._slots, self._mappings, self._buffers, self._finishes = order.slots, mappings, buffers, finishes
        self._wrapped: dict[int, Parcel] = {}

    def room_for(self, number: int, count: int, dtype: np.dtype[Any], on_gpu: bool) -> Array | None:
        self._wrapped.pop(number, None)  # An earlier attempt's.
        if self._mappings is None or number not in self._slots:
            return None
        handle, capacity = self._slots[number]
        return self._mappings.array(handle, count, dtype) if count * dtype.itemsize <= capacity else None

    def take(self, number: int, value: Value) -> Value:
        finish, sent = None, value
        if isinstance(value, ImagePlan) and not self._finishes and value.dtype.itemsize > 1:
            bare = value.without_finish()
            if bare is not None:
                finish, sent = value.finish, bare
        if isinstance(sent, Batch) or sent.on_gpu:
            batch = move(realise(sent), to_gpu=False)
        else:
            batch = realise(sent, self._buffers.empty(element_count(sent.shapes), sent.dtype))
        size = element_count(value.shapes)
        self._wrapped[number] = Parcel(batch.data, size, value.dtype, batch.shapes, value.layout, finish)
        return batch

    def shipment(self, result: Result) -> Shipment:
        parcels = [
            self._wrapped.get(number)
            or Parcel(None, element_count(it.shapes), it.dtype, it.shapes, it.layout)
            for number, it in enumerate(result.outputs)
        ]
        refusal = None if self._mappings is None else self._mappings.refusal
        return Shipment(parcels, {**result.replaced}, {**result.counters}, {**result.digests}, refusal)
