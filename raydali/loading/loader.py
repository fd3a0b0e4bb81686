"""Keeps as many steps in flight as its `Window` allows. Every iterator, and `Pipeline.run`, uses this."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from raydali.actors import cluster
from raydali.actors.faults import ClusterLostError, SuspectGroupError
from raydali.actors.metrics import Metrics
from raydali.actors.options import LoaderOptions
from raydali.engine.program import Program
from raydali.engine.results import Result
from raydali.errors import ArgumentError, RaydaliError
from raydali.loading.closing import Closer
from raydali.loading.delivery import Delivery, GpuMemory, OpenMemory, cupy_memory, deliveries_of
from raydali.loading.producer import LocalProducer, Producer
from raydali.loading.stats import Tally
from raydali.loading.window import Window
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request, Schedule, Step
from raydali.printable import log

if TYPE_CHECKING:
    from raydali.actors.pool import Pool

_MOST_RESTARTS = 2


class _Group(NamedTuple):
    serial: int
    steps: list[Step]
    requests: list[Request]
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
        open_memory: Gives the memory that GPU outputs are delivered in.
        feed: Is called before each step, which is then computed. For data that the user feeds by hand.
    """

    def __init__(
        self,
        program: Program,
        schedule: Schedule,
        gpu: int | None,
        options: LoaderOptions,
        substitutes: Ordering | None = None,
        open_memory: OpenMemory = cupy_memory,
        feed: Callable[[], None] | None = None,
    ) -> None:
        self._program, self._schedule, self._gpu, self._substitutes = program, schedule, gpu, substitutes
        self._open_memory, self._feed = open_memory, feed
        self._ready: deque[tuple[Step, Delivery | BaseException]] = deque()
        self._in_flight: deque[_Group] = deque()
        self._tally, self._serial = Tally(), 0
        self._options: LoaderOptions = options
        self._check(options)
        self._open(options)

    @property
    def actor_handles(self) -> list[Any]:
        """Ray's handles to the actors, including those that still wait to start."""
        return self._producer.handles

    def fetch(self, step: Step) -> Delivery:
        """The step's outputs, or its error. They are the caller's own, for use on its current stream."""
        self._require_open()
        asked_at, is_busy = time.perf_counter(), False
        if not self._skip_to(step):
            self._load(step)
            is_busy = self._memory is not None and self._memory.is_busy()
        delivery = self._ready.popleft()[1]
        if isinstance(delivery, BaseException):
            try:
                raise delivery
            finally:
                del delivery  # Its traceback would otherwise hold this frame, which holds it.
        if self._memory is not None:
            self._memory.hand_over([output.data for output in delivery.outputs if output.on_gpu])
        self._tally.add(len(delivery.outputs[0]), asked_at, is_busy)
        return delivery

    def scale(self, actors: int) -> None:
        """Changes the number of actors. The stream of batches stays as it would have been."""
        self._require_open()
        options = replace(self._options, actors=actors)
        self._check(options)
        if options.actors == self._options.actors:
            return
        if self._pool is not None and options.actors:
            self._pool.scale(options.actors)
            self._options, self._window = options, Window(options, self._gpu is not None)
        else:
            self.close()
            self._open(options)

    def stats(self) -> dict[str, Any]:
        """What has been delivered, where the time went, and one sentence on the bottleneck."""
        return self._tally.report(self._producer.transport, len(self.actor_handles), self._gpu is not None)

    def close(self) -> None:
        self._ready.clear()
        self._in_flight.clear()
        self._closer()

    def _open(self, options: LoaderOptions) -> None:
        arguments = (self._program, self._gpu, options, self._substitutes)
        self._pool: Pool | None = None
        self._memory: GpuMemory | None = None
        self._window = Window(options, self._gpu is not None)
        with ExitStack() as resources:
            if self._gpu is not None and self._program.has_gpu_output:
                self._memory = self._open_memory(self._gpu)
                resources.callback(self._memory.close)
            if options.actors:
                resources.enter_context(cluster.connect())
                from raydali.actors import pool

                self._metrics = Metrics(self._tally.figures)
                resources.callback(self._metrics.publish, at_once=True)
                self._pool = pool.Pool(*arguments)
            self._producer: Producer = self._pool or LocalProducer(*arguments)
            resources.callback(self._producer.close)
            self._options, self._owner = options, os.getpid()
            self._closer = Closer(self, resources.pop_all().close)

    def _check(self, options: LoaderOptions) -> None:
        if options.actors > 1 and self._program.reads_in_order:
            raise ArgumentError(
                f"This pipeline has an iterable source, which {options.actors} actors cannot share. Use "
                "actors=1, or a source that is a function of the sample's position."
            )
        if options.transport == "ipc" and (self._gpu is None or not self._program.has_gpu_output):
            raise ArgumentError(
                'transport="ipc" moves outputs that are on a GPU, and there are none here. Use "auto".'
            )

    def _require_open(self) -> None:
        if not self._closer.is_open:
            raise RaydaliError("This iterator is closed. Make a new one.")
        if os.getpid() != self._owner:
            raise RaydaliError("This iterator was made before a fork. Make it in the process that uses it.")

    def _skip_to(self, step: Step) -> bool:
        """Whether the step is ready, once those before it have been dropped."""
        while self._ready and self._ready[0][0] != step:
            self._ready.popleft()
        return bool(self._ready)

    def _load(self, step: Step) -> None:
        for restarts in range(_MOST_RESTARTS + 1):
            try:
                while not self._skip_to(step):
                    self._load_group(step)
                return
            except ClusterLostError as error:
                if restarts == _MOST_RESTARTS:
                    raise
                log.warning("%s A new one is started, and no batch changes.", error)
                self._tally.totals["actors_replaced"] += self._options.actors
                self.close()
                self._open(self._options)

    def _load_group(self, step: Step) -> None:
        while self._in_flight and (step not in self._in_flight[0].steps or self._feed is not None):
            self._producer.discard(self._in_flight.popleft().ticket)
        if self._feed is not None:
            self._feed()
            self._submit(step, 1)
        self._fill(step, step.epoch)
        if (result := self._collect(group := self._in_flight[0])) is None:
            return
        if not result.errors:
            self._window.note(result, len(group.steps), self._producer.transport)
        copied_at = time.perf_counter()
        self._ready.extend(zip(group.steps, deliveries_of(result, group.requests, self._memory), strict=True))
        copying = time.perf_counter() - copied_at
        result.counters["awaited.receive"] = result.counters.get("awaited.receive", 0) + copying
        self._tally.begin_group(result.counters, sum(len(request.positions) for request in group.requests))
        self._producer.discard(self._in_flight.popleft().ticket)
        after = self._schedule.after(group.steps[-1])
        del result, group  # Their slot can then be lent again.
        if self._feed is None:
            self._skip_to(step)
            self._fill(after, step.epoch)
        if self._pool is not None:
            self._tally.totals["actors_replaced"] += self._pool.take_replacements()
            self._metrics.publish()

    def _collect(self, group: _Group) -> Result | None:
        """The first group's result, or None where its steps have been asked for again."""
        try:
            return self._producer.collect(group.ticket)
        except SuspectGroupError as error:
            self._producer.discard(self._in_flight.popleft().ticket)
            for at in reversed(range(len(group.steps))):
                serial, requests = group.serial + at, group.requests[at : at + 1]
                ticket = self._producer.submit(serial, requests, error.faults)
                self._in_flight.appendleft(_Group(serial, group.steps[at : at + 1], requests, ticket))
            return None
        except Exception:
            self._require_open()
            self._producer.discard(self._in_flight.popleft().ticket)  # Another try asks for it afresh.
            raise

    def _fill(self, first: Step, epoch: int) -> None:
        """Streaming waits for the next epoch to be asked for, whose start fetches much, perhaps in vain."""
        window, engines = self._window, self._producer.engines
        while self._feed is None and (
            (not self._in_flight and not self._ready)
            or window.has_room(len(self._in_flight), self._ahead - bool(self._ready), engines)
        ):
            step = self._schedule.after(self._in_flight[-1].steps[-1]) if self._in_flight else first
            if step.epoch != epoch and any(reader.streaming for reader in self._program.readers):
                break
            self._submit(step, window.steps)
        self._producer.dispatch(window.wanted(engines), window.most_steps)

    @property
    def _ahead(self) -> int:
        """The steps that have been asked for, and not yet delivered."""
        return len(self._ready) + sum(len(group.steps) for group in self._in_flight)

    def _submit(self, first: Step, count: int) -> None:
        steps = [first]
        while len(steps) < count and (step := self._schedule.after(steps[-1]))[:2] == first[:2]:
            steps.append(step)  # They share a seed and an epoch.
        requests = [self._schedule.request(step) for step in steps]
        if self._program.reads_in_order:
            requests = [replace(request, ahead=self._ahead + at) for at, request in enumerate(requests)]
        self._in_flight.append(
            _Group(self._serial, steps, requests, self._producer.submit(self._serial, requests))
        )
        self._serial += len(steps)
