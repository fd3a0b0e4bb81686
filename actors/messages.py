"""What passes between a trainer and its actors."""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from raydali.actors.faults import Failure
from raydali.batch import HostArray, Ints
from raydali.errors import SampleError
from raydali.fusion.plan import Finish
from raydali.order.schedule import Request

_SMALL_BYTES = 64 << 10


class Order(NamedTuple):
    """A request, with the handle and the size of the ring slot that is lent to each GPU output."""

    request: Request
    slots: dict[int, tuple[bytes, int]]


class Parcel(NamedTuple):
    """One output of a batch.

    Attributes:
        data: The flat buffer, or None where it was written to the order's slot.
        size: The elements of the output.
        dtype: Their type.
        shapes: The shapes of the samples in `data`.
        layout: The output's layout.
        finish: What the receiver has still to do to `data`, which then holds uint8 pixels in HWC order.
    """

    data: HostArray | None
    size: int
    dtype: np.dtype[Any]
    shapes: Ints
    layout: str
    finish: Finish | None = None

    @property
    def nbytes(self) -> int:
        """The size of the output once it is delivered."""
        return self.size * self.dtype.itemsize


class Shipment(NamedTuple):
    """A computed batch.

    Attributes:
        parcels: One for each output.
        replaced: By row, why its sample was replaced.
        counters: What computing it took.
        digests: As in `Result`.
        ipc_refusal: Why the actor could not map the slots that it was lent, if so.
    """

    parcels: list[Parcel]
    replaced: dict[int, SampleError]
    counters: dict[str, float]
    digests: dict[str, str]
    ipc_refusal: str | None


Reply: TypeAlias = Shipment | Failure


def carried_bytes(replies: list[Reply]) -> int:
    """The size of the outputs that travel with these replies, and not in slots."""
    parcels = [parcel for reply in replies if isinstance(reply, Shipment) for parcel in reply.parcels]
    return sum(parcel.data.nbytes for parcel in parcels if parcel.data is not None)


def packed(replies: list[Reply]) -> bytes | list[Reply]:
    """Ray moves bytes at a third of the cost of objects, but large arrays without a copy only in objects."""
    is_small = carried_bytes(replies) <= _SMALL_BYTES
    return pickle.dumps(replies, pickle.HIGHEST_PROTOCOL) if is_small else replies


def unpacked(answer: bytes | list[Reply]) -> list[Reply]:
    return pickle.loads(answer) if isinstance(answer, bytes) else answer


def element_count(shapes: Ints) -> int:
    return int(shapes.prod(axis=1).sum())
