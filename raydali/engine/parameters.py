"""Works out the parameters of many steps in one go, since that costs no more Python than for one."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from raydali.batch import Batch
from raydali.engine.evaluation import blaming
from raydali.engine.group import Job
from raydali.engine.passes import Course
from raydali.operators.context import Context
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
        if (
            job.parameters is not None
            or self._jobs.get(job.order) is not job
            or not self._course.cut.parameters
        ):
            return
        jobs = self._run_from(job)
        context = open_context(merged([request for other in jobs for request in other.requests]))
        with blaming(context):
            for operator in self._course.cut.parameters:
                self._course.evaluation.compute(context, operator)
                self._course.evaluation.settle(context, operator)
        start, values = 0, [value for made in context.values.values() for value in made]
        for other in jobs:
            other.parameters, start = (context, range(start, start + other.size)), start + other.size
        # A "parameter" may be as large as an image, and a lazy one takes its bytes once it is read.
        size = sum(
            value.data.nbytes
            if isinstance(value, Batch)
            else value.shapes.prod(axis=1).sum() * value.dtype.itemsize
            for value in values
        )
        self._most_rows = int(_MOST_BYTES * start // max(size, 1))

    def _run_from(self, job: Job) -> list[Job]:
        """The job, and as many that follow it in its epoch as fit."""
        jobs, rows, first = [job], job.size, job.requests[0]
        while (other := self._jobs.get(jobs[-1].order + len(jobs[-1].steps))) and other.parameters is None:
            rows += other.size
            if rows > self._most_rows or (other.requests[0].seed, other.requests[0].epoch) != (
                first.seed,
                first.epoch,
            ):
                break
            jobs.append(other)
        return jobs
