"""`fn.median_blur`, `fn.dilate` and `fn.erode`. They are exact for every type."""

from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from raydali.batch import Batch, Ints
from raydali.cpu.borders import Border
from raydali.cpu.filters.rank import MOST_MEDIAN_EXTENT, Rank, rank_filter
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import IntsArgument, Op
from raydali.operators.borders import border_named
from raydali.operators.context import Context
from raydali.operators.frames import with_frame_arguments
from raydali.operators.images import axis_values
from raydali.operators.planes import height_axis, planes_of

_MOST_EXTENT = 10_000


class MedianBlur(Op, name="median_blur"):
    """Gives each channel of each pixel the median of a window around it. Past an edge, the edge repeats.

    Args:
        images: Images or sequences, with layout HWC, CHW, HW, FHWC, FCHW, CFHW or FHW.
        window_size: Odd extents of up to 255: one for both axes, or (width, height).
    """

    images: DataNode
    _: KW_ONLY
    window_size: IntsArgument = 3

    def check(self) -> None:
        self.require_length("window_size", 1, 2)
        self.require_within("window_size", 1, MOST_MEDIAN_EXTENT)

    @with_frame_arguments
    def run(self, context: Context) -> Batch:
        sizes = _height_first(context, "window_size")
        if (wrong := (sizes < 1) | (sizes > MOST_MEDIAN_EXTENT) | (sizes % 2 == 0)).any():
            raise OperatorError(
                f"`window_size` must be odd and from 1 to {MOST_MEDIAN_EXTENT}, but is {sizes[wrong][0]}."
            )
        return _ranked(context, context.input(self.images), sizes, sizes // 2, Rank.MEDIAN, "edge")


class _Morphology(Op):
    """An operator that takes an extreme of a rectangle around each pixel.

    Args:
        images: Images or sequences, with layout HWC, CHW, HW, FHWC, FCHW, CFHW or FHW.
        mask_size: The rectangle's extents: one for both axes, or (width, height). They may be up to
            10,000, also after `iterations`.
        anchor: The (x, y) in the rectangle that lies over the output's pixel. -1 is the middle.
        iterations: Grows the rectangle to what so many passes would reach.
        border_mode: What lies outside: `"constant"`, which never wins, `"replicate"` (aa|abc), `"reflect"`
            (ba|abc), `"reflect_101"` (cb|abc) or `"wrap"`.
    """

    images: DataNode
    _: KW_ONLY
    mask_size: IntsArgument = 3
    anchor: IntsArgument = -1
    iterations: int = 1
    border_mode: str = "constant"

    rank: ClassVar[Rank]

    def check(self) -> None:
        border_named("border_mode", self.border_mode)
        self.require_length("mask_size", 1, 2)
        self.require_length("anchor", 1, 2)
        self.require_within("mask_size", 1, _MOST_EXTENT)
        self.require_within("iterations", 0, _MOST_EXTENT)

    @with_frame_arguments
    def run(self, context: Context) -> Batch:
        sizes, anchors = _height_first(context, "mask_size"), _height_first(context, "anchor")
        grown = (sizes.clip(0, _MOST_EXTENT + 1) - 1) * self.iterations + 1
        if ((sizes < 1) | (grown > _MOST_EXTENT)).any():
            raise OperatorError(
                f"`mask_size` must be from 1 to {_MOST_EXTENT:,}, also after its `iterations`."
            )
        if ((anchors < -1) | (anchors >= sizes)).any():
            raise OperatorError("`anchor` must be -1 or lie within `mask_size`.")
        anchors = np.where(anchors < 0, sizes // 2, anchors) * self.iterations
        # A repeated edge is in the rectangle already, so it changes the result no more than the constant.
        named = border_named("border_mode", self.border_mode)
        border: Border = "edge" if named == "constant" else named
        images = context.input(self.images)
        # The extreme of a rectangle is that of its columns' extremes.
        for along in np.eye(2, dtype=np.bool_):
            images = _ranked(context, images, np.where(along, grown, 1), anchors * along, self.rank, border)
        return images


class Dilate(_Morphology, name="dilate"):
    """Gives each channel of each pixel the greatest value of a rectangle around it."""

    rank = Rank.GREATEST


class Erode(_Morphology, name="erode"):
    """Gives each channel of each pixel the least value of a rectangle around it."""

    rank = Rank.LEAST


def _height_first(context: Context, name: str) -> Ints:
    return axis_values(context, 2, name, np.int64)[:, ::-1]


def _ranked(context: Context, images: Batch, sizes: Ints, anchors: Ints, rank: Rank, border: Border) -> Batch:
    planes, rows = planes_of(images.shapes, height_axis(images))
    jobs = jobs_of(planes, planes)
    out = context.kernel(allocate)(jobs, images.dtype)
    context.kernel(rank_filter)(images.data, out, jobs, np.hstack([sizes, anchors])[rows], rank, border)
    return images.with_data(out)
