"""What passes between a trainer and its actors."""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

import numpy as np

from raydali.actors.faults import Failure
from raydali.batch import HostArray, Ints
from raydali.engine.results import Result
from raydali.fusion.plan import Finish
from raydali.order.schedule import Request

_SMALL_BYTES = 64 << 10


class Order(NamedTuple):
    """Asks an actor for a group of steps.

    Attributes:
        serial: How many steps were asked for before these.
        requests: The steps.
        slot: The handle and the size of the slot that is lent for their GPU outputs, if one is.
        upcoming: The serials and requests of later groups, on which it may begin.
        oldest: The lowest serial that the trainer still waits for.
    """

    serial: int
    requests: list[Request]
    slot: tuple[bytes, int] | None
    upcoming: list[tuple[int, list[Request]]]
    oldest: int


class Parcel(NamedTuple):
    """A `Piece` on its way.

    Attributes:
        data: The flat buffer, or its offset in the order's slot.
        dtype: The type of that buffer.
        shapes: The shapes of the samples in it.
    """

    data: HostArray | int
    dtype: np.dtype[Any]
    shapes: Ints
    layout: str
    is_text: bool
    first: int
    sizes: tuple[int, ...]
    finish: tuple[Finish, str] | None

    @property
    def size(self) -> int:
        return int(self.shapes.prod(axis=1).sum())


class Shipment(NamedTuple):
    """A computed group.

    Attributes:
        parcels: For each output, its pieces.
        failures: The error of each step that has one.
        rest: The result without those two.
        ipc_refusal: Why the actor could not map the slot that it was lent, if so.
    """

    parcels: list[list[Parcel]]
    failures: dict[int, Failure]
    rest: Result
    ipc_refusal: str | None

    @property
    def carried_bytes(self) -> int:
        """The size of the outputs that travel with it, and not in the slot."""
        return sum(
            it.data.nbytes for parcels in self.parcels for it in parcels if not isinstance(it.data, int)
        )


def packed(shipment: Shipment) -> bytes | Shipment:
    """Ray moves bytes at a third of the cost of objects, but large arrays without a copy only in objects."""
    is_small = shipment.carried_bytes <= _SMALL_BYTES
    return pickle.dumps(shipment, pickle.HIGHEST_PROTOCOL) if is_small else shipment


def unpacked(answer: bytes | Shipment) -> Shipment:
    shipment: Shipment = pickle.loads(answer) if isinstance(answer, bytes) else answer
    return shipment
