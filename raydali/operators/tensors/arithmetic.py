"""Arithmetic on nodes, and the other operators that map each element by itself."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from typing import ClassVar

import numpy as np

from raydali.batch import Batch, saturate
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.terms import Term, converted, looked_up, step, where
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import Floats, Op
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.sizes import MOST_CLASSES
from raydali.operators.tensors.axes import distinct_axes, require_letter, with_axis
from raydali.operators.tensors.expression import Expression, expression, pointwise
from raydali.operators.values import Value


class Arithmetic(Op, name="_arithmetic"):
    """What Python's operators and `raydali.math` make.

    Args:
        operands: Nodes, and numbers with their types.
        function: The function's name in `terms`.
    """

    operands: Sequence[np.generic | DataNode]
    _: KW_ONLY
    function: str

    variadic = True

    def run(self, context: Context) -> Value:
        return pointwise(context, functools.partial(step, self.function), *self.operands)


class LookupTable(Op, name="lookup_table"):
    """Replaces each integer by the value that a table gives it.

    Args:
        data: Integers.
        keys: The integers that the table holds, from 0 to 65535. Of a repeated key, the last counts.
        values: One value for each key.
        default_value: The value of every other integer.
        dtype: The output's type.
    """

    data: DataNode
    _: KW_ONLY
    keys: int | Sequence[int] = ()
    values: Floats = ()
    default_value: float = 0.0
    dtype: DALIDataType = DALIDataType.FLOAT

    argument_aliases: ClassVar[Mapping[str, str]] = {"output_dtype": "dtype"}

    def check(self) -> None:
        keys, values = self.constant("keys") or (), self.constant("values") or ()
        self.require_length("values", len(keys))
        if not all(0 <= key <= 0xFFFF for key in keys):
            raise ArgumentError(f"`keys` must lie in [0, 65535], but span {min(keys)} to {max(keys)}.")
        entries = dict(zip(keys, values, strict=True))
        table = np.full(max(keys, default=0) + 2, self.default_value, np.float32)
        table[list(entries)] = list(entries.values())
        self._table = saturate(table, self.dtype.numpy)

    def run(self, context: Context) -> Value:
        if (dtype := context.peek(self.data).dtype).kind == "f":
            raise OperatorError(f"It takes integers, but got {dtype}. Cast them first.")
        return pointwise(context, functools.partial(looked_up, self._table), self.data)


class OneHot(Op, name="one_hot"):
    """Turns each class number into `num_classes` values, of which the class's own is on.

    Args:
        data: Class numbers. One outside the range turns nothing on.
        num_classes: The number of classes.
        axis: Where the new axis goes. By default it comes last, and samples of one element become 1-D.
        axis_name: The new axis's letter. Without it the output has no layout.
        on_value: The value at the class's place.
        off_value: The value elsewhere.
        dtype: The output's type.
    """

    data: DataNode
    _: KW_ONLY
    num_classes: int
    axis: int | None = None
    axis_name: str | None = None
    on_value: float = 1.0
    off_value: float = 0.0
    dtype: DALIDataType = DALIDataType.FLOAT

    @property
    def sees_whole_batch(self) -> bool:
        # Axes of extent 1 are dropped only where every sample has one element.
        return self.axis is None

    def check(self) -> None:
        self.require_within("num_classes", 1, MOST_CLASSES)
        require_letter(self.axis_name)

    def run(self, context: Context) -> Expression:
        batch = context.input(self.data)
        shapes, layout = batch.shapes, batch.layout
        if self.axis is None and (shapes == 1).all():
            shapes, layout = shapes[:, :0], ""
        rank = shapes.shape[1] + 1
        [axis] = distinct_axes([-1 if self.axis is None else self.axis], rank)
        labels = Batch(batch.data, np.insert(shapes, axis, 1, axis=1))
        numbers = np.arange(self.num_classes).reshape(-1, *[1] * (rank - 1 - axis))
        on, off = np.array([self.on_value, self.off_value], np.float32).astype(self.dtype.numpy)

        def formula(label: Term, number: Term) -> Term:
            return where(step("equal", converted(label, np.int64), number), on, off)

        hot = expression(context, formula, labels, Selection.repeating(numbers, len(labels), False))
        return replace(hot, layout=with_axis(layout, rank, axis, self.axis_name))
