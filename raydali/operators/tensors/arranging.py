"""Operators that reorder, join, add or drop axes, and the one that reports them."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from typing import ClassVar

import numpy as np

from raydali.batch import Batch, Ints, offsets_of, saturate, strides_of
from raydali.cpu.arrange import allocate
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.clips import Clips
from raydali.fusion.plan import ImagePlan
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.tensors.axes import (
    Axes,
    axis_named,
    distinct_axes,
    layout_of,
    require_letter,
    with_axis,
)
from raydali.operators.tensors.expression import small_array
from raydali.operators.tensors.views import paste, samples_of, viewed
from raydali.operators.values import Value


class Shapes(Op, name="shapes"):
    """Gives each sample's shape, without computing the samples. `DataNode.shape()` does the same.

    Args:
        data: Any batch.
        dtype: The output's type.
    """

    data: DataNode
    _: KW_ONLY
    dtype: DALIDataType = DALIDataType.INT64

    argument_aliases: ClassVar[Mapping[str, str]] = {"type": "dtype"}
    reads_only_shapes = True

    def run(self, context: Context) -> Batch:
        return Batch.from_dense(saturate(context.peek(self.data).shapes.copy(), self.dtype.numpy))


class Transpose(Op, name="transpose"):
    """Reorders each sample's axes.

    Args:
        data: Any batch.
        perm: For each new axis, the old one that it is. By default they are reversed.
        transpose_layout: Whether the layout's letters move with their axes.
        output_layout: The new layout, whatever the old one was.
    """

    data: DataNode
    _: KW_ONLY
    perm: int | Sequence[int] | None = None
    transpose_layout: bool = True
    output_layout: str = ""

    def check(self) -> None:
        if (order := self.constant("perm")) and sorted(order) != list(range(len(order))):
            raise ArgumentError(f"`perm` must hold each of 0 to {len(order) - 1} once, but is {order}.")

    def run(self, context: Context) -> Value:
        value = context.peek(self.data)
        rank = value.shapes.shape[1]
        order = list(self.constant("perm") or reversed(range(rank)))
        for name, length in (("perm", len(order)), ("output_layout", len(self.output_layout) or rank)):
            if length != rank:
                raise OperatorError(f"`{name}` has {length} entries, but the samples have {rank} axes.")
        moved = layout_of(value.layout, order)
        layout = self.output_layout or (moved if self.transpose_layout else value.layout)
        is_here = value.on_gpu == context.on_gpu and layout == moved
        if isinstance(value, ImagePlan) and is_here and moved in ("HWC", "CHW"):
            return replace(value, layout=layout)
        if isinstance(value, Clips) and is_here and moved in ("FHWC", "FCHW", "CFHW"):
            return value.in_layout(layout)
        samples = samples_of(context, self.data)
        shapes, strides = samples.shapes[:, order], strides_of(samples.shapes)[:, order]
        return Batch(viewed(context, samples.batch.data, samples.starts, strides, shapes), shapes, layout)


class Squeeze(Axes, name="squeeze"):
    """Drops axes of extent 1.

    Args:
        data: Any batch.
    """

    data: DataNode

    def check(self) -> None:
        super().check()
        if not self.given("axes", "axis_names"):
            raise ArgumentError("pass `axes` or `axis_names`.")

    def run(self, context: Context) -> Batch:
        batch = context.input(self.data)
        dropped = self.chosen_axes(context, batch.ndim, batch.layout, ())
        kept = [axis for axis in range(batch.ndim) if axis not in dropped]
        shapes = batch.shapes[:, kept]
        if (wrong := shapes.prod(axis=1) != batch.shapes.prod(axis=1)).any():
            shape = tuple(batch.shapes[wrong][0].tolist())
            raise OperatorError(f"The axes {dropped} of a sample of shape {shape} do not all have extent 1.")
        return Batch(batch.data, shapes, layout_of(batch.layout, kept))


class ExpandDims(Op, name="expand_dims"):
    """Adds axes of extent 1.

    Args:
        data: Any batch.
        axes: Where the new axes lie in the output. Negative ones count from the last.
        new_axis_names: One letter for each. Without them the output has no layout.
    """

    data: DataNode
    _: KW_ONLY
    axes: int | Sequence[int]
    new_axis_names: str = ""

    def check(self) -> None:
        if self.new_axis_names:
            self.require_length("axes", len(self.new_axis_names))

    def run(self, context: Context) -> Batch:
        batch, requested = context.input(self.data), self.constant("axes") or ()
        axes = distinct_axes(requested, batch.ndim + len(requested))
        shapes, layout = batch.shapes, batch.layout
        for axis in sorted(axes):
            shapes = np.insert(shapes, axis, 1, axis=1)
            letter = self.new_axis_names[axes.index(axis)] if self.new_axis_names else None
            layout = with_axis(layout, shapes.shape[1], axis, letter)
        return Batch(batch.data, shapes, layout)


class Join(Op):
    """An operator that joins its inputs.

    Args:
        inputs: Batches of one type and rank.
    """

    inputs: Sequence[DataNode]

    variadic = True

    def check(self) -> None:
        if not self.inputs:
            raise ArgumentError("it needs at least one input. Pass them one by one, not in a list.")

    def parts(self, context: Context) -> tuple[list[Selection], str]:
        """The inputs, and the layout that they share."""
        parts = [samples_of(context, node) for node in self.inputs]
        layouts = {part.layout for part in parts} - {""}
        for found in ({(part.batch.ndim, part.dtype) for part in parts}, layouts):
            if len(found) > 1:
                kinds = (f"{part.batch.ndim}-D {part.dtype} {part.layout}".strip() for part in parts)
                raise OperatorError(
                    f"The inputs must agree in type, rank and layout, but are: {', '.join(kinds)}."
                )
        return parts, max(layouts, default="")


class Cat(Join, name="cat"):
    """Joins samples along one of their axes. They must agree on all others.

    Args:
        axis: That axis. By default the first.
        axis_name: Its letter in the layout, in place of `axis`.
    """

    _: KW_ONLY
    axis: int | None = None
    axis_name: str | None = None

    def check(self) -> None:
        super().check()
        self.require_at_most_one("axis", "axis_name")
        require_letter(self.axis_name)

    def run(self, context: Context) -> Batch:
        parts, layout = self.parts(context)
        axis = axis_named(self.axis_name, layout) if self.axis_name else self.axis or 0
        return _joined(context, parts, distinct_axes([axis], parts[0].batch.ndim)[0], layout)


class Stack(Join, name="stack"):
    """Joins samples of one shape along a new axis.

    Args:
        axis: Where the new axis lies in the output.
        axis_name: Its letter. Without it the output has no layout.
    """

    _: KW_ONLY
    axis: int = 0
    axis_name: str | None = None

    def check(self) -> None:
        super().check()
        require_letter(self.axis_name)

    def run(self, context: Context) -> Batch:
        parts, layout = self.parts(context)
        rank = parts[0].batch.ndim + 1
        [axis] = distinct_axes([self.axis], rank)
        layout = with_axis(layout, rank, axis, self.axis_name)
        if rank == 1 and not context.on_gpu:  # Stacking random numbers into an argument is common.
            return Batch.from_dense(np.column_stack([part.batch.data[part.rows] for part in parts]), layout)
        parts = [
            replace(part, batch=Batch(part.batch.data, _expanded(part.batch.shapes, axis))) for part in parts
        ]
        return _joined(context, parts, axis, layout)


def _expanded(shapes: Ints, axis: int) -> Ints:
    return np.insert(shapes, axis, 1, axis=1)


def _joined(context: Context, parts: Sequence[Selection], axis: int, layout: str) -> Batch:
    if not context.on_gpu:
        arrays = [
            array for part in parts if (array := small_array(part)) is not None and len(array) == len(part)
        ]
        if len(arrays) == len(parts):
            with contextlib.suppress(ValueError):  # The general path below explains shapes that do not join.
                return Batch.from_dense(np.concatenate(arrays, axis=axis + 1), layout)
    shapes = parts[0].shapes.copy()
    others = np.arange(shapes.shape[1]) != axis
    for part in parts[1:]:
        if (wrong := ((part.shapes != shapes) & others).any(axis=1)).any():
            first, second = (tuple(each.shapes[wrong][0].tolist()) for each in (parts[0], part))
            raise OperatorError(
                f"Samples of the shapes {first} and {second} cannot be joined along axis {axis}."
            )
        shapes[:, axis] += part.shapes[:, axis]
    target = Batch(context.kernel(allocate)(int(offsets_of(shapes)[-1]), parts[0].dtype), shapes, layout)
    corners = np.zeros_like(shapes)
    for part in parts:
        paste(context, part, np.zeros_like(shapes), part.shapes, target, corners)
        corners[:, axis] += part.shapes[:, axis]
    return target
