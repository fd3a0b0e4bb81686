"""Which positions a rank loads at each step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from raydali.batch import HostArray, Ints
from raydali.errors import ArgumentError
from raydali.order.ordering import Ordering
from raydali.printable import log

LastBatch = Literal["pad", "drop", "partial"]


class Step(NamedTuple):
    """A point in the stream, with `delivered` positions of `epoch` behind it.

    Where a source can only be read in order, `read` counts the rows that it has given in all epochs.
    """

    seed: int
    epoch: int
    delivered: int = 0
    read: int = 0

    def next_epoch(self) -> "Step":
        return self._replace(epoch=self.epoch + 1, delivered=0)


@dataclass(frozen=True, eq=False)
class Turn:
    """A step as external sources see it.

    Attributes:
        global_batch: The rows of all ranks together.
        own: This process's rows among those, in ascending order.
        is_shared: Whether the ranks divide the sources between them, as `DistributedIterator`'s do.
        is_compared: Whether they check that their sources give the same data.
        delivered: As in `Step`.
        read: As in `Step`.
        fresh: How many rows of the global batch take new items. The rest are padding.
        left: The positions that the epoch has left.
    """

    global_batch: int
    own: Ints
    is_shared: bool = False
    is_compared: bool = False
    delivered: int = 0
    read: int = 0
    fresh: int = 0
    left: int = 0


@dataclass(frozen=True, eq=False)
class Request:
    """All that a batch depends on, besides its graph.

    Attributes:
        seed: Keys augmentation, unless the pipeline or the operator has a seed of its own.
        epoch: Keys augmentation.
        positions: Each row's place in the epoch, which keys its random draws.
        indices: Each row's sample.
        valid: False for the rows that are padding.
        iteration: The step's number within its epoch.
        shared_seed: Keys what all ranks must order alike, where `seed` may differ between them.
        turn: What the step takes from external sources, if there are any.
        ahead: How many earlier steps were still undelivered when it was asked for.
        buckets: The median value of each row's bucket, where the order has buckets.
    """

    seed: int
    epoch: int
    positions: Ints
    indices: Ints
    valid: NDArray[np.bool_]
    iteration: int = 0
    shared_seed: int | None = None
    turn: Turn | None = None
    ahead: int = 0
    buckets: HostArray | None = None

    def select(self, rows: Ints | slice) -> "Request":
        """The request for some of its rows."""
        return replace(
            self,
            positions=self.positions[rows],
            indices=self.indices[rows],
            valid=self.valid[rows],
            buckets=None if self.buckets is None else self.buckets[rows],
        )


def merged(requests: Sequence[Request]) -> Request:
    """One request for steps of one seed and epoch."""
    if len(requests) == 1:
        return requests[0]
    buckets = [request.buckets for request in requests if request.buckets is not None]
    return replace(
        requests[0],
        positions=np.concatenate([request.positions for request in requests]),
        indices=np.concatenate([request.indices for request in requests]),
        valid=np.concatenate([request.valid for request in requests]),
        buckets=np.concatenate(buckets) if buckets else None,
    )


class Schedule(Protocol):
    """An endless sequence of steps, and what each one loads."""

    def request(self, step: Step) -> Request: ...

    def after(self, step: Step) -> Step:
        """The next step, which opens the next epoch where `step` is the last of its own."""


@dataclass(frozen=True, eq=False)
class StridedSchedule:
    """Deals each step's positions out to the ranks, so that what is left never depends on their number.

    Attributes:
        ordering: The epoch's order.
        rows: This rank's rows of the global batch.
        global_batch: The rows of all ranks together.
        last_batch: What becomes of a last step that the samples do not fill.
    """

    ordering: Ordering
    rows: Ints
    global_batch: int
    last_batch: LastBatch = "pad"

    def __post_init__(self) -> None:
        if self.ordering.buckets is not None:
            self.ordering.buckets.require_multiple_of(self.global_batch)
        if not self.steps_left(0):
            raise ArgumentError(
                f'last_batch="drop" leaves no step: the dataset has {self.ordering.length} samples and a '
                f'step takes {self.global_batch}. Use last_batch="pad", or a smaller batch.'
            )
        if (tracks := self.ordering.tracks) > 1 and 0 in self.rows:
            period = math.gcd(tracks, self.global_batch)
            if (
                times := len(np.unique(self.rows % period)) * self.global_batch / period / len(self.rows)
            ) > 1:
                log.warning(
                    "These ranks share the %d tracks of streaming=True, so each byte is fetched up to %.2g "
                    "times. Give the reader `tracks`, a multiple of the ranks (under a JAX sharding, of the "
                    "global batch).",
                    tracks,
                    times,
                )

    def steps_left(self, delivered: int) -> int:
        left = self.ordering.length - self.start_of(delivered)
        return steps_in(left, self.global_batch, self.last_batch == "drop")

    def start_of(self, delivered: int) -> int:
        """Where the next step's positions start.

        A resume with another global batch may land inside a step, which buckets cannot shift. The rest of
        that step is then treated as an epoch's last: it is padded, or dropped.
        """
        if self.ordering.buckets is None:
            return delivered
        if self.last_batch == "drop":
            return delivered + -delivered % self.global_batch
        return delivered - delivered % self.global_batch

    def request(self, step: Step) -> Request:
        start = self.start_of(step.delivered)
        positions = max(step.delivered, start) + self.rows
        valid = positions < min(start + self.global_batch, self.ordering.length)
        if start < step.delivered:
            positions[positions >= start + self.global_batch] -= self.global_batch
        if self.last_batch == "partial":
            kept = max(int(valid.sum()), 1)  # A rank with no rows would break its peers' collectives.
            positions, valid = positions[:kept], valid[:kept]
        indices = self.ordering.indices(step.seed, step.epoch, positions)
        buckets = self.ordering.bucket_values(step.seed, step.epoch, start, len(positions))
        iteration = step.delivered // self.global_batch
        return Request(step.seed, step.epoch, positions, indices, valid, iteration, buckets=buckets)

    def after(self, step: Step) -> Step:
        if self.steps_left(step.delivered) > 1:
            return step._replace(delivered=self.start_of(step.delivered) + self.global_batch)
        return step.next_epoch()


def rank_schedule(
    ordering: Ordering, rank: int, world_size: int, batch_size: int, last_batch: LastBatch = "pad"
) -> StridedSchedule:
    """The schedule in which row j of rank r is row r + j * world_size of the global batch."""
    rows = rank + world_size * np.arange(batch_size, dtype=np.int64)
    return StridedSchedule(ordering, rows, world_size * batch_size, last_batch)


def steps_in(rows: int, batch_size: int, drop: bool) -> int:
    """The steps that deliver this many rows."""
    return max(rows // batch_size if drop else -(-rows // batch_size), 0)
