"""How image operators get a plan to add to."""

from collections.abc import Callable

import numpy as np

from raydali.batch import Batch, strides_of
from raydali.cpu.copy import gather
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.values import realise
from raydali.plan import ImagePlan


def plan_of(context: Context, node: DataNode) -> ImagePlan:
    """The node's pending plan where it is on the running operator's device, or else a new one."""
    value = context.peek(node)
    if isinstance(value, ImagePlan) and value.on_gpu == context.on_gpu:
        return value
    return _plan_over(context, context.input(node))


def extend(context: Context, plan: ImagePlan, step: Callable[[ImagePlan], ImagePlan | None]) -> ImagePlan:
    """Adds a step to the plan, or where it cannot be fused, to a new plan over the rendered images."""
    extended = step(plan)
    if extended is None:
        extended = step(_plan_over(context, realise(plan)))
    assert extended is not None, "A new plan takes any step."
    return extended


def _plan_over(context: Context, images: Batch) -> ImagePlan:
    layout = images.layout or {2: "HW", 3: ""}.get(images.ndim)
    if layout is None or layout not in ("HWC", "CHW", "HW", ""):
        found = f"layout {images.layout!r}" if images.layout else f"{images.ndim} axes"
        raise OperatorError(f"It takes images with layout HWC, CHW or HW, but the samples have {found}.")
    if layout == "HW":
        images = Batch(images.data, np.column_stack([images.shapes, np.ones(len(images), np.int64)]))
    elif layout == "CHW":
        shapes, strides = images.shapes[:, [1, 2, 0]], strides_of(images.shapes)[:, [1, 2, 0]]
        images = Batch(context.kernel(gather)(images.data, images.offsets[:-1], strides, shapes), shapes)
    return ImagePlan.of(images, context.on_gpu, layout)
