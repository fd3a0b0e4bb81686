"""Cuts a graph into stages, by the traits that its operators declare."""

from __future__ import annotations

import enum
from typing import Any

from raydali.graph.graph import Graph
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.operators.base import Op
from raydali.operators.external import ExternalSource
from raydali.operators.readers.reader import Reader


class Phase(enum.IntEnum):
    """The stages that run operators. FINISH runs none."""

    READ = 0
    PREPARE = 1
    LAUNCH = 2


class Cut:
    """Where each operator of a graph runs.

    Args:
        graph: What to cut.
        launches: Whether GPU operators are queued on a device. Otherwise they are work for the cores.

    Attributes:
        operators: Those of each stage, in order.
        outputs: The numbers of the outputs that each stage writes.
        early: The GPU's operators that run before LAUNCH, since their work is the host's.
        per_step: Those that must see one step at a time, where others can take a whole group.
        parameters: What LAUNCH can work out for steps to come, as it depends on no sample.
        mends_rows: Whether a row can be computed alone, and gets the same bytes.
    """

    def __init__(self, graph: Graph, launches: bool) -> None:
        self._launches = launches
        self._phases: dict[Operator[Any], Phase] = {}
        # Without a reader, an external source's batch may be short, which every operator must then know.
        has_reader = any(isinstance(op, Reader) for op in graph.operators)
        may_shrink = not has_reader and any(isinstance(op, ExternalSource) for op in graph.operators)
        self.per_step = {
            op for op in graph.operators if may_shrink or op.sees_whole_batch or op.runs_user_code
        }
        for op in graph.operators:
            if (phase := self._phase_of(op)) is not None:
                self._phases[op] = phase
        free = [op for op in graph.operators if op not in self._phases]
        self._place_parameters(graph, set(free))

        self.operators = [[op for op in graph.operators if self._phases[op] == phase] for phase in Phase]
        self.outputs = [
            [number for number, node in enumerate(graph.outputs) if self._phase_of_output(node) == phase]
            for phase in Phase
        ]
        self.early = [op for op in graph.operators if self._is_queued(op) and self._phases[op] < Phase.LAUNCH]
        self.parameters = self._shared_parameters(free)
        self.mends_rows = not any(op.sees_whole_batch for op in graph.operators)

    def _is_queued(self, op: Operator[Any]) -> bool:
        return self._launches and op.on_gpu

    def _phase_of(self, op: Operator[Any]) -> Phase | None:
        """The earliest stage that can run it. None for a parameter, which waits until it is needed."""
        phases = [self._phases[node.source] for node in op.nodes() if node.source in self._phases]
        if not op.reads_only_shapes and any(self._is_queued(node.source) for node in op.nodes()):
            return Phase.LAUNCH
        if _is_source(op):
            return max([Phase.READ, *phases])
        if self._is_queued(op) and not (isinstance(op, Op) and op.decodes):
            return Phase.LAUNCH
        return max([Phase.PREPARE, *phases]) if phases or op.runs_user_code or self._is_queued(op) else None

    def _phase_of_output(self, node: DataNode) -> Phase:
        if self._is_queued(node.source):
            return Phase.LAUNCH
        return max(self._phases[node.source], Phase.PREPARE)

    def _place_parameters(self, graph: Graph, free: set[Operator[Any]]) -> None:
        """Runs each where it is first read. Small operators on two threads would only fight over the GIL."""
        self._phases |= {node.source: Phase.PREPARE for node in graph.outputs if node.source in free}
        for op in reversed(graph.operators):
            for source in free.intersection(node.source for node in op.nodes()):
                self._phases[source] = min(self._phases[op], self._phases.get(source, Phase.LAUNCH))

    def _shared_parameters(self, free: list[Operator[Any]]) -> list[Operator[Any]]:
        pure: list[Operator[Any]] = []
        for op in free:
            if (
                op.scope is None
                and op not in self.per_step
                and all(node.source in pure for node in op.nodes())
            ):
                pure.append(op)
        needed = {op for op in pure if self._phases[op] == Phase.LAUNCH}
        for op in reversed(pure):
            if op in needed:
                needed.update(node.source for node in op.nodes())
        return [op for op in pure if op in needed]


def _is_source(op: Operator[Any]) -> bool:
    return isinstance(op, Op) and op.reads_storage
