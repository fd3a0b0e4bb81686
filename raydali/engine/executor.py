"""Computes batches. A batch is a pure function of the program and the request."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from raydali import counters
from raydali.cpu.threads import Workers
from raydali.engine.driver import Driver
from raydali.engine.evaluation import Evaluation, sample_name
from raydali.engine.forecasts import Forecasts
from raydali.engine.lanes import Lanes
from raydali.engine.passes import Pass, Recipient, merged
from raydali.engine.program import Program
from raydali.errors import BadRowsError, OperatorError, SampleError
from raydali.operators.context import Context
from raydali.operators.generators import Generators
from raydali.operators.values import Value
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request
from raydali.sources.source import Allocate

_MAX_SUBSTITUTES = 32


@dataclass(frozen=True)
class Settings:
    """How an executor works.

    Attributes:
        threads: The CPU threads that share one batch's samples.
        substitutes: The order from which a bad sample's stand-in is drawn, or None to raise instead.
        lane_memory_limit: The most GPU memory for each batch in progress, in bytes.
        beside_trainer: Whether the trainer runs in this process.
    """

    threads: int = 1
    substitutes: Ordering | None = None
    lane_memory_limit: int | None = None
    beside_trainer: bool = False


@dataclass(frozen=True, eq=False)
class Result:
    """A computed batch.

    Attributes:
        outputs: One value for each output of the graph.
        replaced: By row, why its sample was replaced.
        counters: What computing it took, by name.
        digests: What tells whether each external source gives the data that it gave before.
    """

    outputs: tuple[Value, ...]
    replaced: Mapping[int, SampleError]
    counters: Mapping[str, float]
    digests: Mapping[str, str] = field(default_factory=dict)


class Executor:
    """Runs a program on `gpu`, or wholly on the CPU where that is None. Several threads may call `run`."""

    def __init__(self, program: Program, gpu: int | None, settings: Settings) -> None:
        self._program, self._gpu, self._settings = program, gpu, settings
        self._evaluation, self._ordinals = Evaluation(program.graph), program.graph.ordinals()
        self._workers = Workers(settings.threads)
        self._lanes = Lanes(gpu, settings.lane_memory_limit)
        self._driver = Driver() if gpu is not None and program.is_repeatable else None
        self._forecasts = Forecasts[Context]()
        self.generators = Generators(settings.beside_trainer)

    def run(self, request: Request, recipient: Recipient | None = None) -> Result:
        """Computes a batch. The GPU has finished when it returns."""
        return self._run_pass(Pass([(request, recipient or Recipient())]))[0]

    def run_together(self, steps: Sequence[tuple[Request, Recipient]]) -> list[Result | Exception]:
        """What `run` returns or raises for each step, computed in as few passes as give the same bytes."""
        outcomes: list[Result | Exception] = []
        for _, group in itertools.groupby(steps, lambda step: _epoch_of(step[0])):
            alike = list(group)
            if len(alike) > 1 and self._program.can_merge:
                # An error belongs to its own step, so the steps then run one by one.
                with contextlib.suppress(Exception):
                    outcomes += self._run_pass(Pass(alike))
                    continue
            for request, recipient in alike:
                try:
                    outcomes.append(self.run(request, recipient))
                except Exception as error:
                    outcomes.append(error)
        return outcomes

    def expect(self, requests: Sequence[Request]) -> None:
        """Starts to read for steps that `run_together` will probably be given next."""
        if self._driver is not None and self._program.can_merge:
            for _, alike in itertools.groupby(requests, _epoch_of):
                self._forecasts.begin(merged(list(alike)), self._open_in_background)

    def trim(self) -> None:
        """Gives back the GPU memory that idle lanes have kept."""
        self._lanes.trim()

    def close(self) -> None:
        self._forecasts.close()
        if self._driver is not None:
            self._driver.close()
        self._workers.close()
        self._lanes.close()

    def _run_pass(self, work: Pass) -> list[Result]:
        outputs, rows = None, len(work.request.positions)
        replaced: dict[int, SampleError] = {}
        with (
            counters.collecting() as totals,
            counters.timed("total"),
            self._workers.in_use(),
            self._lanes.borrowed() as allocate,
        ):
            opened = self._context(work.request, allocate)
            if self._driver is not None:
                opened = self._forecasts.take(work.request) or self._opened(opened)
                if self._driver.is_worthwhile():
                    outputs = self._run_hopefully(self._driver, work, opened.forked())
            if outputs is None:
                outputs, replaced = self._run_replacing(work, opened)
            counters.count("samples", rows)
        return [
            Result(
                tuple(output[step] for output in outputs),
                {row - share.start: error for row, error in replaced.items() if row in share},
                counters.share_of(totals, share, rows),
                opened.digests,
            )
            for step, share in enumerate(work.shares)
        ]

    def _opened(self, context: Context) -> Context:
        self._evaluation.run_ahead(context)
        return context

    def _open_in_background(self, request: Request) -> Context:
        with self._workers.in_use(), self._lanes.borrowed() as allocate:
            return self._opened(self._context(request, allocate))

    def _run_hopefully(self, driver: Driver, work: Pass, context: Context) -> list[list[Value]] | None:
        """Has the driver queue the whole pass without waiting for the GPU. None if a sample is irregular."""
        from raydali.cuda.lane import current_lane

        def evaluate() -> list[list[Value]]:
            with self._workers.in_use(), lane.in_use(wait=False):
                return self._evaluation.run(context, work.deliver)

        doubts: list[Callable[[], bool]] = []
        lane = current_lane()
        lane.doubts = doubts
        try:
            outputs, totals = driver.run(evaluate, len(work.shares))
        except (BadRowsError, OperatorError):  # The cause may be pixels that were wrongly assumed decoded.
            return None
        finally:
            lane.doubts = None
        lane.wait()
        if any(failed() for failed in doubts):
            return None
        counters.count_all(totals)
        return outputs

    def _run_replacing(
        self, work: Pass, context: Context
    ) -> tuple[list[list[Value]], dict[int, SampleError]]:
        request, substitutes = work.request, self._settings.substitutes
        replaced: dict[int, SampleError] = {}
        while True:
            try:
                return self._evaluation.run(context, work.deliver), replaced
            except BadRowsError as bad:
                reasons = bad.reasons
            counters.forget("images.")  # The next attempt decodes them all again.
            indices, attempts = request.indices.copy(), dict(context.attempts)
            for row, reason in sorted(reasons.items()):
                error = SampleError(sample_name(context, row), int(indices[row]), reason)
                position = int(request.positions[row])
                attempts[position] = attempt = attempts.get(position, 0) + 1
                if substitutes is None or attempt > _MAX_SUBSTITUTES:
                    raise replaced.get(row, error)
                replaced.setdefault(row, error)
                indices[row] = substitutes.substitute(request.seed, request.epoch, position, attempt)
            request = replace(request, indices=indices)
            context = replace(
                self._context(request, context.allocate), attempts=attempts, digests=context.digests
            )

    def _context(self, request: Request, allocate: Allocate) -> Context:
        graph, sources = self._program.graph, self._program.sources
        seed = request.seed if graph.seed is None else graph.seed
        return Context(
            request,
            seed,
            self._ordinals,
            sources,
            self._gpu is not None,
            allocate,
            self._program.unpaired,
            self.generators,
            replaces=self._settings.substitutes is not None,
        )


def _epoch_of(request: Request) -> tuple[int, int]:
    return request.seed, request.epoch
