"""Fusion of pointwise operators: each adds to a formula, which is evaluated in one pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints
from raydali.cpu.pointwise import SMALL_SAMPLE, computed, evaluate
from raydali.errors import OperatorError
from raydali.fusion.terms import Leaf, Term, parts_of
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.values import Value, kernel_on, move, realise

_MOST_PARTS = 64
"""Where a formula stops growing, which bounds its compile time and the buffers that it keeps alive."""


@dataclass(frozen=True, eq=False)
class Expression:
    """A lazy value whose elements are a formula of other batches' elements."""

    term: Term
    shapes: Ints
    layout: str
    on_gpu: bool

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.term.dtype

    def render(self, out: Array | None = None) -> Batch:
        return Batch(kernel_on(self.on_gpu, evaluate)(self.term, self.shapes, out), self.shapes, self.layout)


Operand: TypeAlias = DataNode | Value | np.generic


def pointwise(context: Context, formula: Callable[..., Term], *operands: Operand) -> Value:
    """Applies `formula`, a function from terms to a term, to operands that broadcast against each other."""
    if not context.on_gpu and (result := _at_once(context, formula, operands)) is not None:
        return result
    return expression(context, formula, *operands)


def expression(context: Context, formula: Callable[..., Term], *operands: Operand) -> Expression:
    """Like `pointwise`, but always lazy."""
    parts = [item if isinstance(item, np.generic) else _expression_of(context, item) for item in operands]
    batches = [part for part in parts if isinstance(part, Expression)]
    shapes = broadcast_shapes([batch.shapes for batch in batches] or [np.empty((context.batch_size, 0), int)])
    term = formula(*(part.term if isinstance(part, Expression) else part for part in parts))
    return Expression(term, shapes, _common_layout(batches, shapes.shape[1]), context.on_gpu)


def broadcast_shapes(tables: Sequence[Ints]) -> Ints:
    """The shapes that NumPy's rules give, sample by sample."""
    tables = sorted(tables, key=lambda table: -table.shape[1])
    shapes = tables[0].copy()
    for table in tables[1:]:
        shared = shapes[:, shapes.shape[1] - table.shape[1] :]
        clashes = ((shared != table) & (shared != 1) & (table != 1)).any(axis=1)
        if clashes.any():
            first, second = (tuple(rows[clashes][0].tolist()) for rows in (shapes, table))
            raise OperatorError(f"Samples of the shapes {first} and {second} do not broadcast together.")
        shared[:] = np.where(shared == 1, table, shared)
    return shapes


def small_array(value: Value) -> HostArray | None:
    """The value as one host array, if its samples are at hand, small and of one shape, as parameters are.

    The first axis counts the samples, or has extent 1 where they are all the same.
    """
    batch = value.batch if isinstance(value, Selection) else value
    if not isinstance(batch, Batch) or batch.on_gpu or batch.data.size > SMALL_SAMPLE * len(batch):
        return None
    array: HostArray = batch.data
    if batch.ndim:
        shape = batch.shapes[0]
        if batch.shapes.tobytes() != shape.tobytes() * len(batch):
            return None
        array = array.reshape(len(batch), *shape.tolist())
    return array[value.rows] if isinstance(value, Selection) and len(batch) > 1 else array


def _at_once(context: Context, formula: Callable[..., Term], operands: Sequence[Operand]) -> Batch | None:
    """The result where every operand is a small array, without the cost of an expression."""
    values = [context.peek(operand) if isinstance(operand, DataNode) else operand for operand in operands]
    arrays = [value if isinstance(value, np.generic) else small_array(value) for value in values]
    batches = [value for value in values if not isinstance(value, np.generic)]
    terms = [array for array in arrays if array is not None]
    if not batches or len(terms) < len(arrays):
        return None
    rank = max(term.ndim for term in terms) - 1
    aligned = (
        term.reshape(*term.shape[:1], *[1] * (rank + 1 - term.ndim), *term.shape[1:])
        if 0 < term.ndim <= rank
        else term
        for term in terms
    )
    try:
        result = computed(formula(*aligned))
    except ValueError:  # They do not broadcast, which the general path explains.
        return None
    if len(result) < len(batches[0]):
        result = result.repeat(len(batches[0]), axis=0)
    return Batch.from_dense(result, _common_layout(batches, rank))


def _expression_of(context: Context, operand: DataNode | Value) -> Expression:
    value = context.peek(operand) if isinstance(operand, DataNode) else operand
    if isinstance(value, Expression) and value.on_gpu == context.on_gpu and _has_room(value.term):
        return value
    if not isinstance(value, Selection):
        value = Selection.of(context.batch(operand) if isinstance(operand, DataNode) else realise(value))
    # The GPU's kernel uploads for itself.
    batch = value.batch if context.on_gpu else move(value.batch, False)
    return Expression(Leaf(batch, value.rows), value.shapes, value.layout, context.on_gpu)


def _has_room(term: Term) -> bool:
    return sum(1 for _ in parts_of(term)) < _MOST_PARTS


def _common_layout(batches: Sequence[Value], rank: int) -> str:
    layouts = [batch.layout for batch in batches]
    longest = max(layouts, key=len, default="")
    for layout in layouts:
        if not longest.endswith(layout):
            raise OperatorError(
                f"The layouts {longest!r} and {layout!r} do not match. Transpose one side first."
            )
    return longest if len(longest) == rank else ""
