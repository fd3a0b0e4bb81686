"""`fn.bb_flip` and `fn.box_encoder`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.detection.boxes import encode_boxes, flip_boxes
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import IntArgument, Op
from raydali.operators.context import Context


def count_boxes(boxes: Batch, coordinates: int) -> Ints:
    """How many boxes each sample holds, once it is known that they are boxes."""
    if boxes.dtype != np.float32:
        raise OperatorError(f"Boxes must be float32, but are {boxes.dtype}. Convert them with fn.cast.")
    sizes = np.diff(boxes.offsets)
    wrong = sizes % coordinates != 0
    if boxes.ndim > 1:
        wrong |= (boxes.shapes[:, -1] != coordinates) & (sizes > 0)
    if wrong.any():
        shape = tuple(boxes.shapes[wrong][0].tolist())
        raise OperatorError(f"Boxes must have the shape (n, {coordinates}), but a sample has {shape}.")
    return sizes // coordinates


def require_label_counts(labels: Ints, boxes: Ints) -> None:
    if (wrong := labels != boxes).any():
        raise OperatorError(f"A sample has {boxes[wrong][0]} box(es) but {labels[wrong][0]} label(s).")


class BbFlip(Op, name="bb_flip"):
    """Mirrors boxes, to follow an image that `fn.flip` mirrors.

    Args:
        boxes: float32 rows of four coordinates, as fractions of the image.
        horizontal: Mirrors left and right where it is not 0.
        vertical: Mirrors top and bottom where it is not 0.
        ltrb: Whether a box is (left, top, right, bottom), rather than (left, top, width, height).
    """

    boxes: DataNode
    _: KW_ONLY
    horizontal: IntArgument = 1
    vertical: IntArgument = 0
    ltrb: bool = False

    def run(self, context: Context) -> Batch:
        boxes = context.input(self.boxes)
        flips = np.column_stack([context.scalars(name, np.bool_) for name in ("horizontal", "vertical")])
        flips = flips.repeat(count_boxes(boxes, 4), axis=0)
        return boxes.with_data(context.kernel(flip_boxes)(boxes.data, flips, self.ltrb))


class BoxEncoder(Op, name="box_encoder"):
    """Matches boxes to anchors, as SSD does, and returns a box and a label for every anchor.

    An anchor takes the box that it overlaps most, and every box also claims the anchor that overlaps it
    most. Boxes come out as (centre x, centre y, width, height). An anchor without a match gets label 0 and
    its own box.

    Args:
        boxes: float32 rows of (left, top, right, bottom).
        labels: One int32 a box.
        anchors: The anchors' (left, top, right, bottom), one after another.
        criteria: The intersection over union that a match must exceed.
        offset: Returns, in place of each box, its centre's distance from the anchor's in anchor sizes and
            the logarithm of its size over the anchor's. Without a match, that is all zeros.
        means: Four numbers to subtract from those offsets.
        stds: Four numbers to then divide them by.
        scale: A positive factor on boxes and anchors alike, which cancels out of the offsets.
    """

    boxes: DataNode
    labels: DataNode
    _: KW_ONLY
    anchors: Sequence[float]
    criteria: float = 0.5
    offset: bool = False
    means: Sequence[float] = (0.0, 0.0, 0.0, 0.0)
    stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0)
    scale: float = 1.0

    @property
    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        if not self.anchors or len(self.anchors) % 4:
            raise ArgumentError(f"`anchors` needs 4 values an anchor, but has {len(self.anchors)}.")
        self.require_within("criteria", 0, 1)
        self.require_length("means", 4)
        self.require_length("stds", 4)
        if 0 in self.stds or not self.scale > 0:
            raise ArgumentError("`stds` must not hold 0, and `scale` must be positive.")

    def run(self, context: Context) -> tuple[Batch, Batch]:
        boxes, labels = context.input(self.boxes), context.input(self.labels)
        if labels.dtype != np.int32:
            raise OperatorError(f"Labels must be int32, but are {labels.dtype}. Convert them with fn.cast.")
        require_label_counts(np.diff(labels.offsets), count_boxes(boxes, 4))
        moments = np.array([self.means, self.stds], np.float32) if self.offset else None
        encode = context.kernel(encode_boxes)
        encoded, classes = encode(boxes, labels.data, self._anchor_rows, self.criteria, moments)
        shapes = np.full((len(boxes), 2), self._anchor_rows.shape, np.int64)
        return Batch(encoded, shapes), Batch(classes, shapes[:, :1].copy())

    @cached_property
    def _anchor_rows(self) -> HostArray:
        return np.array(self.anchors, np.float32).reshape(-1, 4)
