"""Keeps a schedule's next steps in flight. Every iterator is a face on this."""

from __future__ import annotations

import os
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from raydali.actors import cluster
from raydali.actors.faults import ClusterLostError
from raydali.actors.metrics import Metrics
from raydali.actors.producer import LoaderOptions, Producer, needs_one_process
from raydali.batch import Batch
from raydali.engine.executor import Result
from raydali.engine.program import Program
from raydali.errors import ArgumentError, DeviceError, RaydaliError
from raydali.loading.closing import Closer
from raydali.loading.local import LocalProducer
from raydali.loading.stats import Tally
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request, Schedule, Step
from raydali.printable import log

if TYPE_CHECKING:
    from raydali.actors.pool import Pool

_MOST_RESTARTS = 2
_STEPS_IN_USE = 4
"""Besides those in flight, the ring holds the trainer's last two batches, and two that its stream is on."""


class _InFlight(NamedTuple):
    step: Step
    request: Request
    ticket: Any


class Loader:
    """Fetches any step of a schedule, and meanwhile works on those that follow it.

    Its actors start at once, and end when it is closed or collected.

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
        self._program, self._schedule, self._gpu, self._substitutes = program, schedule, gpu, substitutes
        self._in_flight: deque[_InFlight] = deque()
        self._tally = Tally()
        self._options: LoaderOptions = options
        # Under a memory limit, one batch goes first to show how many fit.
        self._most_in_flight = 1 if options.gpu_memory_limit and gpu is not None else None
        self._check(options)
        self._open(options)

    @property
    def actor_handles(self) -> list[Any]:
        """Ray's handles to the actors, including those that still wait to start."""
        return self._producer.handles

    def fetch(self, step: Step, stream: Any = 0) -> tuple[Request, list[Batch], Result]:
        """The step's request, its outputs, and the result that they came in.

        Args:
            step: Which batch.
            stream: The CUDA stream on which the caller uses GPU outputs, as a raw pointer or a CuPy stream.
                Their memory is reused once their arrays are gone and this stream has passed them.
        """
        self._require_open()
        for _ in range(_MOST_RESTARTS):
            try:
                return self._fetch(step, stream)
            except ClusterLostError as error:
                log.warning("%s A new one is started, and no batch changes.", error)
                self._tally.totals["actors_replaced"] += self._options.actors
                self.close()
                self._open(self._options)
        return self._fetch(step, stream)

    def _fetch(self, step: Step, stream: Any) -> tuple[Request, list[Batch], Result]:
        asked_at = time.perf_counter()
        producer = self._producer
        producer.reclaim(stream)
        while self._in_flight and self._in_flight[0].step != step:
            producer.discard(self._in_flight.popleft().ticket)
        self._fill(step)
        _, request, ticket = self._in_flight.popleft()
        result = producer.collect(ticket)
        outputs = [output for output in result.outputs if isinstance(output, Batch)]
        if self._most_in_flight is not None:
            self._fit_memory_limit(outputs)
        self._fill(self._schedule.after(step))
        producer.dispatch()
        self._tally.add(result.counters, asked_at, producer.trainer_is_behind())
        if self._pool is not None:
            self._tally.totals["actors_replaced"] += self._pool.take_replacements()
            self._metrics.publish(self._tally)
        return request, outputs, result

    def scale(self, actors: int) -> None:
        """Changes the number of actors. The stream of batches stays as it would have been."""
        self._require_open()
        options = replace(self._options, actors=actors)
        self._check(options)
        if options.actors == self._options.actors:
            return
        if self._pool is not None and options.actors:
            self._pool.scale(options.actors)
            self._options = options
        else:
            self.close()
            self._open(options)

    def stats(self) -> dict[str, Any]:
        """What has been delivered, where the time went, and one sentence on the bottleneck."""
        return self._tally.report(self._producer.transport, len(self.actor_handles), self._gpu is not None)

    def close(self) -> None:
        self._in_flight.clear()
        self._closer()

    def _open(self, options: LoaderOptions) -> None:
        arguments = (self._program, self._gpu, options, self._substitutes)
        self._pool: Pool | None = None
        with ExitStack() as resources:
            if options.actors:
                resources.enter_context(cluster.connect())
                from raydali.actors import pool

                self._metrics = Metrics()
                resources.callback(self._metrics.publish, self._tally, at_once=True)
                self._pool = pool.Pool(*arguments)
            self._producer: Producer = self._pool or LocalProducer(*arguments)
            resources.callback(self._producer.close)
            self._options, self._owner = options, os.getpid()
            self._closer = Closer(self, resources.pop_all().close)

    def _check(self, options: LoaderOptions) -> None:
        graph = self._program.graph
        if options.actors > 1 and needs_one_process(graph):
            raise ArgumentError(
                f"This pipeline has an iterable source, which {options.actors} actors cannot share. Use "
                "actors=1, or a source that is a function of the sample's position."
            )
        has_gpu_output = self._gpu is not None and any(node.device == "gpu" for node in graph.outputs)
        if options.transport == "ipc" and not has_gpu_output:
            raise ArgumentError(
                'transport="ipc" moves outputs that are on a GPU, and there are none here. Use "auto".'
            )

    def _require_open(self) -> None:
        if not self._closer.is_open:
            raise RaydaliError("This iterator is closed. Make a new one.")
        if os.getpid() != self._owner:
            raise RaydaliError("This iterator was made before a fork. Make it in the process that uses it.")

    def _fill(self, first: Step) -> None:
        depth = self._producer.depth
        while len(self._in_flight) < min(depth, self._most_in_flight or depth):
            step = self._schedule.after(self._in_flight[-1].step) if self._in_flight else first
            request = replace(self._schedule.request(step), ahead=len(self._in_flight))
            self._in_flight.append(_InFlight(step, request, self._producer.submit(request)))

    def _fit_memory_limit(self, outputs: list[Batch]) -> None:
        """Finished batches may take half of each actor's limit."""
        limit, actors = self._options.gpu_memory_limit or 0, max(self._options.actors, 1)
        step_bytes = max(sum(output.data.nbytes for output in outputs if output.on_gpu), 1)
        room = limit * actors // 2 // step_bytes - _STEPS_IN_USE
        if room < 1:
            raise DeviceError(
                f"gpu_memory_limit is {limit:,} bytes, but batches of {step_bytes:,} bytes need "
                f"{2 * (_STEPS_IN_USE + 1) * step_bytes // actors + 2:,} or more. Raise it, or lower the "
                "batch size."
            )
        self._most_in_flight = room
