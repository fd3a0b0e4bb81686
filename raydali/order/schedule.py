"""Which positions a rank loads at each step."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Ints
from raydali.errors import ArgumentError
from raydali.order.ordering import Ordering

LastBatch = Literal["pad", "drop", "partial"]


class Step(NamedTuple):
    """A point in the stream, with `delivered` positions of `epoch` behind it."""

    seed: int
    epoch: int
    delivered: int = 0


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
    """

    seed: int
    epoch: int
    positions: Ints
    indices: Ints
    valid: NDArray[np.bool_]
    iteration: int = 0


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
        if not self.steps_left(0):
            raise ArgumentError(
                f'last_batch="drop" leaves no step: the dataset has {self.ordering.length} samples and a '
                f'step takes {self.global_batch}. Use last_batch="pad", or a smaller batch.'
            )

    def steps_left(self, delivered: int) -> int:
        return steps_in(self.ordering.length - delivered, self.global_batch, self.last_batch == "drop")

    def request(self, step: Step) -> Request:
        positions = step.delivered + self.rows
        valid = positions < self.ordering.length
        if self.last_batch == "partial":
            kept = max(int(valid.sum()), 1)  # A rank with no rows would break its peers' collectives.
            positions, valid = positions[:kept], valid[:kept]
        indices = self.ordering.indices(step.seed, step.epoch, positions)
        return Request(step.seed, step.epoch, positions, indices, valid, step.delivered // self.global_batch)

    def after(self, step: Step) -> Step:
        if self.steps_left(step.delivered) > 1:
            return step._replace(delivered=step.delivered + self.global_batch)
        return Step(step.seed, step.epoch + 1)


def rank_schedule(
    ordering: Ordering, rank: int, world_size: int, batch_size: int, last_batch: LastBatch = "pad"
) -> StridedSchedule:
    """The schedule in which row j of rank r is row r + j * world_size of the global batch."""
    rows = rank + world_size * np.arange(batch_size, dtype=np.int64)
    return StridedSchedule(ordering, rows, world_size * batch_size, last_batch)


def steps_in(rows: int, batch_size: int, drop: bool) -> int:
    """The steps that deliver this many rows."""
    return max(rows // batch_size if drop else -(-rows // batch_size), 0)
