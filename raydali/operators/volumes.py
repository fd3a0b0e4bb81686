"""Crops, flips and normalises samples that have a depth. Unlike images, they are computed at once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, Ints, saturate, strides_of
from raydali.errors import OperatorError
from raydali.fusion.plan import Finish, ImagePlan
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.tensors.slicing import padded
from raydali.operators.tensors.views import viewed
from raydali.operators.values import realise

_LAYOUTS = ("DHWC", "CDHW", "DHW", "FDHWC", "FCDHW", "CFDHW", "FDHW")


def is_volume(context: Context, node: DataNode) -> bool:
    return "D" in context.peek(node).layout


def spatial_axes(layout: str) -> list[int]:
    """The axes of depth, height and width."""
    if layout not in _LAYOUTS:
        raise OperatorError(
            f"It takes volumes with layout {', '.join(_LAYOUTS)}, but the samples have layout {layout!r}."
        )
    return [layout.index(letter) for letter in "DHW"]


def no_depth(name: str, layout: str) -> OperatorError:
    return OperatorError(
        f"`{name}` is for volumes, but the samples, with layout {layout!r}, have no axis D. "
        'If they are volumes, name their axes: fn.reshape(x, layout="DHWC").'
    )


def on_all_axes(table: NDArray[np.generic], axes: Sequence[int], others: Ints) -> Ints:
    """A copy of `others`, which has a column for every axis, with `table` in the columns of `axes`."""
    whole = others.copy()
    whole[:, axes] = table
    return whole


def cut(
    context: Context, samples: Selection, corners: Ints, extents: Ints, flips: Ints, layout: str
) -> Batch:
    """A box from inside each sample, reversed on the axes where `flips` is 1, and transposed to `layout`."""
    strides, order = strides_of(samples.shapes), [samples.layout.index(letter) for letter in layout]
    starts = samples.starts + ((corners + flips * (extents - 1)) * strides).sum(axis=1)
    strides, extents = (strides * (1 - 2 * flips))[:, order], extents.take(order, axis=1)
    return Batch(viewed(context, samples.batch.data, starts, strides, extents), extents, layout)


def with_channels(samples: Selection) -> Selection:
    """With a last axis of one channel, where they have none."""
    if "C" in samples.layout:
        return samples
    batch = samples.batch
    shapes = np.column_stack([batch.shapes, np.ones(len(batch), np.int64)])
    return replace(samples, batch=Batch(batch.data, shapes, batch.layout + "C"))


def normalised(batch: Batch, finish: Finish) -> Batch:
    """Scaled and converted, but not padded. Each volume, or each of its channels, is one tall image."""
    if not batch.data.size:
        return batch.with_data(batch.data.astype(finish.dtype))
    axis, shapes = batch.layout.index("C"), batch.shapes
    multiplier, offset = (
        np.broadcast_to(table, (len(batch), table.shape[1])) for table in (finish.multiplier, finish.offset)
    )
    if batch.layout.endswith("C"):
        images = np.column_stack([shapes[:, :-2].prod(axis=1), shapes[:, -2:]])
    else:
        rows = np.arange(len(batch)).repeat(shapes[:, : axis + 1].prod(axis=1))
        heights = shapes[rows, axis + 1 : -1].prod(axis=1)
        images = np.column_stack([heights, shapes[rows, -1], np.ones_like(rows)])
        channels = np.arange(len(rows)) % offset.shape[1]  # With several factors, all have so many channels.
        multiplier, offset = multiplier[rows, channels, None], offset[rows, channels, None]
    plan = ImagePlan.of(Batch(batch.data, images), batch.on_gpu)
    finish = Finish(multiplier.copy(), offset.copy(), finish.dtype)
    return batch.with_data(realise(replace(plan, finish=finish)).data)


def surrounded(context: Context, batch: Batch, margins: Ints, extents: Ints, fill: Sequence[float]) -> Batch:
    """Samples of these extents, which hold `batch` after the `margins`, and elsewhere each channel's fill."""
    if np.array_equal(extents, batch.shapes):
        return batch
    values = saturate(np.array(fill), batch.dtype)
    after_channels = batch.ndim - 1 - batch.layout.find("C")
    values = values.reshape(()) if len(fill) == 1 else values.reshape(-1, *[1] * after_channels)
    fills = Selection.repeating(values, len(batch), False)
    return padded(context, Selection.of(batch), -margins, extents, fills)
