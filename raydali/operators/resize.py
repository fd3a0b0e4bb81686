"""`fn.resize` and `fn.random_resized_crop`."""

from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.plan import ImagePlan, Resampling
from raydali.graph.enums import DALIDataType, DALIInterpType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, Floats, FloatsArgument, Op
from raydali.operators.class_ids import Content, content_of, default_filter
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame, refuse_frame_arguments
from raydali.operators.images import MAX_EXTENT, constant_rows, extend, pairs, per_axis, plan_of
from raydali.operators.planes import height_axis
from raydali.operators.random_window import RandomWindow
from raydali.operators.resampling import RADII, Geometry, Goal, Mode, choose_filters, resample_axes
from raydali.operators.values import Value
from raydali.operators.volumes import is_volume, no_depth, spatial_axes

_EXTENTS = ("resize_z", "resize_y", "resize_x")


class Resampler(Op):
    """An operator that resamples images.

    Args:
        images: Images with layout HWC, CHW or HW, or sequences of them.
        interp_type: The filter: nearest, linear, cubic, Lanczos or Gaussian. By default linear, and nearest
            for a mask of class ids. For a centre on the edge between two pixels, nearest has one rule on all
            axes and both devices, and DALI may take the other pixel.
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
        resampling = self.resampling(context, origin, step, plan.dtype)
        return extend(context, plan, lambda plan: plan.resized(resampling, sizes))

    def resampling(
        self, context: Context, origin: HostArray, step: HostArray, dtype: np.dtype[Any]
    ) -> Resampling:
        """Chooses the filter for each axis, for an input of this type."""
        kinds, radius = np.empty(step.shape, np.int64), np.empty(step.shape)
        shrinking, growing = (self._filter(context, name, dtype) for name in ("min_filter", "mag_filter"))
        choose_filters(step, shrinking, growing, self.antialias, kinds, radius)
        return Resampling(origin, step, kinds, radius, dtype if self.dtype is None else self.dtype.numpy)

    @cached_property
    def _content(self) -> Content:
        return content_of(self.images)

    def _filter(self, context: Context, name: str, dtype: np.dtype[Any]) -> Ints:
        """One filter for each sample, or one for all."""
        name = name if self.given(name) else "interp_type"
        if not self.given(name):
            return np.array([default_filter(self._content, dtype)], np.int64)
        if (constant := self.constant(name)) is not None:
            return np.array(constant, np.int64)
        kinds = np.array(context.scalars(name, np.int64))
        if kinds.min() < 0 or kinds.max() >= len(RADII):
            raise OperatorError(f"`{name}` must be one of types.INTERP_*, but got {set(kinds.tolist())}.")
        return kinds


class RegionResampler(Resampler):
    """An operator that resizes a region of each sample.

    Args:
        mode: By default, an extent that is not given follows the mean scale of the others, and "stretch"
            leaves it as it is. "not_larger" and "not_smaller" keep the aspect ratio, and fit the region
            inside the size or around it.
        max_size: A limit on the output's extents.
        subpixel_scale: Keeps the exact scale when the size is rounded, by adjusting the source region.
        roi_start: The first corner of the source region, in the order of the size: (y, x) for an image.
        roi_end: Its opposite corner.
        roi_relative: Whether those corners are fractions of the sample, rather than pixels.
    """

    _: KW_ONLY
    mode: Mode | None = None
    max_size: Floats | None = None
    subpixel_scale: bool = True
    roi_start: FloatsArgument | None = None
    roi_end: FloatsArgument | None = None
    roi_relative: bool = False

    def check(self) -> None:
        super().check()
        if len(self.given("roi_start", "roi_end")) == 1:
            raise ArgumentError("`roi_start` and `roi_end` must be given together.")
        for name in ("roi_start", "roi_end"):
            self.require_within(name, -MAX_EXTENT, MAX_EXTENT)
        self.require_within("max_size", 1)

    def region(self, context: Context, source: Ints) -> tuple[HostArray, HostArray]:
        """The source region's corners, in samples of these extents."""
        axes = source.shape[1]
        start, end = per_axis(context, axes, "roi_start"), source.astype(np.float32)
        if self.roi_start is not None:
            unit = end if self.roi_relative else np.float32(1)
            start, end = start * unit, per_axis(context, axes, "roi_end") * unit
            if not ((np.abs(start) <= MAX_EXTENT) & (np.abs(end) <= MAX_EXTENT)).all():
                raise OperatorError(f"`roi_start` and `roi_end` must be within {MAX_EXTENT:,} pixels of 0.")
        return start, end


class ResizeTo(RegionResampler):
    """An operator that resizes images or volumes to a size.

    Args:
        images: Images with layout HWC, CHW or HW, volumes with layout DHWC, CDHW or DHW, or sequences of
            either, with at least one frame. Four unnamed axes count as FHWC. Volumes do not fuse.
        size: Height and width, after the depth for volumes, or one number for all. An extent of 0 follows
            the aspect ratio.
        resize_x: The width.
        resize_y: The height.
        resize_z: The depth of volumes. A depth for images is an error, where DALI ignores it.
        resize_shorter: The length of the shortest side.
        resize_longer: The length of the longest side.
    """

    _: KW_ONLY
    size: FloatsArgument | None = None
    resize_x: FloatArgument | None = None
    resize_y: FloatArgument | None = None
    resize_z: FloatArgument | None = None
    resize_shorter: FloatArgument | None = None
    resize_longer: FloatArgument | None = None

    def check(self) -> None:
        sides = ("resize_shorter", "resize_longer")
        if not self.given("size", *_EXTENTS, *sides):
            raise ArgumentError("pass `size`, `resize_x`, `resize_y`, `resize_shorter` or `resize_longer`.")
        self.leave_out(0, *_EXTENTS, *sides)
        self.leave_out("default", "mode")
        for name in reversed(_EXTENTS):
            self.require_at_most_one("size", name, *sides)
        self.require_at_most_one("mode", *sides)
        for name in ("size", "max_size", "roi_start", "roi_end"):
            self.require_length(name, 1, 2, 3)
        for name in ("size", *_EXTENTS, *sides):
            self.require_within(name, -MAX_EXTENT, MAX_EXTENT)
        super().check()

    def resized(self, context: Context) -> ImagePlan:
        plan = plan_of(context, self.images)
        return self.resample(context, plan, *self.geometry(context, plan.sizes))

    def resized_volumes(self, context: Context) -> Batch:
        refuse_frame_arguments(context)
        volumes = context.input(self.images)
        axes = spatial_axes(volumes.layout)
        if not volumes.shapes.all():
            raise OperatorError("It cannot resize a volume with no voxels.")
        origin, step, sizes = self.geometry(context, volumes.shapes.take(axes, axis=1))
        how = self.resampling(context, origin, step, volumes.dtype)
        return resample_axes(volumes, [axes[:1], axes[1:]], how, sizes)

    def geometry(self, context: Context, source: Ints) -> Geometry:
        """For samples of these heights and widths, or depths, heights and widths."""
        axes = source.shape[1]
        if axes == 2 and self.resize_z is not None:
            raise no_depth("resize_z", context.peek(self.images).layout)
        extents, mode = self._requested(context, axes)
        limits, middles = per_axis(context, axes, "max_size"), constant_rows(len(source), axes, 0.5)
        return Goal(extents, limits, middles, mode, self.subpixel_scale).geometry(
            *self.region(context, source)
        )

    def _requested(self, context: Context, axes: int) -> tuple[HostArray, Mode]:
        if self.resize_shorter is not None:
            return per_axis(context, axes, "resize_shorter"), "not_smaller"
        if self.resize_longer is not None:
            return per_axis(context, axes, "resize_longer"), "not_larger"
        names = _EXTENTS[-axes:] if self.size is None else ("size",)
        return per_axis(context, axes, *names), self.mode or "default"


class Resize(ResizeTo, name="resize"):
    """Resizes images or volumes. Give the size in exactly one way; a negative extent also mirrors its axis.

    Args:
        save_attrs: Adds a second output: the input's height and width, after the depth for volumes, as int32.
    """

    _: KW_ONLY
    save_attrs: bool = False

    @property
    def output_count(self) -> int:
        return 1 + self.save_attrs

    def run(self, context: Context) -> Value | tuple[Value, Batch]:
        has_depth = is_volume(context, self.images)
        resized = self.resized_volumes(context) if has_depth else self._run_on_images(context)
        if not self.save_attrs:
            return resized
        source = context.peek(self.images)
        height = spatial_axes(source.layout)[1] if has_depth else height_axis(source)
        return resized, Batch.from_dense(source.shapes[:, height - has_depth : height + 2].astype(np.int32))

    @frame_by_frame
    def _run_on_images(self, context: Context) -> ImagePlan:
        return self.resized(context)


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
