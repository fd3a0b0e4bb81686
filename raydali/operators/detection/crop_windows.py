"""Operators that draw a crop window, for `fn.slice` or a decoder to take."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import IntsArgument, RandomOp
from raydali.operators.context import Context
from raydali.operators.images import MAX_EXTENT
from raydali.operators.random_window import RandomWindow


class RandomCropGenerator(RandomWindow, name="random_crop_generator"):
    """Draws the window of `fn.random_resized_crop`, and gives its corner (y, x) and its extents as int32.

    Args:
        shapes: Each image's height and width, which its channels may follow.
    """

    shapes: DataNode

    @property
    def output_count(self) -> int:
        return 2

    def run(self, context: Context) -> tuple[Batch, Batch]:
        shapes = context.per_sample("shapes", np.float64)
        if shapes.shape[1] not in (2, 3) or not ((shapes[:, :2] >= 1) & (shapes[:, :2] <= MAX_EXTENT)).all():
            raise OperatorError(
                f"It takes an image's shape, (height, width) or (height, width, channels), with extents from "
                f"1 to {MAX_EXTENT:,}. `images.shape()` and fn.peek_image_shape give it."
            )
        windows = self.windows(context, shapes[:, :2].astype(np.int64)).astype(np.int32)
        return Batch.from_dense(windows[:, :2]), Batch.from_dense(windows[:, 2:])


class RoiRandomCrop(RandomOp, name="roi_random_crop"):
    """Draws the corner, as int64, of a window that holds as much of a region of interest as it can.

    Args:
        data: Samples that the window must lie in. Only their shapes are read.
        crop_shape: The window's extent on every axis.
        roi_start: The region's first corner.
        roi_end: Its one-past-last corner.
        roi_shape: Its extents, in place of `roi_end`.
        in_shape: The shape that the window must lie in, in place of `data`. By default any.
    """

    data: DataNode | None = None
    _: KW_ONLY
    crop_shape: IntsArgument
    roi_start: IntsArgument
    roi_end: IntsArgument | None = None
    roi_shape: IntsArgument | None = None
    in_shape: IntsArgument | None = None

    def check(self) -> None:
        if len(self.given("roi_end", "roi_shape")) != 1:
            raise ArgumentError("pass either `roi_end` or `roi_shape`.")
        self.require_at_most_one("data", "in_shape")

    def run(self, context: Context) -> Batch:
        crop = context.per_sample("crop_shape", np.int64)
        start = self._vector(context, "roi_start", crop)
        end = self._vector(context, self.given("roi_end", "roi_shape")[0], crop)
        end = end if self.roi_shape is None else start + end
        if (crop < 0).any() or (end < start).any():
            raise OperatorError("Neither the window's extents nor the region's may be negative.")
        lowest, highest = np.minimum(start, end - crop), np.maximum(start, end - crop)
        for name in self.given("data", "in_shape"):
            shapes = self._vector(context, name, crop)
            if (wrong := ((crop > shapes) | (start < 0) | (end > shapes)).any(axis=1)).any():
                shape, window, first, last = (
                    tuple(it[wrong][0].tolist()) for it in (shapes, crop, start, end)
                )
                raise OperatorError(
                    f"The window, of shape {window}, and the region, from {first} to {last}, must each fit "
                    f"the sample's shape, {shape}. fn.pad extends a sample that is too small."
                )
            lowest, highest = np.maximum(lowest, 0), np.minimum(highest, shapes - crop)
        shares = context.draws(self.seed).uniform(crop.shape[1])
        return Batch.from_dense(lowest + (shares * (highest - lowest + 1)).astype(np.int64))

    def _vector(self, context: Context, name: str, crop: Ints) -> Ints:
        is_data = name == "data"
        table = context.peek(getattr(self, name)).shapes if is_data else context.per_sample(name, np.int64)
        if table.shape != crop.shape:
            raise OperatorError(f"`crop_shape` has {crop.shape[1]} axes, but `{name}` has {table.shape[1]}.")
        return table
