"""Computes batches. A batch is a pure function of the program and the request."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from raydali import counters
from raydali.batch import HostArray
from raydali.cpu.threads import Workers
from raydali.engine.driver import Driver
from raydali.engine.evaluation import Evaluation, sample_name
from raydali.engine.merging import merged, share_of
from raydali.engine.program import Program
from raydali.errors import BadRowsError, OperatorError, SampleError
from raydali.operators.context import Context
from raydali.operators.values import Value, realise
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request
from raydali.sources.source import Allocate

if TYPE_CHECKING:
    from raydali.cuda.lane import Lane

Deliver: TypeAlias = Callable[[int, Value], Value]
"""Turns an output, given by its number and its value, into what is sent. It runs on the batch's lane."""

_MAX_SUBSTITUTES = 32


@dataclass(frozen=True)
class Settings:
    """How an executor works.

    Attributes:
        threads: The CPU threads that share one batch's samples.
        substitutes: The order from which a bad sample's stand-in is drawn, or None to raise instead.
        lane_memory_limit: The most GPU memory for each batch in progress, in bytes.
    """

    threads: int = 1
    substitutes: Ordering | None = None
    lane_memory_limit: int | None = None


@dataclass(frozen=True, eq=False)
class Result:
    """A computed batch.

    Attributes:
        outputs: One value for each output of the graph.
        replaced: By row, why its sample was replaced.
        counters: What computing it took, by name.
    """

    outputs: tuple[Value, ...]
    replaced: Mapping[int, SampleError]
    counters: Mapping[str, float]


class Lanes:
    """Gives each thread that works on `gpu` a lane of its own. Where that is None, there are none to give."""

    def __init__(self, gpu: int | None, memory_limit: int | None = None) -> None:
        self._gpu, self._memory_limit = gpu, memory_limit
        self._idle: list[Lane] = []

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Allocate]:
        """Puts a lane in use, and yields the maker of the host buffers that suit it."""
        if self._gpu is None:
            yield _host_bytes
            return
        from raydali.cuda.lane import Lane, pinned_bytes

        try:
            lane = self._idle.pop()
        except IndexError:
            lane = Lane(self._gpu, self._memory_limit)
        try:
            with lane.in_use():
                yield pinned_bytes
        finally:
            self._idle.append(lane)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Executor:
    """Runs a program on `gpu`, or wholly on the CPU where that is None. Several threads may call `run`."""

    def __init__(self, program: Program, gpu: int | None, settings: Settings) -> None:
        self._program, self._gpu, self._settings = program, gpu, settings
        self._evaluation, self._ordinals = Evaluation(program.graph), program.graph.ordinals()
        self._workers = Workers(settings.threads)
        self._lanes = Lanes(gpu, settings.lane_memory_limit)
        operators = program.graph.operators
        is_repeatable = not any(operator.runs_user_code for operator in operators)
        self._driver = Driver() if gpu is not None and is_repeatable else None
        self._can_merge = is_repeatable and not any(operator.sees_whole_batch for operator in operators)

    def run(self, request: Request, deliver: Deliver | None = None) -> Result:
        """Computes a batch, by default as `Batch`es. The GPU has finished when it returns.

        `deliver` may be called again for the same output, and on another thread.
        """
        deliver, outputs = deliver or _as_batch, None
        replaced: dict[int, SampleError] = {}
        with counters.collecting() as totals, counters.timed("total"), self._lanes.borrowed() as allocate:
            if self._driver is not None and self._driver.is_worthwhile():
                outputs = self._run_hopefully(self._driver, request, allocate, deliver)
            if outputs is None:
                with self._workers.in_use():
                    outputs, replaced = self._run_replacing(request, allocate, deliver)
            counters.count("samples", len(request.positions))
        return Result(outputs, replaced, totals)

    def run_together(
        self, requests: Sequence[Request], delivers: Sequence[Deliver | None]
    ) -> list[Result | Exception]:
        """What `run` returns or raises for each request, computed in as few passes as give the same bytes."""
        outcomes: list[Result | Exception] = []
        steps = zip(requests, delivers, strict=True)
        for _, group in itertools.groupby(steps, lambda step: (step[0].seed, step[0].epoch)):
            alike = list(group)
            if len(alike) > 1 and self._can_merge:
                # An error belongs to its own step, so the steps then run one by one.
                with contextlib.suppress(Exception):
                    outcomes += self._run_merged(alike)
                    continue
            for request, deliver in alike:
                try:
                    outcomes.append(self.run(request, deliver))
                except Exception as error:
                    outcomes.append(error)
        return outcomes

    def close(self) -> None:
        if self._driver is not None:
            self._driver.close()
        self._workers.close()
        self._lanes.close()

    def _run_merged(self, steps: Sequence[tuple[Request, Deliver | None]]) -> list[Result]:
        request, shares = merged([request for request, _ in steps])
        delivered: list[dict[int, Value]] = [{} for _ in steps]

        def deliver_shares(number: int, value: Value) -> Value:
            batch = realise(value)
            for (_, deliver), rows, outputs in zip(steps, shares, delivered, strict=True):
                outputs[number] = (deliver or _as_batch)(number, share_of(batch, rows))
            return batch

        whole = self.run(request, deliver_shares)
        results = []
        for rows, outputs in zip(shares, delivered, strict=True):
            replaced = {row - rows.start: error for row, error in whole.replaced.items() if row in rows}
            totals = counters.share_of(whole.counters, rows, len(request.positions))
            results.append(Result(tuple(outputs.values()), replaced, totals))
        return results

    def _run_hopefully(
        self, driver: Driver, request: Request, allocate: Allocate, deliver: Deliver
    ) -> tuple[Value, ...] | None:
        """Has the driver queue the whole batch without waiting for the GPU. None if a sample is irregular."""
        from raydali.cuda.lane import current_lane

        lane = current_lane()

        def evaluate() -> tuple[tuple[Value, ...], dict[str, float]]:
            with counters.collecting() as totals, self._workers.in_use(), lane.in_use(wait=False):
                return self._evaluation.run(context, deliver), totals

        doubts: list[Callable[[], bool]] = []
        lane.doubts = doubts
        try:
            context = self._context(request, allocate)
            for reader in self._program.readers:
                if reader.scope is None and not reader.on_gpu and not any(True for _ in reader.nodes()):
                    context.operator = reader
                    context.values[reader] = list(reader.run(context))
            outputs, totals = driver.run(evaluate)
        except (BadRowsError, OperatorError):  # The cause may be pixels that were wrongly assumed decoded.
            return None
        finally:
            lane.doubts = None
        lane.wait()
        if any(failed() for failed in doubts):
            return None
        for name, amount in totals.items():
            counters.count(name, amount)
        return outputs

    def _run_replacing(
        self, request: Request, allocate: Allocate, deliver: Deliver
    ) -> tuple[tuple[Value, ...], dict[int, SampleError]]:
        substitutes = self._settings.substitutes
        replaced: dict[int, SampleError] = {}
        attempts: dict[int, int] = {}
        while True:
            context = self._context(request, allocate)
            try:
                return self._evaluation.run(context, deliver), replaced
            except BadRowsError as bad:
                reasons = bad.reasons
            indices = request.indices.copy()
            for row, reason in sorted(reasons.items()):
                error = SampleError(sample_name(context, row), int(indices[row]), reason)
                attempts[row] = attempt = attempts.get(row, 0) + 1
                if substitutes is None or attempt > _MAX_SUBSTITUTES:
                    raise replaced.get(row, error)
                replaced.setdefault(row, error)
                position = int(request.positions[row])
                indices[row] = substitutes.substitute(request.seed, request.epoch, position, attempt)
            request = replace(request, indices=indices)

    def _context(self, request: Request, allocate: Allocate) -> Context:
        graph, sources = self._program.graph, self._program.sources
        seed = request.seed if graph.seed is None else graph.seed
        return Context(request, seed, self._ordinals, sources, self._gpu is not None, allocate)


def _as_batch(number: int, value: Value) -> Value:
    return realise(value)


def _host_bytes(size: int) -> HostArray:
    return np.empty(size, np.uint8)
