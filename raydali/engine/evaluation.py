"""Runs one operator of a graph: within its branch, and with its errors laid to it or to their samples."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from raydali.batch import Batch
from raydali.errors import BadRowsError, OperatorError
from raydali.graph.graph import Graph
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.graph.scopes import Scope
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.selection import Selection, as_numbers
from raydali.operators.tensors.permuting import rows_read_for
from raydali.operators.values import Value, move

T = TypeVar("T")


class Evaluation:
    """What is rendered at once, and what can be freed, when a graph's operators run in this `order`.

    Attributes:
        freed_after: For each operator, those whose values it is the last to read.
    """

    def __init__(self, graph: Graph, order: Sequence[Operator[Any]]) -> None:
        self._graph = graph
        reads = [*(node for op in order for node in _data_read_by(op)), *graph.outputs]
        self._uses = Counter((node.source, node.index) for node in reads)
        last_reader = {node.source: op for op in order for node in op.nodes()}
        self.freed_after: dict[Operator[Any], list[Operator[Any]]] = {op: [] for op in order}
        for source in last_reader.keys() - {node.source for node in graph.outputs}:
            self.freed_after[last_reader[source]].append(source)

    def is_read(self, operator: Operator[Any]) -> bool:
        """Whether more is needed of it than its shapes."""
        return any(self._uses[operator, index] for index in range(operator.output_count))

    def compute(self, context: Context, operator: Operator[Any]) -> None:
        context.operator = operator
        if operator.scope is None:
            result = operator.run(context)
        elif len(context.rows_of(operator.scope)):
            with _within(context, operator.scope):
                result = operator.run(context)
        else:
            return  # A branch without samples has no values.
        values = result if isinstance(result, tuple) else (result,)
        context.values[operator] = list(values if operator.gives_text else map(as_numbers, values))

    def settle(self, context: Context, operator: Operator[Any]) -> None:
        """Puts its batches on its device, and renders the lazy values that have several readers."""
        context.operator = operator
        for index, value in enumerate(values := context.values.get(operator, [])):
            uses = self._uses[operator, index]
            if uses and isinstance(value, Batch):
                values[index] = move(value, context.on_gpu)
            elif uses > 1 and not isinstance(value, Selection):
                context.batch(DataNode(operator, index))  # Each use would otherwise do its work again.

    def run(self, context: Context, deliver: Callable[[Value], T]) -> list[T]:
        """Runs the whole graph on this thread, and returns what `deliver` makes of each output."""
        with blaming(context):
            for operator in self._graph.operators:
                self.compute(context, operator)
                self.settle(context, operator)
            return [deliver(context.peek(node)) for node in self._graph.outputs]


@contextmanager
def blaming(context: Context) -> Iterator[None]:
    """Names the operator in its errors, and counts bad rows as they were read, not as a branch has them."""
    try:
        yield
    except BadRowsError as error:
        error.__traceback__ = None  # From Python 3.12 it would keep the pass's memory in a cycle.
        context.failed = context.failed or context.operator
        rows = np.array(list(error.reasons), np.int64)
        if context.failed.scope is not None:
            rows = context.rows_of(context.failed.scope)[rows]
        rows = rows_read_for(context, context.failed, rows)
        raise BadRowsError(dict(zip(rows.tolist(), error.reasons.values(), strict=True))) from None
    except OperatorError as error:
        raise OperatorError(f"{context.operator}: {error}") from error.__cause__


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
        elif row in (rows := context.rows_of(operator.scope)):
            with _within(context, operator.scope):
                name = operator.sample_name(context, int(rows.searchsorted(row)))
        else:
            continue
        if name is not None:
            return name
        waiting.extend(reversed([node.source for node in operator.nodes()]))
    return f"the input of {context.failed}"


def _data_read_by(operator: Operator[Any]) -> list[DataNode]:
    # Shapes are known without rendering, so asking for them must not cost a plan its fusion.
    return [] if operator.reads_only_shapes else list(operator.nodes())


@contextmanager
def _within(context: Context, scope: Scope) -> Iterator[None]:
    whole, rows = context.request, context.rows_of(scope)
    context.request = whole.select(rows)
    try:
        yield
    finally:
        context.request = whole
