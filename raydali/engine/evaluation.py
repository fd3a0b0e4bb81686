"""Runs the operators of a graph, in order, on one batch."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from raydali.batch import Batch
from raydali.errors import BadRowsError, OperatorError
from raydali.graph.graph import Graph
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.values import Value, move


class Evaluation:
    """The order of work for one graph: what runs, what is rendered at once, and what can then be freed."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        reads = [*(node for op in graph.operators for node in op.nodes()), *graph.outputs]
        self._uses = Counter((node.source, node.index) for node in reads)
        last_reader = {node.source: op for op in graph.operators for node in op.nodes()}
        self._freed_after: dict[Operator[Any], list[Operator[Any]]] = {op: [] for op in graph.operators}
        for source in last_reader.keys() - {node.source for node in graph.outputs}:
            self._freed_after[last_reader[source]].append(source)

    def run(self, context: Context, deliver: Callable[[int, Value], Value]) -> tuple[Value, ...]:
        """Returns what `deliver` makes of each output, given its number and its value."""
        for operator in self._graph.operators:
            with _blaming(context, operator):
                self._run_operator(context, operator)
            for source in self._freed_after[operator]:
                del context.values[source]
        outputs = []
        for number, node in enumerate(self._graph.outputs):
            with _blaming(context, node.source):
                outputs.append(deliver(number, context.peek(node)))
        return tuple(outputs)

    def _run_operator(self, context: Context, operator: Operator[Any]) -> None:
        result = operator.run(context)
        values = context.values[operator] = list(result) if isinstance(result, tuple) else [result]
        for index, value in enumerate(values):
            uses = self._uses[operator, index]
            if uses and isinstance(value, Batch):
                values[index] = move(value, context.on_gpu)
            elif uses > 1:  # Each reader of a plan would otherwise decode the images again.
                context.batch(DataNode(operator, index))


def sample_name(context: Context, row: int) -> str:
    """Where a bad row came from: the nearest operator upstream of the failure that can say."""
    waiting = [context.failed]
    while waiting:
        operator = waiting.pop()
        if isinstance(operator, Op):
            if (name := operator.sample_name(context, row)) is not None:
                return name
            waiting.extend(reversed([node.source for node in operator.nodes()]))
    return f"the input of {context.failed}"


@contextmanager
def _blaming(context: Context, operator: Operator[Any]) -> Iterator[None]:
    context.operator = operator
    try:
        yield
    except BadRowsError:
        context.failed = context.failed or operator
        raise
    except OperatorError as error:
        raise OperatorError(f"{operator}: {error}") from error.__cause__
