"""One pass through a graph computes several steps, since Python costs the same for many rows as for few."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raydali.batch import Array, offsets_of
from raydali.fusion.plan import ImagePlan
from raydali.operators.values import Value, realise
from raydali.order.schedule import Request


class Recipient:
    """Says what becomes of a step's outputs. By default they are `Batch`es in the executor's own memory.

    The methods run on the batch's lane. They may be called again for the same output, and on another thread.
    """

    def room_for(self, number: int, count: int, dtype: np.dtype[Any], on_gpu: bool) -> Array | None:
        """The flat buffer that an output of `count` elements is to be written to, if there is one."""
        return None

    def take(self, number: int, value: Value) -> Value:
        """Deals with an output that was given no room, and returns what the result holds for it."""
        return realise(value)


class Pass:
    """Steps of one seed and epoch, and their recipients.

    Attributes:
        request: Asks for the rows of all the steps.
        shares: Each step's rows among those.
    """

    def __init__(self, steps: Sequence[tuple[Request, Recipient]]) -> None:
        requests = [request for request, _ in steps]
        self._recipients = [recipient for _, recipient in steps]
        bounds = [0, *itertools.accumulate(len(request.positions) for request in requests)]
        self._firsts, self.shares = bounds[:-1], [range(*pair) for pair in itertools.pairwise(bounds)]
        self.request = merged(requests)

    def deliver(self, number: int, value: Value) -> list[Value]:
        """Gives each step its share of an output."""
        # The last step takes what is left, since a user's source may give fewer rows than were asked for.
        counts = np.diff(offsets_of(value.shapes)[[*self._firsts, -1]]).tolist()
        rooms = [
            recipient.room_for(number, count, value.dtype, value.on_gpu)
            for recipient, count in zip(self._recipients, counts, strict=True)
        ]
        parts: Sequence[Value]
        if len(rooms) == 1:
            parts = [value]
        elif isinstance(value, ImagePlan) and value.on_gpu and all(room is not None for room in rooms):
            from raydali.cuda.render import render_apart

            return [*render_apart(value, self.shares, rooms)]
        else:
            whole = realise(value)
            parts = [whole.part(rows) for rows in self.shares]
        return [
            recipient.take(number, part) if room is None else realise(part, room)
            for recipient, part, room in zip(self._recipients, parts, rooms, strict=True)
        ]


def merged(requests: Sequence[Request]) -> Request:
    """One request for steps of one seed and epoch."""
    if len(requests) == 1:
        return requests[0]
    return replace(
        requests[0],
        positions=np.concatenate([request.positions for request in requests]),
        indices=np.concatenate([request.indices for request in requests]),
        valid=np.concatenate([request.valid for request in requests]),
    )
