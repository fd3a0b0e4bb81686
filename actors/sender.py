"""How an actor makes a group's result ready for the trainer."""

from __future__ import annotations

from dataclasses import replace

from raydali.actors.faults import Failure
from raydali.actors.messages import Parcel, Shipment
from raydali.batch import Array, HostArray
from raydali.engine.device import Device, borrowed_lane
from raydali.engine.results import Piece, Result
from raydali.operators.values import move


def shipment_of(result: Result, slot: Array | None, device: Device, ipc_refusal: str | None) -> Shipment:
    """What was not written to the trainer's `slot` comes to the host, for the object store."""
    parcels = [[_parcel_of(piece, slot, device) for piece in pieces] for pieces in result.pieces]
    failures = {step: Failure.of(error) for step, error in result.errors.items()}
    return Shipment(parcels, failures, replace(result, pieces=[], errors={}), ipc_refusal)


def _parcel_of(piece: Piece, slot: Array | None, device: Device) -> Parcel:
    batch = piece.batch
    data: HostArray | int = batch.data
    if batch.on_gpu:
        if slot is not None and 0 <= batch.data.data.ptr - slot.data.ptr < len(slot):
            data = int(batch.data.data.ptr - slot.data.ptr)
        else:
            with borrowed_lane(device):
                data = move(batch, to_gpu=False).data
    return Parcel(
        data, batch.dtype, batch.shapes, batch.layout, batch.is_text, piece.first, piece.sizes, piece.finish
    )
