"""`fn.bbox_paste` and `fn.bbox_rotate`, which move boxes along with their images."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, FloatsArgument, IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.detection.boxes import count_boxes
from raydali.operators.detection.random_crop import kept_labels
from raydali.operators.geometry.warp import rotated_sizes
from raydali.operators.images import MAX_EXTENT, whole_sizes
from raydali.operators.values import move

_GROWTH = {"expand": 1.0, "halfway": 0.5, "fixed": 0.0}


class BboxPaste(Op, name="bbox_paste"):
    """Moves and shrinks boxes, to follow an image that `fn.paste` puts on a larger canvas.

    Args:
        boxes: float32 rows of four coordinates, as fractions of the image. Those on the GPU go by way of the
            host, which waits for the GPU.
        ratio: The canvas's size over the image's.
        paste_x: Where the image lies, from 0 at the left to 1 at the right.
        paste_y: Likewise from the top to the bottom.
        ltrb: Whether a box is (left, top, right, bottom), rather than (left, top, width, height).
    """

    boxes: DataNode
    _: KW_ONLY
    ratio: FloatArgument
    paste_x: FloatArgument = 0.5
    paste_y: FloatArgument = 0.5
    ltrb: bool = False

    def check(self) -> None:
        self.require_within("ratio", 1, MAX_EXTENT)
        self.require_within("paste_x", 0, 1)
        self.require_within("paste_y", 0, 1)

    def run(self, context: Context) -> Batch:
        batch = context.host(self.boxes)
        counts = count_boxes(batch, 4)
        ratios = context.scalars_within("ratio", 1, MAX_EXTENT).astype(np.float64)[:, None]
        places = np.column_stack([context.scalars_within(name, 0, 1) for name in ("paste_x", "paste_y")])
        shifts = np.hstack([places, places * self.ltrb]) * (ratios - 1)
        # In float64, so that a box at the canvas's edge ends at 1 and not just beyond it.
        moved = (batch.data.reshape(-1, 4) + shifts.repeat(counts, axis=0)) / ratios.repeat(counts, axis=0)
        return move(batch.with_data(moved.astype(np.float32).ravel()), context.on_gpu)


class BboxRotate(Op, name="bbox_rotate"):
    """Moves boxes to follow an image that `fn.rotate` turns, and cuts them to its canvas.

    Returns the boxes, and the labels if there are any.

    Args:
        boxes: float32 rows of four coordinates. Those on the GPU go by way of the host, which waits for
            the GPU.
        labels: One label, or one row of them, a box. They are dropped with their boxes.
        angle: The angle in degrees, counter-clockwise.
        input_shape: The image's shape before it is turned.
        shape_layout: Which of those extents are H and W.
        keep_size: As for `fn.rotate`.
        size: As for `fn.rotate`, so a constant is rounded, where DALI truncates it.
        bbox_layout: Whether a box is (left, top, right, bottom) or (left, top, width, height).
        bbox_normalized: Whether coordinates are fractions of the image, rather than pixels.
        mode: `"expand"` holds all of the turned box. `"fixed"` keeps the box's extents, which change places
            beyond 45 degrees. `"halfway"` lies between the two.
        remove_threshold: A box is dropped if a smaller share of its area is on the canvas. Unlike in DALI,
            it may be 1, and a box without an area is kept while it is on the canvas.
    """

    boxes: DataNode
    labels: DataNode | None = None
    _: KW_ONLY
    angle: FloatArgument
    input_shape: IntsArgument
    shape_layout: str = "HW"
    keep_size: bool = False
    size: FloatsArgument | None = None
    bbox_layout: Literal["xyXY", "xyWH"] = "xyXY"
    bbox_normalized: bool = True
    mode: Literal["expand", "fixed", "halfway"] = "expand"
    remove_threshold: float = 0.1

    @property
    def output_count(self) -> int:
        return 1 if self.labels is None else 2

    def check(self) -> None:
        self.leave_out((), "size")
        if self.keep_size and self.size is not None:
            raise ArgumentError("`keep_size` and `size` exclude each other. Pass only one.")
        if not {"H", "W"} <= set(self.shape_layout):
            raise ArgumentError(f"`shape_layout` must name H and W, but is {self.shape_layout!r}.")
        self.require_length("size", 2)
        self.require_within("remove_threshold", 0, 1)

    def run(self, context: Context) -> Batch | tuple[Batch, ...]:
        batch, angles = context.host(self.boxes), context.scalars("angle")
        if not np.isfinite(angles).all():
            raise OperatorError("`angle` must be finite.")
        counts = count_boxes(batch, 4)
        rows = np.arange(len(batch)).repeat(counts)
        before, after = (sizes[rows, ::-1] for sizes in self._sizes(context, angles))
        corners = batch.data.reshape(-1, 2, 2).astype(np.float64) * (
            before[:, None] if self.bbox_normalized else 1
        )
        corners[:, 1] += corners[:, 0] * (self.bbox_layout == "xyWH")
        turned = self._turned(corners - before[:, None] / 2, angles[rows]) + after[:, None] / 2
        cut = turned.clip(0, after[:, None])
        # Axis by axis, so that a box without an area is kept for as long as it is on the canvas.
        with np.errstate(invalid="ignore"):
            shares = np.where(
                (cut == turned).all(axis=1), 1, np.nan_to_num(np.ptp(cut, 1) / np.ptp(turned, 1))
            )
        kept = shares.prod(axis=1) >= self.remove_threshold
        cut[:, 1] -= cut[:, 0] * (self.bbox_layout == "xyWH")
        boxes = (cut / after[:, None] if self.bbox_normalized else cut)[kept].astype(np.float32)
        left = np.bincount(rows[kept], minlength=len(batch))
        moved = move(Batch(boxes.ravel(), np.column_stack([left, np.full_like(left, 4)])), context.on_gpu)
        if self.labels is None:
            return moved
        return moved, move(kept_labels(context.host(self.labels), counts, kept, left), context.on_gpu)

    def _sizes(self, context: Context, angles: HostArray) -> tuple[Ints, Ints]:
        """The height and width of each image, and of its canvas."""
        shapes, axes = context.per_sample("input_shape", np.int64), list(map(self.shape_layout.index, "HW"))
        if shapes.shape[1] <= max(axes):
            raise OperatorError(f"`input_shape` has too few extents for the layout {self.shape_layout!r}.")
        before = after = whole_sizes("input_shape", shapes[:, axes])
        if self.size is not None:
            after = whole_sizes(
                "size", context.per_sample("size") + (0 if isinstance(self.size, DataNode) else 0.5)
            )
        elif not self.keep_size:
            after = rotated_sizes(angles, before)
        return before, after

    def _turned(self, corners: HostArray, angles: HostArray) -> HostArray:
        """The upright boxes that stand for these, once they are turned about (0, 0)."""
        radians = np.radians(angles, dtype=np.float64)[:, None]
        cos, sin = np.cos(radians), np.sin(radians)
        centres, halves = corners.mean(axis=1), (corners[:, 1] - corners[:, 0]) / 2
        centres = cos * centres + sin * centres[:, ::-1] * [1, -1]
        enclosing = abs(cos * halves) + abs(sin * halves[:, ::-1])
        same = np.where(abs(sin) > abs(cos), halves[:, ::-1], halves)
        halves = same + (enclosing - same) * _GROWTH[self.mode]
        return np.stack([centres - halves, centres + halves], axis=1)
