"""`fn.resize` and `fn.random_resized_crop`."""

from dataclasses import KW_ONLY
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.plan import ImagePlan, Resampling
from raydali.graph.enums import DALIDataType, DALIInterpType
from raydali.graph.node import DataNode
from raydali.jit import brief
from raydali.operators.base import FloatArgument, Floats, FloatsArgument, Op
from raydali.operators.class_ids import Content, content_of, default_filter
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame
from raydali.operators.images import MAX_EXTENT, extend, pairs, plan_of
from raydali.operators.random_window import RandomWindow

_RADII = np.array([0.5, 1.0, 2.0, 3.0, 1.0, 1.0])  # By DALIInterpType.
Mode = Literal["default", "stretch", "not_larger", "not_smaller"]
_MODES = get_args(Mode)
_DEFAULT, _STRETCH, _NOT_LARGER, _NOT_SMALLER = range(len(_MODES))


class Resampler(Op):
    """An operator that resamples images.

    Args:
        images: Images with layout HWC, CHW or HW, or sequences of them.
        interp_type: The filter: nearest, linear, cubic, Lanczos or Gaussian. By default linear, and nearest
            for a mask of class ids.
        min_filter: The filter for an axis that shrinks, in place of `interp_type`.
        mag_filter: The filter for an axis that grows, in place of `interp_type`.
        antialias: Widens the filter on an axis that shrinks, so that every source pixel counts.
        dtype: The output's type. By default the input's.
    """

    images: DataNode
    _: KW_ONLY
    interp_type: DALIInterpType | DataNode | None = None
    min_filter: DALIInterpType | DataNode | None = None
    mag_filter: DALIInterpType | DataNode | None = None
    antialias: bool = True
    dtype: DALIDataType | None = None

    tuning_hints = frozenset({"image_type", "minibatch_size", "temp_buffer_hint"})

    def resample(
        self, context: Context, plan: ImagePlan, origin: HostArray, step: HostArray, sizes: Ints
    ) -> ImagePlan:
        """Adds the resize in which output pixel i is centred at `origin + (i + 0.5) * step`."""
        if not plan.sizes.all():
            raise OperatorError("It cannot resize an image with no pixels.")
        kinds, radius = np.empty(step.shape, np.int64), np.empty(step.shape)
        shrinking, growing = (self._filter(context, name, plan) for name in ("min_filter", "mag_filter"))
        _choose_filters(step, shrinking, growing, self.antialias, kinds, radius)
        dtype = plan.dtype if self.dtype is None else self.dtype.numpy
        resampling = Resampling(origin, step, kinds, radius, dtype)
        return extend(context, plan, lambda plan: plan.resized(resampling, sizes))

    @cached_property
    def _content(self) -> Content:
        return content_of(self.images)

    def _filter(self, context: Context, name: str, plan: ImagePlan) -> Ints:
        """One filter for each sample, or one for all."""
        name = name if self.given(name) else "interp_type"
        if not self.given(name):
            return np.array([default_filter(self._content, plan.dtype)], np.int64)
        if (constant := self.constant(name)) is not None:
            return np.array(constant, np.int64)
        kinds = np.array(context.scalars(name, np.int64))
        if kinds.min() < 0 or kinds.max() >= len(_RADII):
            raise OperatorError(f"`{name}` must be one of types.INTERP_*, but got {set(kinds.tolist())}.")
        return kinds


class Resize(Resampler, name="resize"):
    """Resizes images. Give the size in exactly one way; a negative extent also mirrors its axis.

    Args:
        size: Height and width, or one number for both. An extent of 0 follows the aspect ratio.
        resize_x: The width.
        resize_y: The height.
        resize_shorter: The length of the shorter side.
        resize_longer: The length of the longer side.
        mode: "stretch" leaves an extent that is not given as it is. "not_larger" and "not_smaller" keep the
            aspect ratio, and fit the image inside the size or around it.
        max_size: A limit on the output's height and width.
        subpixel_scale: Keeps the exact scale when the size is rounded, by adjusting the source region.
        roi_start: The corner (y, x) of the source region.
        roi_end: Its opposite corner.
        roi_relative: Whether those corners are fractions of the image, rather than pixels.
    """

    _: KW_ONLY
    size: FloatsArgument | None = None
    resize_x: FloatArgument | None = None
    resize_y: FloatArgument | None = None
    resize_shorter: FloatArgument | None = None
    resize_longer: FloatArgument | None = None
    mode: Mode | None = None
    max_size: Floats | None = None
    subpixel_scale: bool = True
    roi_start: FloatsArgument | None = None
    roi_end: FloatsArgument | None = None
    roi_relative: bool = False

    def check(self) -> None:
        super().check()
        if not self.given("size", "resize_x", "resize_y", "resize_shorter", "resize_longer"):
            raise ArgumentError("pass `size`, `resize_x`, `resize_y`, `resize_shorter` or `resize_longer`.")
        self.require_at_most_one("size", "resize_x", "resize_shorter", "resize_longer")
        self.require_at_most_one("size", "resize_y", "resize_shorter", "resize_longer")
        self.require_at_most_one("mode", "resize_shorter", "resize_longer")
        if len(self.given("roi_start", "roi_end")) == 1:
            raise ArgumentError("`roi_start` and `roi_end` must be given together.")
        for name in ("size", "max_size", "roi_start", "roi_end"):
            self.require_length(name, 1, 2)
        for name in (
            "size",
            "resize_x",
            "resize_y",
            "resize_shorter",
            "resize_longer",
            "roi_start",
            "roi_end",
        ):
            self.require_within(name, -MAX_EXTENT, MAX_EXTENT)
        self.require_within("max_size", 1)

    @frame_by_frame
    def run(self, context: Context) -> ImagePlan:
        return self.resized(context)

    def resized(self, context: Context) -> ImagePlan:
        plan = plan_of(context, self.images)
        return self.resample(context, plan, *self.geometry(context, plan.sizes))

    def geometry(self, context: Context, source: Ints) -> tuple[HostArray, HostArray, Ints]:
        """The origin, the step and the output's size, for images of these heights and widths."""
        start, end = pairs(context, "roi_start"), source.astype(np.float32)
        if self.roi_start is not None:
            unit = end if self.roi_relative else np.float32(1)
            start, end = start * unit, pairs(context, "roi_end") * unit
            if not ((np.abs(start) <= MAX_EXTENT) & (np.abs(end) <= MAX_EXTENT)).all():
                raise OperatorError(f"`roi_start` and `roi_end` must be within {MAX_EXTENT:,} pixels of 0.")
        requested, mode = self._requested(context)
        origin, step, sizes = np.empty(end.shape), np.empty(end.shape), np.empty(end.shape, np.int64)
        limits, rule = pairs(context, "max_size"), _MODES.index(mode)
        row = _fit(start, end, requested, limits, rule, self.subpixel_scale, origin, step, sizes)
        if row >= 0:
            raise OperatorError(
                f"A size must be a number up to {MAX_EXTENT:,}, but {tuple(requested[row].tolist())} "
                f"for an image of {tuple(source[row].tolist())} gives none."
            )
        return origin, step, sizes

    def _requested(self, context: Context) -> tuple[HostArray, Mode]:
        if self.resize_shorter is not None:
            return pairs(context, "resize_shorter"), "not_smaller"
        if self.resize_longer is not None:
            return pairs(context, "resize_longer"), "not_larger"
        names = ("resize_y", "resize_x") if self.size is None else ("size",)
        return pairs(context, *names), self.mode or "default"


class RandomResizedCrop(RandomWindow, Resampler, name="random_resized_crop"):
    """Resizes a random window of each image.

    Args:
        size: The output's height and width, or one number for both.
    """

    _: KW_ONLY
    size: Floats

    def check(self) -> None:
        super().check()
        self.require_length("size", 1, 2)
        self.require_within("size", 1, MAX_EXTENT)

    @frame_by_frame
    def run(self, context: Context) -> ImagePlan:
        plan = plan_of(context, self.images)
        windows, sizes = self.windows(context, plan.sizes), pairs(context, "size").astype(np.int64)
        return self.resample(context, plan, windows[:, :2].astype(np.float64), windows[:, 2:] / sizes, sizes)


# These two are compiled because NumPy would take some forty calls, under the GIL, for each batch.


@brief
def _choose_filters(
    step: HostArray, shrinking: Ints, growing: Ints, antialias: bool, kinds: Ints, radius: HostArray
) -> None:
    for row in range(len(step)):
        for axis in range(2):
            scale = abs(step[row, axis])
            choices = shrinking if scale > 1 else growing
            kinds[row, axis] = choices[row if len(choices) > 1 else 0]
            radius[row, axis] = _RADII[kinds[row, axis]] * (max(scale, 1.0) if antialias else 1.0)


@brief
def _fit(
    start: HostArray,
    end: HostArray,
    requested: HostArray,
    limits: HostArray,
    mode: int,
    subpixel: bool,
    origin: HostArray,
    step: HostArray,
    sizes: Ints,
) -> int:
    """Fills `origin`, `step` and `sizes`, and returns the first row that has no usable size, or else -1.

    The inputs are float32, and lengths and scales are rounded to that too, so that ties fall as DALI's do.
    A request or a limit of 0 is absent.
    """
    spans, scales = np.empty(2, np.float32), np.empty(2, np.float32)
    for row in range(len(sizes)):
        for axis in range(2):
            spans[axis] = max(abs(end[row, axis] - start[row, axis]), 1e-3)
            scales[axis] = abs(requested[row, axis]) / spans[axis]
        smaller, larger = min(scales[0], scales[1]), max(scales[0], scales[1])
        common: float = np.float64(smaller if mode == _NOT_LARGER and smaller else larger)
        if mode == _STRETCH or not common:
            common = 1.0
        keeps_aspect = mode >= _NOT_LARGER
        for axis in range(2):
            if keeps_aspect and limits[row, axis]:
                common = min(common, np.float64(limits[row, axis]) / spans[axis])
        for axis in range(2):
            wanted = abs(requested[row, axis])
            if not wanted or (keeps_aspect and np.isfinite(wanted) and scales[axis] != common):
                wanted = np.float32(spans[axis] * common)
            if 0 < limits[row, axis] < wanted:
                wanted = limits[row, axis]
            if not wanted <= MAX_EXTENT:
                return row
            size = sizes[row, axis] = max(int(np.float64(wanted) + 0.5), 1)
            covered = spans[axis] * (min(size / np.float64(wanted), 10.0) if subpixel else 1.0)
            if (requested[row, axis] < 0) != (end[row, axis] < start[row, axis]):
                covered = -covered
            origin[row, axis] = (np.float64(start[row, axis]) + end[row, axis] - covered) / 2
            step[row, axis] = np.float32(covered / size)
    return -1
