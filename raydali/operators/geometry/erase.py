"""`fn.erase`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.geometry.erase import erase
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import FloatsArgument
from raydali.operators.context import Context
from raydali.operators.frames import refuse_frame_arguments
from raydali.operators.tensors.axes import Axes
from raydali.operators.tensors.slicing import fill_in_type


class Erase(Axes, name="erase"):
    """Fills boxes in each sample. A box may overhang, and spans the whole of every axis that is not named.

    Args:
        data: Any batch.
        anchor: The first corner of each box, one box after another. By default the origin.
        shape: The extents of each box. Samples may have different numbers of boxes.
        axes: The axes that a box's coordinates refer to, in their order. By default all but the channels.
        fill_value: What the boxes hold: one value a channel, or one for all. An integer type drops its
            fraction.
        centered_anchor: Makes `anchor` the centre of each box.
        normalized_anchor: Whether `anchor` holds fractions of the sample's extents.
        normalized_shape: Whether `shape` does.
        normalized: Sets both.
    """

    data: DataNode
    _: KW_ONLY
    anchor: FloatsArgument | None = None
    shape: FloatsArgument = ()
    fill_value: FloatsArgument = 0.0
    centered_anchor: bool = False
    normalized_anchor: bool | None = None
    normalized_shape: bool | None = None
    normalized: bool | None = None

    def check(self) -> None:
        super().check()
        self.require_at_most_one("normalized", "normalized_anchor")
        self.require_at_most_one("normalized", "normalized_shape")

    def run(self, context: Context) -> Batch:
        refuse_frame_arguments(context)
        batch = context.input(self.data)
        channel_axis = batch.layout.find("C")
        default = [axis for axis in range(batch.ndim) if axis != channel_axis]
        axes = list(self.chosen_axes(context, batch.ndim, batch.layout, default=default))
        if not axes:
            raise OperatorError("The samples have no axis to erase along.")
        fills = context.per_sample("fill_value")
        if fills.shape[1] != 1 and (
            channel_axis < 0 or (batch.shapes[:, channel_axis] != fills.shape[1]).any()
        ):
            raise OperatorError(
                f"`fill_value` has {fills.shape[1]} values, so the samples need an axis C of that extent."
            )
        fills = fill_in_type(fills, batch.dtype)
        boxes = self._boxes(context, batch.shapes, axes)
        return batch.with_data(context.kernel(erase)(batch, *boxes, fills, max(channel_axis, 0)))

    def _boxes(self, context: Context, shapes: Ints, axes: list[int]) -> tuple[Ints, Ints, Ints]:
        """Each box's sample, and its corners, cut to fit."""
        extents, counts = self._numbers(context, "shape")
        anchors, anchor_counts = (
            (np.zeros_like(extents), counts) if self.anchor is None else self._numbers(context, "anchor")
        )
        if (wrong := (counts != anchor_counts) | (counts % len(axes) != 0)).any():
            raise OperatorError(
                f"`anchor` and `shape` each need {len(axes)} values a box, but a sample has "
                f"{anchor_counts[wrong][0]} and {counts[wrong][0]}."
            )
        rows = np.repeat(np.arange(len(shapes)), counts // len(axes))
        starts, ends = np.zeros((len(rows), shapes.shape[1]), np.int64), shapes[rows]
        whole = ends[:, axes].astype(np.float32)
        anchors, extents = anchors.reshape(whole.shape), extents.reshape(whole.shape)
        if self.normalized or self.normalized_anchor:
            anchors = anchors * whole
        if self.normalized or self.normalized_shape:
            extents = extents * whole
        if self.centered_anchor:
            anchors = anchors - extents / 2
        if np.isnan(anchors + extents).any():
            raise OperatorError("`anchor` and `shape` must be numbers, but one is NaN.")
        starts[:, axes], ends[:, axes] = anchors.clip(0, whole), (anchors + extents).clip(0, whole)
        return rows, starts, np.maximum(starts, ends)

    def _numbers(self, context: Context, name: str) -> tuple[HostArray, Ints]:
        """An argument's values laid end to end, and how many each sample has."""
        batch = context.ragged(name)
        return batch.data.astype(np.float32), np.diff(batch.offsets)
