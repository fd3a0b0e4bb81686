"""`fn.filter` and `fn.laplacian`."""

import functools
import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.borders import Outside
from raydali.cpu.filters.linear import correlate
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatsArgument, IntsArgument, Op
from raydali.operators.borders import border_named
from raydali.operators.context import Context
from raydali.operators.conversion import cast
from raydali.operators.frames import with_frame_arguments
from raydali.operators.images import axis_values
from raydali.operators.planes import require_numbers
from raydali.operators.selection import Selection
from raydali.operators.values import Value, move

_FLOAT = np.dtype(np.float32)
_WIDEST = 23  # Beyond it, a window's sum of levels would lose too much in float32.


class _Linear(Op):
    """An operator that sums each element's neighbours by weight.

    Args:
        data: Signals, images or volumes, with any frames first and any channels first or last. In a sample
            without a layout, every axis is filtered.
        dtype: The output's type. By default the input's. Sums are made in float32.
    """

    data: DataNode
    _: KW_ONLY
    dtype: DALIDataType | None = None

    def output_type(self, batch: Batch) -> np.dtype[Any]:
        dtype = batch.dtype if self.dtype is None else self.dtype.numpy
        require_numbers(batch.dtype)
        require_numbers(dtype)
        return dtype


class Filter(_Linear, name="filter"):
    """Slides weights over each channel, and sums the products. The weights are not flipped.

    Args:
        filter: The float32 weights, with an axis for each one that is filtered.
        fill_value: What the constant border holds. By default 0.
        anchor: The index of the weight that lies over the output's element: one for all axes, or one for
            each. -1 is the middle.
        border: What lies outside: `"reflect_101"` (cb|abc), `"reflect_1001"` (ba|abc), `"clamp"` (aa|abc),
            `"wrap"` or `"constant"`.
        mode: `"same"` keeps the size. `"valid"` keeps only the places where all weights lie inside, and so
            has no use for `anchor` and `border`.
    """

    filter: DataNode
    fill_value: DataNode | None = None
    _: KW_ONLY
    anchor: IntsArgument = -1
    border: str = "reflect_101"
    mode: str = "same"

    def check(self) -> None:
        border_named("border", self.border)
        if self.mode.lower() not in ("same", "valid"):
            raise ArgumentError(f"`mode` must be 'same' or 'valid', but is {self.mode!r}.")
        self.require_within("anchor", -1)

    @with_frame_arguments
    def run(self, context: Context) -> Batch:
        batch, weights = context.input(self.data), context.samples(self.filter)
        axes, shapes, extents = _filtered_axes(batch), batch.shapes.copy(), weights.shapes
        if weights.dtype != _FLOAT:
            raise OperatorError(
                f"The filter must be float32, but is {weights.dtype}. Convert it with fn.cast."
            )
        if extents.shape[1] != len(axes) or not extents.all():
            raise OperatorError(
                f"The samples have {len(axes)} axes to filter, so the filter needs as many, none of them "
                f"empty. It has the shape {tuple(extents.min(axis=0).tolist())}. If an axis holds channels, "
                'say so: fn.reshape(x, layout="HWC").'
            )
        if self.mode.lower() == "valid":
            anchors = np.zeros_like(extents)
            shapes[:, axes] -= extents - 1
            if (shapes[:, axes] < 1).any():
                raise OperatorError("With mode='valid' the filter must fit inside each sample.")
        else:
            anchors = axis_values(context, len(axes), "anchor", np.int64)
            if ((anchors < -1) | (anchors >= extents)).any():
                raise OperatorError("`anchor` must be -1 or an index into the filter.")
            anchors = np.where(anchors < 0, extents // 2, anchors)
        border, fills = border_named("border", self.border), context.scalars("fill_value", default=0)
        return _correlated(context, batch, shapes, self.output_type(batch), weights, anchors, border, fills)


class Laplacian(_Linear, name="laplacian"):
    """Sums the second derivatives along all axes, each smoothed along the others with binomial weights.

    Past an edge, a sample is mirrored about its outermost elements. Sizes and factors are one value for all
    axes, or one for each.

    Args:
        window_size: The odd number of elements, from 3 to 23, that the derivative along an axis spans.
        smoothing_size: The odd number, from 1 to 23, over which the other derivatives are smoothed along an
            axis. By default each is smoothed over its own `window_size`.
        scale: The factor on the derivative along an axis. By default 1.
        normalized_kernel: Chooses the factors so that each derivative of x squared is 2, whatever the sizes.
    """

    _: KW_ONLY
    window_size: IntsArgument = 3
    smoothing_size: IntsArgument | None = None
    scale: FloatsArgument | None = None
    normalized_kernel: bool = False

    def check(self) -> None:
        self.require_within("window_size", 3, _WIDEST)
        self.require_within("smoothing_size", 1, _WIDEST)
        if self.normalized_kernel and self.scale is not None:
            raise ArgumentError("`normalized_kernel` and `scale` exclude each other. Pass only one.")

    @with_frame_arguments
    def run(self, context: Context) -> Value:
        batch = context.input(self.data)
        dtype, count = self.output_type(batch), len(_filtered_axes(batch))
        derivatives = _sizes(context, "window_size", count, 3)
        scales = axis_values(context, count, "scale", default=1)
        smoothing = None if self.smoothing_size is None else _sizes(context, "smoothing_size", count, 1)
        total = None
        for axis in range(count):
            sizes = np.where(
                np.arange(count) == axis,
                derivatives,
                derivatives[:, [axis]] if smoothing is None else smoothing,
            )
            scale = 2.0 ** (count + 2 - sizes.sum(axis=1)) if self.normalized_kernel else scales[:, axis]
            term = _derivative(context, batch, axis, sizes, scale).data
            total = term if total is None else total + term
        return cast(context, batch.with_data(total), dtype)


def _sizes(context: Context, name: str, count: int, least: int) -> Ints:
    sizes = axis_values(context, count, name, np.int64)
    if (wrong := (sizes < least) | (sizes > _WIDEST) | (sizes % 2 == 0)).any():
        raise OperatorError(f"`{name}` must be odd and from {least} to {_WIDEST}, but is {sizes[wrong][0]}.")
    return sizes


@functools.cache
def _windows() -> HostArray:
    """The weights that smooth and those that differentiate twice, by their number."""
    windows = np.zeros((2, _WIDEST + 1, _WIDEST), np.float32)
    for size in range(1, _WIDEST + 1, 2):
        windows[0, size, :size] = [math.comb(size - 1, at) for at in range(size)]
        if size > 1:
            windows[1, size, :size] = np.convolve(windows[0, size - 2, : size - 2], [1, -2, 1])
    return windows


def _derivative(context: Context, batch: Batch, axis: int, sizes: Ints, scales: HostArray) -> Batch:
    """Filters one axis at a time, so that the work grows with the sum of the sizes and not their product."""
    count, fills = sizes.shape[1], np.zeros(len(batch), np.float32)
    for along in range(count):
        extents = np.where(np.arange(count) == along, sizes, 1)
        windows = _windows()[int(along == axis), sizes[:, along]]
        if along == count - 1:
            windows *= scales[:, None]
        weights = Selection.of(Batch(windows[np.arange(_WIDEST) < sizes[:, [along]]], extents))
        batch = _correlated(context, batch, batch.shapes, _FLOAT, weights, extents // 2, "reflect_101", fills)
    return batch


def _filtered_axes(batch: Batch) -> range:
    layout = batch.layout or "*" * batch.ndim
    axes = range(len(layout) - len(layout.lstrip("FC")), len(layout.removesuffix("C")))
    if not 1 <= len(axes) <= 3 or any(layout[axis] in "FC" for axis in axes):
        found = f"layout {batch.layout!r}" if batch.layout else f"{batch.ndim} axes and no layout"
        raise OperatorError(
            f"It filters 1 to 3 axes, with frames first and channels first or last. The samples have {found}."
        )
    return axes


def _correlated(
    context: Context,
    batch: Batch,
    shapes: Ints,
    dtype: np.dtype[Any],
    weights: Selection,
    anchors: Ints,
    border: Outside,
    fills: HostArray,
) -> Batch:
    """Samples with these shapes and this type. The arguments have a row a sample."""
    axes = _filtered_axes(batch)
    rows = np.arange(len(batch)).repeat(shapes[:, : axes.start].prod(axis=1))
    channels = shapes[:, axes.stop :].prod(axis=1)

    def in_three(table: Ints, absent: int) -> Ints:
        return np.hstack([np.full((len(table), 3 - len(axes)), absent), table])

    def stacked(volumes: Ints) -> Ints:
        return np.column_stack([volumes[:, 0] * volumes[:, 1], volumes[:, 2], channels])[rows]

    sources, targets = in_three(batch.shapes[:, axes], 1), in_three(shapes[:, axes], 1)
    windows = np.column_stack(
        [weights.starts, sources[:, 0], targets[:, 0], in_three(weights.shapes, 1), in_three(anchors, 0)]
    )
    jobs = jobs_of(stacked(sources), stacked(targets))
    out, taps = context.kernel(allocate)(jobs, dtype), move(weights.batch, context.on_gpu).data
    context.kernel(correlate)(batch.data, out, jobs, windows[rows], taps, border, fills[rows])
    return Batch(out, shapes, batch.layout)
