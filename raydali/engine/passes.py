"""One pass through a graph computes several steps, since Python costs the same for many rows as for few."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from raydali.batch import Batch
from raydali.engine.cut import Cut, Phase
from raydali.engine.evaluation import Evaluation, blaming, sample_name
from raydali.engine.results import Piece, runs_of
from raydali.errors import BadRowsError, SampleError
from raydali.fusion.clips import Clips
from raydali.fusion.plan import EncodedImages, ImagePlan
from raydali.fusion.video import EncodedFrames
from raydali.graph.graph import Graph
from raydali.graph.operator import Operator
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.python_function import UserFunction
from raydali.operators.readers.decoded_as import advice_on_kind
from raydali.operators.values import Value
from raydali.order.schedule import Request
from raydali.sources.source import Allocate


class Course:
    """All that is known of a graph's passes before any has begun."""

    def __init__(self, graph: Graph, launches: bool) -> None:
        self.graph, self.cut = graph, Cut(graph, launches)
        self.evaluation = Evaluation(graph, list(itertools.chain(*self.cut.operators)))
        self.early = [operator for operator in self.cut.early if self.evaluation.is_read(operator)]


class Pass:
    """Steps of one seed and epoch on their way through the graph. They are known by their places in it.

    Attributes:
        whole: Has the rows of all the steps.
        pieces: What has been written of each output.
        stopped: The steps that went no further, with the error, the bad samples by row, or None where the
            user's function was not to be shown pixels that are in doubt.
        largest: The bytes of the largest batch that an operator has made.
    """

    def __init__(self, course: Course, requests: Sequence[Request], whole: Context) -> None:
        self._course, self.requests, self.whole = course, requests, whole
        self.pieces: list[list[Piece]] = [[] for _ in course.graph.outputs]
        self.stopped: dict[int, BaseException | dict[int, SampleError] | None] = {}
        self.largest, self._sizes = 0, tuple(len(request.positions) for request in requests)
        self._kept: list[Value] = []
        self._apart: set[Operator[Any]] = set()  # Those whose values the steps hold, and `whole` does not.

    def run(self, phase: Phase, wait: Callable[[], None]) -> None:
        """Runs a stage's operators. `wait` returns once the device has done what this pass has queued.

        An error is raised only where it cannot be told which of several steps is at fault.
        """
        course, evaluation = self._course, self._course.evaluation
        if phase == Phase.LAUNCH:
            for operator in course.early:
                self._apply(operator, self._hand_to_device)
        given = () if self.whole.outer is None else self.whole.outer[0].values
        for operator in course.cut.operators[phase]:
            if operator in given:
                continue
            if operator in course.cut.per_step or not all(self._join(it.source) for it in operator.nodes()):
                self._apart.add(operator)
            if isinstance(operator, UserFunction):
                self._hold_back_doubted(operator, wait)
            self._apply(operator, self._compute)
            for source in evaluation.freed_after[operator]:
                for context in self._contexts():
                    context.values.pop(source, None)
        if phase == Phase.PREPARE:  # It comes last, so that no bad header can waste it.
            for ahead, operator in itertools.product((False, True), course.early):
                self._apply(operator, partial(_prepare, ahead=ahead))

    def write(
        self, phase: Phase, by_step: bool, write: Callable[[Value, int, tuple[int, ...]], Piece]
    ) -> None:
        """Has `write` make pieces of the stage's outputs, from a value, its first step and their sizes."""

        def write_output(number: int, context: Context, operator: Operator[Any]) -> None:
            context.operator, value = operator, context.peek(self._course.graph.outputs[number])
            if context is self.whole and len(self.requests) > 1:
                piece = write(value, 0, self._sizes)
            elif operator.gives_up_outputs and isinstance(value, Batch):
                piece = Piece(value, self._steps.index(context), (len(value),))
            else:
                piece = write(value, self._steps.index(context), (len(value),))
            self.pieces[number].append(piece)

        for number in self._course.cut.outputs[phase]:
            self._apply(self._course.graph.outputs[number].source, partial(write_output, number), by_step)

    def held_bytes(self) -> int:
        """The memory that its values and outputs take."""
        values = [value for context in self._contexts() for made in context.values.values() for value in made]
        batches = [*(piece.batch for pieces in self.pieces for piece in pieces), *_batches_in(values)]
        return sum({id(batch): batch.data.nbytes for batch in batches}.values())

    @cached_property
    def _steps(self) -> list[Context]:
        if len(self.requests) == 1:
            return [self.whole]
        return list(map(self.whole.part, self.requests, runs_of(self._sizes)))

    def _contexts(self) -> list[Context]:
        return [self.whole, *self._steps] if self._course.cut.per_step else [self.whole]

    def _join(self, operator: Operator[Any]) -> bool:
        """Whether `whole` has its values, once those that the steps hold on the host are put end to end."""
        if operator not in self._apart or len(self.requests) == 1:
            return True
        if self.stopped or operator.scope is not None:
            return False
        outputs = list(zip(*(step.values[operator] for step in self._steps), strict=True))
        if not all(map(_can_join, outputs)):
            return False
        self.whole.values[operator] = [_joined(parts, self.whole.allocate) for parts in outputs]
        for step in self._steps:
            del step.values[operator]
        self._apart.remove(operator)
        return True

    def _apply(
        self, operator: Operator[Any], work: Callable[[Context, Operator[Any]], None], by_step: bool = False
    ) -> None:
        if len(self.requests) > 1 and not by_step and operator not in self._apart:
            with blaming(self.whole):
                return work(self.whole, operator)
        for step, context in enumerate(self._steps):
            if step not in self.stopped:
                try:
                    with blaming(context):
                        work(context, operator)
                except BadRowsError as bad:
                    self.stopped[step] = {
                        row: _error_of(context, row, why) for row, why in bad.reasons.items()
                    }
                except Exception as error:
                    self.stopped[step] = error
        return None

    def _compute(self, context: Context, operator: Operator[Any]) -> None:
        self._course.evaluation.compute(context, operator)
        if operator not in self._course.cut.early:
            self._settle(context, operator)

    def _settle(self, context: Context, operator: Operator[Any]) -> None:
        self._course.evaluation.settle(context, operator)
        for value in context.values.get(operator, ()):
            if isinstance(value, Batch):
                self.largest = max(self.largest, value.data.nbytes)

    def _hand_to_device(self, context: Context, operator: Operator[Any]) -> None:
        self._kept += context.values.get(operator, ())  # Their memory is not in step with this lane's stream.
        self._settle(context, operator)
        if context is self.whole:
            for step in self._contexts():
                if step is not context:
                    step.values.pop(operator, None)  # Its share was of a plan, which may now be rendered.

    def _hold_back_doubted(self, operator: UserFunction, wait: Callable[[], None]) -> None:
        def render_inputs(context: Context, _: Operator[Any]) -> None:
            context.operator = operator
            if operator.scope is None or len(context.rows_of(operator.scope)):
                for node in operator.inputs:
                    context.batch(node)

        self._apply(operator, render_inputs)
        if (verdicts := self.whole.verdicts) is not None:
            if verdicts.are_pending:
                wait()
            for step, request in enumerate(self.requests if verdicts.failed() else ()):
                if not verdicts.failed().isdisjoint(request.positions.tolist()):
                    self.stopped.setdefault(step, None)


def _can_join(parts: Sequence[Value]) -> bool:
    batches = [part for part in parts if isinstance(part, Batch) and not part.on_gpu]
    kinds = {(batch.dtype, batch.ndim, batch.layout, batch.is_text) for batch in batches}
    return len(batches) == len(parts) and len(kinds) == 1


def _joined(parts: Sequence[Any], allocate: Allocate) -> Batch:
    data = allocate(sum(part.data.nbytes for part in parts)).view(parts[0].dtype)
    np.concatenate([part.data for part in parts], out=data)
    first: Batch = parts[0]
    return replace(first, data=data, shapes=np.concatenate([part.shapes for part in parts]))


def _prepare(context: Context, operator: Operator[Any], ahead: bool) -> None:
    context.operator = operator
    if operator in context.values and isinstance(operator, Op):
        (operator.work_ahead if ahead else operator.prepare)(context)


def _error_of(context: Context, row: int, reason: str) -> SampleError:
    name, index = sample_name(context, row), int(context.request.indices[row])
    return SampleError(name, index, reason, advice_on_kind(name, context.ordinals))


def _batches_in(values: list[Value]) -> Iterator[Batch]:
    for value in values:
        plan = value.frames if isinstance(value, Clips) else value
        source = plan.source if isinstance(plan, ImagePlan) else plan
        if isinstance(source, EncodedFrames):
            yield from source.held()
        parts = (source.files, *source.pixels) if isinstance(source, EncodedImages) else (source,)
        yield from (part for part in parts if isinstance(part, Batch))
