"""The symbolic value that operators take and return while a pipeline is defined."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from raydali.errors import ArgumentError
from raydali.graph.enums import DALIDataType
from raydali.graph.indexing import index_arguments
from raydali.graph.registry import operator_named
from raydali.graph.values import ScalarConstant, array_of, scalar_of


def _unary(function: str) -> Callable[[DataNode], DataNode]:
    return lambda node: compute(function, node)


def _binary(function: str) -> Callable[[DataNode, Any], DataNode]:
    return lambda node, other: compute(function, node, other)


def _reflected(function: str) -> Callable[[DataNode, Any], DataNode]:
    return lambda node, other: compute(function, other, node)


@dataclass(frozen=True, eq=False, repr=False)
class DataNode:
    """Stands for one output of an operator: a batch that exists only when the pipeline runs.

    Python's arithmetic, comparison and bitwise operators work element by element, and indexing works on
    each sample.
    """

    source: Any  # An `Operator`. That class is built on this one, and so cannot be named here.
    index: int = 0

    @property
    def device(self) -> Literal["cpu", "gpu"]:
        return "gpu" if self.source.on_gpu else "cpu"

    @property
    def name(self) -> str:
        """Its operator's `name`, or one that is made up. `Pipeline.feed_input` takes either."""
        name: str = self.source.name or f"__{type(self.source).__name__}_{self.source.call_serial}"
        return name if self.source.output_count == 1 else f"{name}[{self.index}]"

    def gpu(self) -> DataNode:
        """The same data on the GPU."""
        return self if self.device == "gpu" else apply("copy", self, device="gpu")

    def cpu(self) -> DataNode:
        """The same data on the host."""
        return self if self.device == "cpu" else apply("copy", self, device="cpu")

    def shape(self, *, dtype: DALIDataType | None = None, device: Literal["cpu", "gpu"] = "cpu") -> DataNode:
        """Each sample's shape, by default as INT64 on the host. It never waits for the GPU."""
        return apply("shapes", self, dtype=dtype, device=device)

    def source_info(self, *, device: Literal["cpu", "gpu"] = "cpu") -> DataNode:
        """Where each sample was read from."""
        return self.property("source_info", device=device)

    def property(self, key: str, *, device: Literal["cpu", "gpu"] = "cpu") -> DataNode:
        """Short for `fn.get_property`."""
        return apply("get_property", self, key=key, device=device)

    def __getitem__(self, index: Any) -> DataNode:
        return apply("_index", self, **index_arguments(index))

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("quotient"), _reflected("quotient")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __and__, __rand__ = _binary("bit_and"), _reflected("bit_and")
    __or__, __ror__ = _binary("bit_or"), _reflected("bit_or")
    __xor__, __rxor__ = _binary("bit_xor"), _reflected("bit_xor")
    __lshift__, __rlshift__ = _binary("shift_left"), _reflected("shift_left")
    __rshift__, __rrshift__ = _binary("shift_right"), _reflected("shift_right")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _reflected("less"), _reflected("less_equal")
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("abs"), _unary("invert")

    def __pos__(self) -> DataNode:
        return self

    def __eq__(self, other: object) -> Any:
        return _compared("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return _compared("not_equal", self, other)

    __hash__ = object.__hash__
    __array_ufunc__ = None  # Makes `array * node` call `node.__rmul__`, and not loop over the array.

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            "A DataNode has no truth value while the pipeline is defined, since each sample has its own. "
            "To branch on it, use @pipeline_def(enable_conditionals=True). That covers `if`, `and`, `or` and "
            "`not` in functions whose source is in a file or a notebook, but not `while`, `assert`, "
            "`a < b < c`, generators or the filter of a comprehension."
        )

    def __iter__(self) -> NoReturn:
        raise ArgumentError(f"{self!r} is one node, and cannot be unpacked or looped over. Index it instead.")

    def __repr__(self) -> str:
        return f"DataNode({self.source.canonical_name}[{self.index}], device={self.device!r})"


def apply(name: str, /, *inputs: Any, **arguments: Any) -> DataNode:
    """The output of an operator. Operators are declared a layer above this one, so they are found by name."""
    return DataNode(operator_named(name).create(*inputs, **arguments))


def as_node(value: Any) -> DataNode | None:
    """`value` if it is a node, a constant node for a number, a list or an array, and otherwise None."""
    if isinstance(value, DataNode):
        return value
    array = array_of(value)
    return None if array is None else apply("_constant", array=array)


def as_operand(value: Any) -> DataNode | np.generic | None:
    """Like `as_node`, but a number stays a number, with the type that it has in arithmetic."""
    if isinstance(value, ScalarConstant | numbers.Real | np.bool_):
        return scalar_of(value)
    return as_node(value)


def compute(function: str, *values: Any) -> DataNode:
    """A pointwise function of nodes, numbers and arrays."""
    operands = [as_operand(value) for value in values]
    for value, operand in zip(values, operands, strict=True):
        if operand is None:
            raise ArgumentError(
                f"Arithmetic takes nodes, numbers and arrays, but `{function}` got {value!r}."
            )
    return apply("_arithmetic", *operands, function=function)


def _compared(function: str, node: DataNode, other: object) -> Any:
    operand = as_operand(other)
    # Python then compares identities, so that `node == None` and `node in ("a", "b")` are plainly False.
    return NotImplemented if operand is None else compute(function, node, operand)
