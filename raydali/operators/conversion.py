"""Operators that change a batch's device, type or shape, but not its elements' order."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from raydali.batch import Batch, Ints, saturate
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.clips import Clips
from raydali.fusion.plan import Finish, ImagePlan
from raydali.fusion.terms import saturated
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.tensors.axes import require_layout
from raydali.operators.tensors.expression import pointwise
from raydali.operators.values import Value


class Copy(Op, name="copy"):
    """Copies a batch to `device`. `DataNode.gpu()` and `DataNode.cpu()` are short for it.

    Args:
        data: Any batch.
    """

    data: DataNode

    gives_text = True

    def run(self, context: Context) -> Value:
        value = context.peek(self.data)
        return value if value.on_gpu == context.on_gpu else context.input(self.data)


class Cast(Op, name="cast"):
    """Converts to another type. To an integer type, halves round away from zero and the range clamps.

    To `BOOL`, whatever does not round to 0 is true.

    Args:
        data: Any batch.
        dtype: The output's type.
    """

    data: DataNode
    _: KW_ONLY
    dtype: DALIDataType

    def run(self, context: Context) -> Value:
        return cast(context, self.data, self.dtype.numpy)


class CastLike(Op, name="cast_like"):
    """Converts to the type of another batch, as `fn.cast` does.

    Args:
        data: Any batch.
        dtype_like: A batch of the output's type.
    """

    data: DataNode
    dtype_like: DataNode

    def run(self, context: Context) -> Value:
        return cast(context, self.data, context.peek(self.dtype_like).dtype)


def cast(context: Context, data: DataNode | Value, dtype: np.dtype[Any]) -> Value:
    """`data` in another type and on the running operator's device, fused with what is pending."""
    value = context.peek(data) if isinstance(data, DataNode) else data
    if value.on_gpu == context.on_gpu:
        if value.dtype == dtype:
            return value
        # A plan's finish works in float32, which holds every uint8 exactly.
        if isinstance(value, ImagePlan | Clips) and value.dtype == np.uint8:
            fused = value.finished(Finish.conversion(dtype), value.layout)
            if fused is not None:
                return fused
    return pointwise(context, lambda term: saturated(term, dtype), data)


class Reshape(Op, name="reshape"):
    """Gives each sample another shape or layout.

    Args:
        data: Any batch.
        shape_input: Each sample's new shape, in place of `shape`.
        shape: The new shape. One extent may be -1, and takes what is left.
        rel_shape: The new shape, as multiples of the old extents. One may be -1.
        src_dims: For each new axis, the old axis whose extent it takes, or -1 for an extent of 1.
        layout: The new layout. By default it is kept where the number of axes is.
    """

    data: DataNode
    shape_input: DataNode | None = None
    _: KW_ONLY
    shape: IntsArgument | None = None
    rel_shape: Sequence[float] | DataNode | None = None
    src_dims: Sequence[int] | DataNode | None = None
    layout: str | None = None

    changes: ClassVar[tuple[str, ...]] = ("shape_input", "shape", "rel_shape", "src_dims", "layout")

    def check(self) -> None:
        if not self.given(*self.changes):
            raise ArgumentError(f"pass `{'`, `'.join(self.changes[1:-1])}` or `{self.changes[-1]}`.")
        self.require_at_most_one("shape_input", "shape", "rel_shape")
        self.require_at_most_one("shape_input", "shape", "src_dims")
        self.require_within("src_dims", -1)
        for name in ("shape", "rel_shape"):
            if sum(extent < 0 for extent in self.constant(name) or ()) > 1:
                raise ArgumentError(f"only one extent of `{name}` may be -1.")

    def run(self, context: Context) -> Batch:
        batch = context.input(self.data)
        return self._shaped(batch, self._requested(context, batch.shapes))

    def _shaped(self, batch: Batch, shapes: Ints) -> Batch:
        sizes = np.diff(batch.offsets)
        is_free = shapes < 0
        if is_free.any():
            fixed = np.where(is_free, 1, shapes).prod(axis=1)
            shapes = np.where(is_free, (sizes // np.maximum(fixed, 1))[:, None], shapes)
        wrong = shapes.prod(axis=1, dtype=np.float64) != sizes  # As integers, a huge product could wrap.
        if wrong.any():
            old, new = batch.shapes[wrong][0], np.where(is_free, -1, shapes)[wrong][0]
            raise OperatorError(
                f"A sample of shape {tuple(old.tolist())} cannot become {tuple(new.tolist())}."
            )
        layout = self.layout
        if layout is None:
            layout = batch.layout if shapes.shape[1] == batch.ndim else ""
        require_layout(layout, shapes.shape[1])
        return Batch(batch.data, shapes, layout)

    def _requested(self, context: Context, shapes: Ints) -> Ints:
        for name in self.given("shape_input", "shape"):
            return context.per_sample(name, np.int64)
        if self.src_dims is not None:
            axes = context.per_sample("src_dims", np.int64)
            if ((axes < -1) | (axes >= shapes.shape[1])).any():
                raise OperatorError(f"`src_dims` names an axis that {shapes.shape[1]}-D samples lack.")
            shapes = np.take_along_axis(np.column_stack([shapes, np.ones(len(shapes), np.int64)]), axes, 1)
        if self.rel_shape is None:
            return shapes
        factors = context.per_sample("rel_shape")
        if (factors[:, shapes.shape[1] :] >= 0).any():
            raise OperatorError(f"`rel_shape` has more extents than the samples' {shapes.shape[1]} axes.")
        extents = np.ones(factors.shape, np.int64)
        extents[:, : shapes.shape[1]] = shapes[:, : factors.shape[1]]
        if np.isnan(factors).any():
            raise OperatorError("`rel_shape` must hold numbers, but holds NaN.")
        return np.where(factors < 0, -1, saturate(factors * extents, np.int64))


class Reinterpret(Reshape, name="reinterpret"):
    """Takes each sample's bytes for another type, and can reshape it as `fn.reshape` does.

    Args:
        dtype: The new type. Unless a shape is given, the last axis grows or shrinks to suit it.
    """

    _: KW_ONLY
    dtype: DALIDataType | None = None

    changes: ClassVar[tuple[str, ...]] = (*Reshape.changes, "dtype")

    def run(self, context: Context) -> Batch:
        batch = context.input(self.data)
        old, new = batch.dtype, batch.dtype if self.dtype is None else self.dtype.numpy
        shapes, sizes = self._requested(context, batch.shapes).copy(), np.diff(batch.offsets) * old.itemsize
        spare = sizes % new.itemsize
        if old.itemsize != new.itemsize and not self.given("shape_input", "shape", "rel_shape"):
            shapes = shapes if shapes.shape[1] else np.ones((len(batch), 1), np.int64)
            shapes[:, -1], spare = np.divmod(shapes[:, -1] * old.itemsize, new.itemsize)
        if (wrong := (spare > 0) | (sizes % new.itemsize > 0)).any():
            shape = tuple(batch.shapes[wrong][0].tolist())
            raise OperatorError(f"The bytes of {old} in the shape {shape} do not divide into {new}.")
        address = batch.data.data.ptr if batch.on_gpu else batch.data.ctypes.data
        data = (batch.data.copy() if address % new.itemsize else batch.data).view(new)
        flat = np.ones((len(batch), max(batch.ndim, 1)), np.int64)
        flat[:, -1] = sizes // new.itemsize
        return self._shaped(Batch(data, flat, batch.layout), shapes)
