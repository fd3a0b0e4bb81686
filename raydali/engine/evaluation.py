"""Runs the operators of a graph, in order, on one batch."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import BadRowsError, OperatorError
from raydali.graph.graph import Graph
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.graph.scopes import Scope
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.values import Value, move

T = TypeVar("T")


class Evaluation:
    """The order of work for one graph: what runs, what is rendered at once, and what can then be freed."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        reads = [*(node for op in graph.operators for node in _data_read_by(op)), *graph.outputs]
        self._uses = Counter((node.source, node.index) for node in reads)
        last_reader = {node.source: op for op in graph.operators for node in op.nodes()}
        self._freed_after: dict[Operator[Any], list[Operator[Any]]] = {op: [] for op in graph.operators}
        for source in last_reader.keys() - {node.source for node in graph.outputs}:
            self._freed_after[last_reader[source]].append(source)
        self._ahead: list[Operator[Any]] = []
        for op in graph.operators:
            has_inputs = all(node.source in self._ahead for node in op.nodes())
            if isinstance(op, Op) and op.can_run_ahead and op.scope is None and has_inputs:
                self._ahead.append(op)

    def run_ahead(self, context: Context) -> None:
        """Reads and opens the samples, so that another thread can `run` the rest."""
        with suppress(BadRowsError, OperatorError):  # `run` meets the fault again, and says whose it is.
            for operator in self._ahead:
                _compute(context, operator)

    def run(self, context: Context, deliver: Callable[[int, Value], T]) -> list[T]:
        """Returns what `deliver` makes of each output, given its number and its value."""
        try:
            for operator in self._graph.operators:
                if operator.scope is None:
                    self._run_operator(context, operator)
                elif len(_rows_of(context, operator.scope)):
                    with _within(context, operator.scope):
                        self._run_operator(context, operator)
                for source in self._freed_after[operator]:
                    context.values.pop(source, None)  # A branch without samples has no values.
            outputs = []
            for number, node in enumerate(self._graph.outputs):
                context.operator = node.source
                outputs.append(deliver(number, context.peek(node)))
            return outputs
        except BadRowsError as error:
            context.failed = context.failed or context.operator
            if context.failed.scope is None:
                raise
            rows = context.rows[context.failed.scope]
            raise BadRowsError({int(rows[row]): why for row, why in error.reasons.items()}) from None
        except OperatorError as error:
            raise OperatorError(f"{context.operator}: {error}") from error.__cause__

    def _run_operator(self, context: Context, operator: Operator[Any]) -> None:
        context.operator = operator
        values = context.values.get(operator) or _compute(context, operator)
        for index, value in enumerate(values):
            uses = self._uses[operator, index]
            if uses and isinstance(value, Batch):
                values[index] = move(value, context.on_gpu)
            elif uses > 1 and not isinstance(value, Selection):
                context.batch(DataNode(operator, index))  # Each use would otherwise do its work again.


def sample_name(context: Context, row: int) -> str:
    """Where a bad row came from: the nearest operator upstream of the failure that can say."""
    waiting, seen = [context.failed], set()
    while waiting:
        operator = waiting.pop()
        if not isinstance(operator, Op) or operator in seen:
            continue
        seen.add(operator)
        if operator.scope is None:
            name = operator.sample_name(context, row)
        elif row in (rows := context.rows[operator.scope]):
            with _within(context, operator.scope):
                name = operator.sample_name(context, int(rows.searchsorted(row)))
        else:
            continue
        if name is not None:
            return name
        waiting.extend(reversed([node.source for node in operator.nodes()]))
    return f"the input of {context.failed}"


def _compute(context: Context, operator: Operator[Any]) -> list[Value]:
    context.operator = operator
    result = operator.run(context)
    values = context.values[operator] = list(result) if isinstance(result, tuple) else [result]
    return values


def _data_read_by(operator: Operator[Any]) -> list[DataNode]:
    # Shapes are known without rendering, so asking for them must not cost a plan its fusion.
    return [] if operator.reads_only_shapes else list(operator.nodes())


def _rows_of(context: Context, scope: Scope) -> Ints:
    if scope not in context.rows:
        if scope.condition is None:
            rows = np.sort(np.concatenate([_rows_of(context, member) for member in scope.members]))
        else:
            divided = scope.condition.source.scope
            rows = np.arange(context.batch_size) if divided is None else context.rows[divided]
            if len(rows):
                rows = rows[context.batch(scope.condition).data == scope.side]
        context.rows[scope] = rows
    return context.rows[scope]


@contextmanager
def _within(context: Context, scope: Scope) -> Iterator[None]:
    whole, rows = context.request, context.rows[scope]
    context.request = replace(
        whole, positions=whole.positions[rows], indices=whole.indices[rows], valid=whole.valid[rows]
    )
    try:
        yield
    finally:
        context.request = whole
