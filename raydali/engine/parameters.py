"""Works out the parameters of many steps in one go, since that costs no more Python than for one."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from raydali.batch import Batch
from raydali.engine.group import Job
from raydali.engine.passes import Course
from raydali.errors import BadRowsError, OperatorError
from raydali.operators.context import Context
from raydali.operators.values import Value
from raydali.order.schedule import Request, merged

_MOST_BYTES = 8 << 20


class Parameters:
    """Gives each job that LAUNCH takes its parameters, and those after it theirs as well."""

    def __init__(self, course: Course) -> None:
        self._course = course
        self._jobs: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
        self._most_rows = 0

    def expect(self, job: Job) -> None:
        self._jobs[job.order] = job

    def provide(self, job: Job, open_context: Callable[[Request], Context]) -> None:
        operators, evaluation = self._course.cut.parameters, self._course.evaluation
        if not operators or job.parameters is not None or self._jobs.get(job.order) is not job:
            return
        jobs = self._run_from(job)
        context = open_context(merged([request for other in jobs for request in other.requests]))
        try:
            for operator in operators:
                evaluation.compute(context, operator)
                evaluation.settle(context, operator)
        except (OperatorError, BadRowsError):
            return  # A later step may be at fault. The job works out its own, and so raises only its own.
        start = 0
        for other in jobs:
            other.parameters, start = (context, range(start, start + other.size)), start + other.size
        size = sum(_bytes_of(value) for made in context.values.values() for value in made)
        self._most_rows = int(_MOST_BYTES * start // max(size, 1))

    def _run_from(self, job: Job) -> list[Job]:
        """The job, and as many that follow it in its epoch as fit."""
        jobs, rows = [job], job.size
        while (other := self._jobs.get(jobs[-1].order + len(jobs[-1].steps))) and other.parameters is None:
            rows += other.size
            if rows > self._most_rows or _epoch_of(other) != _epoch_of(job):
                break
            jobs.append(other)
        return jobs


def _epoch_of(job: Job) -> tuple[int, int]:
    return job.requests[0].seed, job.requests[0].epoch


def _bytes_of(value: Value) -> int:
    """A "parameter" may be as large as an image, and a lazy one takes its bytes once it is read."""
    if isinstance(value, Batch):
        return int(value.data.nbytes)
    return int(value.shapes.prod(axis=1).sum()) * value.dtype.itemsize
