"""Operators whose samples are given, and not computed."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np

from raydali.batch import HostArray, Ints, saturate
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.terms import saturated
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import Floats, IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.sizes import MOST_CONSTANT_ELEMENTS, require_countable
from raydali.operators.tensors.axes import require_layout
from raydali.operators.tensors.expression import Expression, Operand, broadcast_shapes, expression


class Repeated(Op):
    """An operator that gives every sample the same array.

    Args:
        shape: Each sample's shape. A single number fills it.
        layout: The axes' names.
    """

    _: KW_ONLY
    shape: int | Sequence[int] | None = None
    layout: str = ""

    def shaped(self, array: HostArray) -> HostArray:
        self.require_within("shape", 0)
        if (shape := self.constant("shape")) is not None:
            if array.size not in (1, math.prod(shape)):
                raise ArgumentError(f"{array.size} values do not fill the shape {shape}.")
            if math.prod(max(extent, 1) for extent in shape) > MOST_CONSTANT_ELEMENTS:
                raise ArgumentError(f"`shape` {shape} passes the limit of {MOST_CONSTANT_ELEMENTS:,} values.")
            array = np.resize(array, shape)
        if self.layout and len(self.layout) != array.ndim:
            raise ArgumentError(f"the layout {self.layout!r} does not suit {array.ndim} axes.")
        return array


class ArrayConstant(Repeated, name="_constant"):
    """What `types.Constant` makes, and what a number or an array becomes where a node is due.

    Args:
        array: The sample.
    """

    _: KW_ONLY
    array: np.ndarray[Any, Any]

    def check(self) -> None:
        self.array = self.shaped(self.array)

    def run(self, context: Context) -> Selection:
        return Selection.repeating(self.array, context.batch_size, context.on_gpu, self.layout)


class Constant(Repeated, name="constant"):
    """Gives every sample the same values. `types.Constant` does the same for a number or an array.

    Args:
        fdata: The values, as floats. Without `shape` they are 1-D.
        idata: The values, as integers, in place of `fdata`.
        dtype: The output's type. By default `FLOAT` for `fdata` and `INT32` for `idata`.
    """

    _: KW_ONLY
    fdata: Floats | None = None
    idata: int | Sequence[int] | None = None
    dtype: DALIDataType | None = None

    def check(self) -> None:
        if len(self.given("fdata", "idata")) != 1:
            raise ArgumentError("pass either `fdata` or `idata`.")
        if self.fdata is None:
            values, dtype = np.array(self.constant("idata"), np.int64), DALIDataType.INT32
        else:
            values, dtype = np.array(self.constant("fdata"), np.float64), DALIDataType.FLOAT
        self._array = self.shaped(saturate(values, (dtype if self.dtype is None else self.dtype).numpy))

    def run(self, context: Context) -> Selection:
        return Selection.repeating(self._array, context.batch_size, context.on_gpu, self.layout)


class Filled(Op):
    """An operator that fills samples of a given shape.

    Args:
        shape: Each sample's shape.
        layout: The axes' names.
    """

    _: KW_ONLY
    shape: IntsArgument | None = None
    layout: str = ""

    def check(self) -> None:
        self.require_within("shape", 0)

    def filled(self, context: Context, fill: Operand) -> Expression:
        shapes = None if self.shape is None else context.per_sample("shape", np.int64)
        if shapes is not None:
            require_countable(shapes)
        return _filled(context, fill, None, shapes, self.layout)


class Full(Filled, name="full"):
    """Fills samples with a value.

    Args:
        fill_value: A number, or a sample that broadcasts to `shape`. It gives the output its type.
    """

    fill_value: DataNode

    def run(self, context: Context) -> Expression:
        return self.filled(context, self.fill_value)


class Zeros(Filled, name="zeros"):
    """Makes samples of zeros.

    Args:
        dtype: The output's type.
    """

    _: KW_ONLY
    dtype: DALIDataType = DALIDataType.INT32

    number: ClassVar[int] = 0

    def run(self, context: Context) -> Expression:
        return self.filled(context, self.dtype.numpy.type(self.number))


class Ones(Zeros, name="ones"):
    """Makes samples of ones."""

    number = 1


class FullLike(Op, name="full_like"):
    """Fills samples with a value, taking their shape, type and layout from another batch.

    Args:
        data_like: The batch to imitate.
        fill_value: A number, or a sample that broadcasts to the shape.
    """

    data_like: DataNode
    fill_value: DataNode

    def run(self, context: Context) -> Expression:
        model = context.peek(self.data_like)
        return _filled(context, self.fill_value, model.dtype, model.shapes, model.layout)


class ZerosLike(Op, name="zeros_like"):
    """Makes samples of zeros, taking their shape and layout from another batch.

    Args:
        data_like: The batch to imitate.
        dtype: The output's type. By default the input's.
    """

    data_like: DataNode
    _: KW_ONLY
    dtype: DALIDataType | None = None

    number: ClassVar[int] = 0
    reads_only_shapes = True

    def run(self, context: Context) -> Expression:
        model = context.peek(self.data_like)
        dtype = model.dtype if self.dtype is None else self.dtype.numpy
        return _filled(context, dtype.type(self.number), None, model.shapes, model.layout)


class OnesLike(ZerosLike, name="ones_like"):
    """Makes samples of ones, taking their shape and layout from another batch."""

    number = 1


def _filled(
    context: Context, fill: Operand, dtype: np.dtype[Any] | None, shapes: Ints | None, layout: str
) -> Expression:
    value = expression(context, lambda term: term if dtype is None else saturated(term, dtype), fill)
    shapes = value.shapes if shapes is None else shapes
    if not np.array_equal(broadcast_shapes([shapes, value.shapes]), shapes):
        raise OperatorError("`fill_value` is larger than the samples that it should fill.")
    require_layout(layout, shapes.shape[1])
    return replace(value, shapes=shapes, layout=layout)
