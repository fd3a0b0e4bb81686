"""Strided views of samples, from which slices, transposes and joins are made."""

import numpy as np

from raydali.batch import Array, Batch, Ints, offsets_of, strides_of
from raydali.cpu.arrange import place
from raydali.cpu.copy import gather
from raydali.fusion.plan import ImagePlan
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.values import Value


def samples_of(context: Context, node: DataNode) -> Selection:
    """The node's samples, in a buffer on the running operator's device."""
    samples = context.samples(node)
    return samples if samples.batch.on_gpu == context.on_gpu else Selection.of(context.input(node))


def viewed(context: Context, data: Array, starts: Ints, strides: Ints, shapes: Ints) -> Array:
    """What `gather` makes of these views."""
    shapes, strides = _with_fewer_axes(shapes, strides)
    return context.kernel(gather)(data, starts, strides, shapes)


def sliced(context: Context, node: DataNode, corners: Ints, extents: Ints, steps: Ints | int = 1) -> Value:
    """A box that lies inside each sample. A plain crop joins a pending image plan."""
    value = context.peek(node)
    if (
        isinstance(value, ImagePlan)
        and value.on_gpu == context.on_gpu
        and np.all(steps == 1)
        and extents.all()
    ):
        letters = value.layout
        if "C" not in letters or (extents[:, letters.index("C")] == value.channels).all():
            axes = [letters.index("H"), letters.index("W")]
            if (cropped := value.cropped(np.hstack([corners[:, axes], extents[:, axes]]))) is not None:
                return cropped
    samples = samples_of(context, node)
    strides = strides_of(samples.shapes)
    starts = samples.starts + (corners * strides).sum(axis=1)
    return Batch(
        viewed(context, samples.batch.data, starts, strides * steps, extents), extents, samples.layout
    )


def paste(
    context: Context, samples: Selection, starts: Ints, extents: Ints, target: Batch, corners: Ints
) -> None:
    """Copies a box of each sample into `target`, which is still being built. `starts` is the box's corner."""
    strides, out_strides = strides_of(samples.shapes), strides_of(target.shapes)
    first = samples.starts + (starts * strides).sum(axis=1)
    out_first = offsets_of(target.shapes)[:-1] + (corners * out_strides).sum(axis=1)
    extents, strides, out_strides = _with_fewer_axes(extents, strides, out_strides)
    context.kernel(place)(samples.batch.data, first, strides, extents, target.data, out_first, out_strides)


def _with_fewer_axes(shapes: Ints, *strides: Ints) -> list[Ints]:
    """The same views, with neighbouring axes joined wherever one stride walks both."""
    shapes, kept = shapes.copy(), list(range(shapes.shape[1]))
    for outer in range(shapes.shape[1] - 1):
        inner = outer + 1
        if all((table[:, outer] == table[:, inner] * shapes[:, inner]).all() for table in strides):
            shapes[:, inner] *= shapes[:, outer]
            kept.remove(outer)
    return [table[:, kept] for table in (shapes, *strides)]
