"""Keeps a schedule's next steps in flight. Every iterator is a face on this."""

from collections import deque
from typing import Any, NamedTuple

from raydali.actors.local import LocalProducer
from raydali.actors.producer import LoaderOptions, Producer
from raydali.batch import Batch
from raydali.cpu.threads import usable_cores
from raydali.engine.executor import Executor, Result, Settings
from raydali.engine.program import Program
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request, Schedule, Step


class _InFlight(NamedTuple):
    step: Step
    request: Request
    ticket: Any


class Loader:
    """Fetches any step of a schedule, and meanwhile works on those that follow it.

    Args:
        program: What to run.
        schedule: What each step loads, and which step comes next.
        gpu: The GPU that outputs are delivered on, or None.
        options: Where and how batches are computed.
        substitutes: The order from which a bad sample's stand-in is drawn, or None to raise instead.
    """

    def __init__(
        self,
        program: Program,
        schedule: Schedule,
        gpu: int | None,
        options: LoaderOptions,
        substitutes: Ordering | None = None,
    ) -> None:
        self._schedule = schedule
        executor = Executor(program, gpu, Settings(options.threads or usable_cores(), substitutes))
        self._producer: Producer = LocalProducer(executor, options.prefetch or (2 if gpu is None else 6))
        self._in_flight: deque[_InFlight] = deque()

    def fetch(self, step: Step) -> tuple[Request, list[Batch], Result]:
        """The step's request, its outputs, and the result that they came in."""
        while self._in_flight and self._in_flight[0].step != step:
            self._producer.discard(self._in_flight.popleft().ticket)
        self._fill(step)
        _, request, ticket = self._in_flight.popleft()
        result = self._producer.collect(ticket)
        self._fill(self._schedule.after(step))
        return request, [output for output in result.outputs if isinstance(output, Batch)], result

    def close(self) -> None:
        self._in_flight.clear()
        self._producer.close()

    def _fill(self, first: Step) -> None:
        while len(self._in_flight) < self._producer.depth:
            step = self._schedule.after(self._in_flight[-1].step) if self._in_flight else first
            request = self._schedule.request(step)
            self._in_flight.append(_InFlight(step, request, self._producer.submit(request)))
