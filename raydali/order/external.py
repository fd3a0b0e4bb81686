"""Which items of an external source each step takes, and each rank of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from raydali.batch import Ints
from raydali.errors import StateError
from raydali.order.schedule import Request, Schedule, Step, StridedSchedule, Turn, steps_in


@dataclass(frozen=True, eq=False)
class ExternalSchedule:
    """Tells a schedule's requests their turn at the pipeline's external sources.

    Attributes:
        inner: The steps.
        first: The first step's turn, which says how the ranks divide every step.
        counts: Whether a source is read in order, so that steps must count what it has given.
        unit: The rows that such sources give at a time.
        length: The positions of an epoch, where ranks share them.
    """

    inner: Schedule
    first: Turn
    counts: bool
    unit: int
    length: int | None = None

    def request(self, step: Step) -> Request:
        if isinstance(self.inner, StridedSchedule) and self.inner.start_of(step.delivered) != step.delivered:
            raise StateError(
                f"With both buckets and an external source, the {step.delivered} positions that this state "
                "has delivered must be whole steps. Resume it with the global batch that it was saved with."
            )
        left = self._left(step)
        turn = replace(
            self.first, delivered=step.delivered, read=step.read, fresh=self._fresh(left), left=left
        )
        return replace(self.inner.request(step), turn=turn)

    def after(self, step: Step) -> Step:
        read = step.read + self._fresh(self._left(step)) if self.counts else 0
        return self.inner.after(step)._replace(read=read)

    def _left(self, step: Step) -> int:
        return len(self.inner.request(step).valid) if self.length is None else self.length - step.delivered

    def _fresh(self, left: int) -> int:
        return min(self.first.global_batch, steps_in(left, self.unit, drop=False) * self.unit)


def lone_turn(batch_size: int) -> Turn:
    """The first turn of a pipeline that shares its sources with no other."""
    return Turn(batch_size, np.arange(batch_size), fresh=batch_size)


def by_rank(rows: Ints, global_batch: int, stride: int) -> Ints:
    """Where these rows of a global batch lie once each rank's, which are `stride` apart, come together."""
    return rows % stride * (global_batch // stride) + rows // stride
