"""Computes batches. A batch is a pure function of the program and the request."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from raydali import counters
from raydali.batch import HostArray
from raydali.cpu.threads import Workers
from raydali.engine.evaluation import Evaluation, sample_name
from raydali.engine.program import Program
from raydali.errors import BadRowsError, SampleError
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

    def run(self, request: Request, deliver: Deliver | None = None) -> Result:
        """Computes a batch, by default as `Batch`es. The GPU has finished when it returns."""
        with counters.collecting() as totals, counters.timed("total"):
            with self._workers.in_use(), self._lanes.borrowed() as allocate:
                outputs, replaced = self._run_replacing(request, allocate, deliver or _as_batch)
            counters.count("samples", len(request.positions))
        return Result(outputs, replaced, totals)

    def close(self) -> None:
        self._workers.close()
        self._lanes.close()

    def _run_replacing(
        self, request: Request, allocate: Allocate, deliver: Deliver
    ) -> tuple[tuple[Value, ...], dict[int, SampleError]]:
        graph, substitutes = self._program.graph, self._settings.substitutes
        seed = request.seed if graph.seed is None else graph.seed
        replaced: dict[int, SampleError] = {}
        attempts: dict[int, int] = {}
        while True:
            has_gpu = self._gpu is not None
            context = Context(request, seed, self._ordinals, self._program.sources, has_gpu, allocate)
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


def _as_batch(number: int, value: Value) -> Value:
    return realise(value)


def _host_bytes(size: int) -> HostArray:
    return np.empty(size, np.uint8)
