"""`fn.paste` and `fn.resize_crop_mirror`, which fuse with decoding as a crop does."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.errors import OperatorError
from raydali.fusion.plan import Finish, ImagePlan
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, IntArgument, Op
from raydali.operators.context import Context
from raydali.operators.crop import CropWindow
from raydali.operators.frames import frame_by_frame
from raydali.operators.images import MAX_EXTENT, extend, plan_of
from raydali.operators.resize import ResizeTo
from raydali.operators.selection import Selection
from raydali.operators.values import Value
from raydali.operators.volumes import cut, is_volume, on_all_axes, spatial_axes


class Paste(Op, name="paste"):
    """Places each image on a larger canvas of one colour.

    Args:
        images: Images with layout HWC, CHW or HW, or sequences of them.
        ratio: The canvas's height and width, as a multiple of the image's. At least 1.
        fill_value: The canvas's colour: one value a channel, or one for all.
        paste_x: Where the image lies, from 0 at the left edge to 1 at the right.
        paste_y: Where it lies, from 0 at the top to 1 at the bottom.
        min_canvas_size: The least height and width of the canvas.
        n_channels: How many channels the images must have. By default any number.
    """

    images: DataNode
    _: KW_ONLY
    ratio: FloatArgument
    fill_value: int | Sequence[int]
    paste_x: FloatArgument = 0.5
    paste_y: FloatArgument = 0.5
    min_canvas_size: FloatArgument = 0.0
    n_channels: int | None = None

    def check(self) -> None:
        self.require_within("ratio", 1)
        self.require_within("min_canvas_size", 0)
        for name in ("paste_x", "paste_y"):
            self.require_within(name, 0, 1)

    @frame_by_frame
    def run(self, context: Context) -> ImagePlan:
        plan, fill = plan_of(context, self.images), self.constant("fill_value") or ()
        for name, count in (
            ("n_channels", self.n_channels),
            ("fill_value", None if len(fill) == 1 else len(fill)),
        ):
            if count is not None and (other := plan.channels[plan.channels != count]).size:
                raise OperatorError(f"`{name}` is for {count} channel(s), but an image has {other[0]}.")
        ratio, least = context.scalars("ratio")[:, None], context.scalars("min_canvas_size")[:, None]
        position = np.column_stack([context.scalars("paste_y"), context.scalars("paste_x")])
        if not ((ratio >= 1) & np.isfinite(ratio + least) & (position >= 0) & (position <= 1)).all():
            raise OperatorError("`ratio` must be at least 1, and `paste_x` and `paste_y` must lie in [0, 1].")
        canvas = np.maximum(ratio * plan.sizes.astype(np.float32), least)
        if canvas.max() > MAX_EXTENT:
            raise OperatorError(f"A canvas's size must be up to {MAX_EXTENT:,}, but is {canvas.max():g}.")
        canvas = canvas.astype(np.int64)
        corners = (position * (canvas - plan.sizes).astype(np.float32)).astype(np.int64)
        finish = Finish.conversion(plan.dtype, tuple(map(float, fill)))
        plan = extend(context, plan, lambda plan: plan.cropped(np.hstack([-corners, canvas])))
        return extend(context, plan, lambda plan: plan.finished(finish, plan.layout))


class ResizeCropMirror(CropWindow, ResizeTo, name="resize_crop_mirror"):
    """Resizes, crops and flips. Of an image, only the pixels that are kept are computed.

    Args:
        mirror: A sum of 1 to reverse the columns, 2 the rows, and 4 the depth. Unlike on DALI's CPU, each
            frame of a sequence is mirrored as an image would be.
    """

    _: KW_ONLY
    mirror: IntArgument = 0

    def check(self) -> None:
        super().check()
        self.require_within("mirror", 0, 7)

    def run(self, context: Context) -> Value:
        if not is_volume(context, self.images):
            return self._run_on_images(context)
        volumes = self.resized_volumes(context)
        axes = spatial_axes(volumes.layout)
        corners, extents = self.boxes(context, volumes.shapes, axes)
        chosen = context.scalars("mirror", np.int64)[:, None] & (4, 2, 1)
        flips = on_all_axes(chosen != 0, axes, np.zeros_like(corners))
        return cut(context, Selection.of(volumes), corners, extents, flips, volumes.layout)

    @frame_by_frame
    def _run_on_images(self, context: Context) -> ImagePlan:
        flips = context.scalars("mirror", np.int64)[:, None] & (2, 1)
        return self.cropped(context, self.resized(context)).flipped(flips != 0)
