"""The symbolic value that operators take and return while a pipeline is defined."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from raydali.errors import ArgumentError
from raydali.graph.registry import operator_named

if TYPE_CHECKING:
    from raydali.graph.operator import Operator


@dataclass(frozen=True, eq=False, repr=False)
class DataNode:
    """Stands for one output of an operator: a batch that exists only when the pipeline runs."""

    source: Operator[Any]
    index: int = 0

    @property
    def device(self) -> Literal["cpu", "gpu"]:
        return "gpu" if self.source.on_gpu else "cpu"

    def gpu(self) -> DataNode:
        """The same data on the GPU."""
        return self if self.device == "gpu" else _apply("copy", self, device="gpu")

    def cpu(self) -> DataNode:
        """The same data on the host."""
        return self if self.device == "cpu" else _apply("copy", self, device="cpu")

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            "A DataNode has no truth value while the pipeline is defined, since each sample has its own. "
            "To branch on it, use @pipeline_def(enable_conditionals=True)."
        )

    def __repr__(self) -> str:
        return f"DataNode({self.source.canonical_name}[{self.index}], device={self.device!r})"


def _apply(name: str, *inputs: Any, **arguments: Any) -> DataNode:
    # Operators are declared a layer above this one, so they are found by name.
    return DataNode(operator_named(name).create(*inputs, **arguments))
