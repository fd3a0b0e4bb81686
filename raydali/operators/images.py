"""How image operators get a plan to add to, and their arguments."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from raydali.batch import Batch, HostArray, Ints, strides_of
from raydali.cpu.copy import gather
from raydali.errors import OperatorError
from raydali.fusion.plan import ImagePlan
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.values import realise

MAX_EXTENT = 1 << 24
"""The largest height, width or coordinate. Up to it float32 counts pixels exactly, and no size overflows."""


def plan_of(context: Context, node: DataNode) -> ImagePlan:
    """The node's pending plan where it is on the running operator's device, or else a new one."""
    value = context.peek(node)
    if isinstance(value, ImagePlan) and value.on_gpu == context.on_gpu:
        return value
    return plan_over(context, context.input(node))


def extend(context: Context, plan: ImagePlan, step: Callable[[ImagePlan], ImagePlan | None]) -> ImagePlan:
    """Adds a step to the plan, or where it cannot be fused, to a new plan over the rendered images."""
    extended = step(plan)
    if extended is None:
        extended = step(plan_over(context, realise(plan)))
    assert extended is not None, "A new plan takes any step."
    return extended


def pairs(context: Context, name: str, x_name: str | None = None) -> HostArray:
    """Arguments as float32 (y, x) for each sample, where an absent one is 0. Read-only.

    Without `x_name`, `name` holds both numbers, or one that stands for both.
    """
    return per_axis(context, 2, name) if x_name is None else per_axis(context, 2, name, x_name)


def per_axis(context: Context, axes: int, *names: str) -> HostArray:
    """Like `pairs`, for any number of axes: one argument for each, or one that holds them all."""
    arguments = [getattr(context.operator, name) for name in names]
    if not any(isinstance(argument, DataNode) for argument in arguments):
        try:
            return constant_rows(context.batch_size, axes, *arguments)
        except ValueError:
            raise _wrong_length(names[0], axes, len(arguments[0])) from None
    if len(names) == 1:
        return np.array(axis_values(context, axes, names[0]), order="C")
    return np.column_stack([context.scalars(name, default=0) for name in names])


def axis_values(
    context: Context, axes: int, name: str, dtype: DTypeLike = np.float32, default: Any = None
) -> HostArray:
    """An argument with one value for each axis, or one for all, as a row a sample. Read-only."""
    rows = context.per_sample(name, dtype, default)
    if rows.shape[1] not in (1, axes):
        raise _wrong_length(name, axes, rows.shape[1])
    return np.broadcast_to(rows, (len(rows), axes))


def whole_sizes(name: str, sizes: HostArray, axes: int = 2) -> Ints:
    """Each sample's extents from the argument `name`, checked and truncated."""
    if sizes.shape[1] != axes or not ((sizes >= 1) & (sizes <= MAX_EXTENT)).all():
        extents = "a height and a width" if axes == 2 else "a depth, a height and a width"
        raise OperatorError(f"`{name}` needs {extents} from 1 to {MAX_EXTENT:,}, and no channels.")
    return sizes.astype(np.int64)


@functools.lru_cache(maxsize=256)
def constant_rows(count: int, axes: int, *arguments: float | tuple[float, ...] | None) -> HostArray:
    """`count` rows of these numbers, as float32. Read-only."""
    return np.full((count, axes), np.ravel([argument or 0 for argument in arguments]), np.float32)


def _wrong_length(name: str, axes: int, length: int) -> OperatorError:
    advice = " Samples are volumes only where their layout has a D." if (axes, length) == (2, 3) else ""
    return OperatorError(f"`{name}` needs 1 or {axes} values a sample, but has {length}.{advice}")


def plan_over(context: Context, images: Batch) -> ImagePlan:
    """A new plan for pixels that are on the running operator's device."""
    layout = images.layout or {2: "HW", 3: "HWC"}.get(images.ndim)
    if layout is None or layout not in ("HWC", "CHW", "HW"):
        found = f"layout {images.layout!r}" if images.layout else f"{images.ndim} axes"
        raise OperatorError(
            f"It takes images with layout HWC, CHW or HW, or sequences of them, but found {found}."
        )
    if layout == "HW":
        images = Batch(images.data, np.column_stack([images.shapes, np.ones(len(images), np.int64)]))
    elif layout == "CHW":
        shapes, strides = images.shapes[:, [1, 2, 0]], strides_of(images.shapes)[:, [1, 2, 0]]
        images = Batch(context.kernel(gather)(images.data, images.offsets[:-1], strides, shapes), shapes)
    return ImagePlan.of(images, context.on_gpu, layout)
