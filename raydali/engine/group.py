"""Steps that are asked for together, and how those of their rows that fail are mended."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raydali.batch import Array, Batch, Ints
from raydali.engine.device import Lane
from raydali.engine.passes import Pass
from raydali.engine.results import Piece, Result
from raydali.errors import SampleError
from raydali.operators.context import Context
from raydali.operators.selection import Selection, interleave
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request
from raydali.printable import log

ALIGNMENT = 256
"""What each piece's place in a group's room is a multiple of."""
_MAX_SUBSTITUTES = 32


@dataclass(eq=False)
class Job:
    """One trip through the stages, for some steps of a group or some rows of one step.

    Attributes:
        group: Whose they are.
        steps: Their numbers in it.
        rows: Where given, only these rows of the one step.
        is_repair: Whether an earlier job has written outputs that this one's replace.
        work: Its pass through the graph, once that has begun.
        failure: What ended it, where that was not laid to a step.
        parameters: Where parameters were worked out for it beforehand, and its rows there.
        lane: Where its work for the device is queued.
        totals: What each stage counted.
        order: Lower goes first.
        size: Its rows, to which its bytes are taken to be in proportion.
    """

    group: Group
    steps: range
    rows: Ints | None = None
    is_repair: bool = False
    work: Pass | None = None
    failure: BaseException | None = None
    parameters: tuple[Context, range] | None = None
    lane: Lane | None = None
    totals: dict[str, dict[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        requests = [self.group.requests[step] for step in self.steps]
        self.requests = requests if self.rows is None else [requests[0].select(self.rows)]
        self.order = self.group.serial + self.steps.start
        self.size = sum(len(request.positions) for request in self.requests)

    def let_go(self) -> None:
        """Frees its memory at once. An error's traceback leads back here, which would keep it in a cycle."""
        if self.work is not None:
            self.work.stopped.clear()
        self.work = self.failure = self.parameters = None


class Group:
    """Consecutive steps of one seed and epoch. One thread at a time changes it.

    Attributes:
        serial: How many steps were asked for before these.
        requests: Each step's, with the samples that have been put in place of bad ones.
        future: Gets the `result` once all steps are done.
        is_wanted: Whether there is room for its outputs.
        room: The bytes on the GPU that are left for them, if any were lent.
        suspects: The positions whose images failed, and which the CPU is to judge.
        attempts: By position, how many times a row's sample has been replaced.
    """

    def __init__(self, serial: int, requests: Sequence[Request], outputs: int) -> None:
        self.serial, self.requests = serial, list(requests)
        self.future: Future[Result] = Future()
        self.result = Result([[] for _ in range(outputs)])
        self.is_wanted = False
        self.room: Array | None = None
        self.suspects: set[int] = set()
        self.attempts: dict[int, int] = {}
        self._jobs, self._unexplained = 1, ""

    def take_room(self, count: int, dtype: np.dtype[Any]) -> Array | None:
        """The next part of the room, if that has so much left."""
        size = count * dtype.itemsize
        if self.room is None or not 0 < size <= len(self.room):
            return None
        part, self.room = self.room[:size], self.room[-(-size // ALIGNMENT) * ALIGNMENT :]
        return part.view(dtype)

    def keep_outputs(self, job: Job, work: Pass) -> None:
        for output, pieces in enumerate(work.pieces):
            for piece in pieces:
                old = self.result.batch(output, job.steps.start) if job.is_repair else None
                if old is not None and piece.finish is None:
                    if (mended := _mend(old, job.rows, piece.batch)) is old:
                        continue
                    piece = Piece(mended, 0, (len(mended),))
                self.result.pieces[output].append(piece._replace(first=job.steps.start + piece.first))

    def follow_up(self, job: Job, failed: set[int], substitutes: Ordering | None, by_rows: bool) -> list[Job]:
        """The jobs that are still needed for a job's steps, given the positions whose decoding failed."""
        if job.work is None or job.failure is not None:
            jobs = self._after_failure(job)
        else:
            failed = failed - self.suspects
            steps = range(len(job.steps)) if failed else job.work.stopped
            found = (self._after_step(job, job.work, at, failed, substitutes, by_rows) for at in steps)
            jobs = [next_job for next_job in found if next_job is not None]
        self._jobs += len(jobs) - 1
        if self.is_done and self._unexplained and not (self.result.errors or self.result.replaced):
            log.warning("Steps that failed together were computed one by one. %s", self._unexplained)
        return jobs

    @property
    def is_done(self) -> bool:
        return not self._jobs

    @property
    def is_dropped(self) -> bool:
        return self.future.cancelled()

    def _after_failure(self, job: Job) -> list[Job]:
        assert job.failure is not None
        if len(job.steps) == 1:
            self.result.errors[job.steps.start] = job.failure
            return []
        # An error belongs to its own step, and only a job for each can tell which that is.
        self._unexplained = f"{type(job.failure).__name__}: {job.failure}"
        return [Job(self, range(step, step + 1)) for step in job.steps]

    def _after_step(
        self, job: Job, work: Pass, at: int, failed: set[int], substitutes: Ordering | None, by_rows: bool
    ) -> Job | None:
        step, positions, stop = job.steps[at], job.requests[at].positions, work.stopped.get(at)
        rows = np.arange(len(positions)) if job.rows is None else job.rows
        again = job.rows
        if (is_doubted := np.isin(positions, list(failed))).any():  # Any error may have come of their pixels.
            self.suspects.update(positions[is_doubted].tolist())
            if by_rows and at not in work.stopped:
                again = rows[is_doubted]
        elif isinstance(stop, dict):
            if not self._substitute(
                step, {int(rows[row]): error for row, error in stop.items()}, substitutes
            ):
                return None
        else:
            if stop is not None:
                self.result.errors[step] = stop
            return None
        is_repair = job.is_repair or any(work.pieces)
        return Job(self, range(step, step + 1), again, is_repair)

    def _substitute(self, step: int, bad: dict[int, SampleError], substitutes: Ordering | None) -> bool:
        """Puts other samples in the bad rows, or else makes the first of them the step's error."""
        request = self.requests[step]
        indices = request.indices.copy()
        for row, error in sorted(bad.items()):
            position = int(request.positions[row])
            self.attempts[position] = attempt = self.attempts.get(position, 0) + 1
            if substitutes is None:
                self.result.errors[step] = error
                return False
            first = self.result.replaced.setdefault(step, {}).setdefault(row, error)
            if attempt > _MAX_SUBSTITUTES:
                advice = (
                    f"{_MAX_SUBSTITUTES} replacements failed too, so the data or the function needs mending."
                )
                self.result.errors[step] = SampleError(first.name, first.index, first.reason, advice)
                return False
            indices[row] = substitutes.substitute(request.seed, request.epoch, position, attempt)
            self.suspects.discard(position)
        self.requests[step] = replace(request, indices=indices)
        return True


def _mend(old: Batch, rows: Ints | None, new: Batch) -> Batch:
    """`old` with `new` in these rows, or in all. It is written to, and returned, where the shapes allow."""
    is_alike = (old.dtype, old.layout) == (new.dtype, new.layout)
    if is_alike and np.array_equal(old.shapes if rows is None else old.shapes[rows], new.shapes):
        if rows is None:
            old.data[...] = new.data
        for at, row in enumerate([] if rows is None else rows.tolist()):
            old.sample(row)[...] = new.sample(at)
        return old
    if rows is None or len(rows) == len(old):
        return new
    kept = np.setdiff1d(np.arange(len(old)), rows)
    return interleave([Selection(old, kept, old.on_gpu), Selection.of(new)], [kept, rows], old.on_gpu)
