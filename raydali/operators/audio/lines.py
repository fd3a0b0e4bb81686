"""What the operators share that replace one axis of each sample."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from raydali.batch import Array, Batch, Ints, offsets_of
from raydali.cpu.arrange import allocate
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.conversion import cast
from raydali.operators.sizes import require_countable
from raydali.operators.values import realise

T = TypeVar("T")
FLOAT = np.dtype(np.float32)


def floats_of(context: Context, node: DataNode) -> Batch:
    """The node's values as float32, on the running operator's device."""
    if context.peek(node).dtype == FLOAT:
        return context.input(node)
    return realise(cast(context, node, FLOAT))


def allocated(context: Context, shapes: Ints, layout: str) -> Batch:
    require_countable(shapes)
    return Batch(context.kernel(allocate)(int(offsets_of(shapes)[-1]), FLOAT), shapes, layout)


def along_axis(
    context: Context,
    batch: Batch,
    axis: int,
    plan_for: Callable[[int], tuple[int, T]],
    apply: Callable[[Array, Array, Ints, T], None],
) -> Batch:
    """Calls `apply(data, out, jobs, plan)` for the samples of each extent that the axis has.

    `plan_for(extent)` gives the new extent and the plan. A job is a sample's starts in `data` and in `out`,
    and its shape with the axes before this one joined, and those after it too.
    """
    extents, which = np.unique(batch.shapes[:, axis], return_inverse=True)
    plans, shapes = [plan_for(extent) for extent in extents.tolist()], batch.shapes.copy()
    shapes[:, axis] = np.array([extent for extent, _ in plans])[which]
    out = allocated(context, shapes, batch.layout)
    outer, inner = shapes[:, :axis].prod(axis=1), shapes[:, axis + 1 :].prod(axis=1)
    jobs = np.column_stack([batch.offsets[:-1], out.offsets[:-1], outer, batch.shapes[:, axis], inner])
    for number, (_, plan) in enumerate(plans):
        apply(batch.data, out.data, jobs[which == number], plan)
    return out
