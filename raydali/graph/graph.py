"""A traced pipeline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raydali.errors import ArgumentError
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.graph.scopes import narrowed


@dataclass(frozen=True, eq=False)
class Graph:
    """The operators that lead to a pipeline's outputs.

    Attributes:
        operators: In the order of their definition, in which each follows all that it reads.
        outputs: What a step returns.
        seed: The pipeline's own seed for augmentation, if it has one.
    """

    operators: tuple[Operator[Any], ...]
    outputs: tuple[DataNode, ...]
    seed: int | None = None

    @classmethod
    def leading_to(cls, outputs: Sequence[DataNode], seed: int | None = None) -> Graph:
        for number, node in enumerate(outputs):
            try:
                narrowed(node, None)
            except ArgumentError as error:
                raise ArgumentError(f"Output {number} of the pipeline: {error}") from None
        found: set[Operator[Any]] = set()
        waiting = [node.source for node in outputs]
        while waiting:
            operator = waiting.pop()
            if operator not in found:
                found.add(operator)
                waiting.extend(node.source for node in operator.nodes())
        return cls(tuple(sorted(found, key=lambda operator: operator.serial)), tuple(outputs), seed)

    @property
    def uses_gpu(self) -> bool:
        return any(operator.on_gpu for operator in self.operators)

    def ordinals(self) -> dict[Operator[Any], int]:
        """Each operator's place among those of its name, which keys its random draws.

        The operators that one call made of lists of inputs share a place, and so draw alike.
        """
        calls: defaultdict[str, dict[int, int]] = defaultdict(dict)
        ordinals = {}
        for operator in self.operators:
            places = calls[operator.canonical_name]
            ordinals[operator] = places.setdefault(operator.call_serial, len(places))
        return ordinals
