"""Fusion of pointwise operators: each adds to a formula, which is evaluated in one pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from raydali.batch import Array, Batch, Ints
from raydali.cpu.pointwise import SMALL_SAMPLE, computed, evaluate
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.values import Value, kernel_on, move, realise
from raydali.terms import Leaf, Term, parts_of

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


def _at_once(context: Context, formula: Callable[..., Term], operands: Sequence[Operand]) -> Batch | None:
    """The result where nothing needs broadcasting and little is to be done, as for random parameters."""
    first: Batch | None = None
    arrays: list[Term] = []
    for operand in operands:
        value = context.peek(operand) if isinstance(operand, DataNode) else operand
        if isinstance(value, np.generic):
            arrays.append(value)
            continue
        if isinstance(value, Selection) and not (value.on_gpu or value.batch.ndim):
            value = value.render()
        if not isinstance(value, Batch) or value.on_gpu or value.data.size > SMALL_SAMPLE * len(value):
            return None
        if first is None:
            first = value
        elif value.layout != first.layout or not _are_equal(value.shapes, first.shapes):
            return None
        arrays.append(value.data)
    return None if first is None else first.with_data(computed(formula(*arrays)))


def _are_equal(first: Ints, second: Ints) -> bool:
    return first.shape == second.shape and first.tobytes() == second.tobytes()


def _expression_of(context: Context, operand: DataNode | Value) -> Expression:
    value = context.peek(operand) if isinstance(operand, DataNode) else operand
    if isinstance(value, Expression) and value.on_gpu == context.on_gpu and _has_room(value.term):
        return value
    if not isinstance(value, Selection):
        value = Selection.of(context.batch(operand) if isinstance(operand, DataNode) else realise(value))
    batch = (
        value.batch if context.on_gpu else move(value.batch, False)
    )  # The GPU's kernel uploads for itself.
    return Expression(Leaf(batch, value.rows), value.shapes, value.layout, context.on_gpu)


def _has_room(term: Term) -> bool:
    return sum(1 for _ in parts_of(term)) < _MOST_PARTS


def _common_layout(batches: Sequence[Expression], rank: int) -> str:
    layouts = [batch.layout for batch in batches]
    longest = max(layouts, key=len, default="")
    for layout in layouts:
        if not longest.endswith(layout):
            raise OperatorError(
                f"The layouts {longest!r} and {layout!r} do not match. Transpose one side first."
            )
    return longest if len(longest) == rank else ""
