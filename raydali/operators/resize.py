"""`fn.resize` and `fn.random_resized_crop`."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType, DALIInterpType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, Floats, FloatsArgument, Op
from raydali.operators.context import Context
from raydali.operators.images import extend, plan_of
from raydali.operators.random_window import RandomWindow
from raydali.plan import ImagePlan, Resampling

_RADII = np.array([0.5, 1.0, 2.0, 3.0, 1.0, 1.0])  # By DALIInterpType.
Mode = Literal["default", "stretch", "not_larger", "not_smaller"]


class Resampler(Op):
    """An operator that resamples images.

    Args:
        images: Images with layout HWC, CHW or HW.
        interp_type: The filter. Linear by default.
        min_filter: The filter for an axis that shrinks, in place of `interp_type`.
        mag_filter: The filter for an axis that grows, in place of `interp_type`.
        antialias: Widens the filter on an axis that shrinks, so that every source pixel counts.
        dtype: The output's type. By default the input's.
    """

    images: DataNode
    _: KW_ONLY
    interp_type: DALIInterpType | DataNode = DALIInterpType.INTERP_LINEAR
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
        scale = np.abs(step)
        kinds = np.where(scale > 1, self._filter(context, "min_filter"), self._filter(context, "mag_filter"))
        radius = _RADII[kinds] * np.maximum(scale, 1) if self.antialias else _RADII[kinds]
        dtype = plan.dtype if self.dtype is None else self.dtype.numpy
        resampling = Resampling(origin, step, kinds, radius, dtype)
        return extend(context, plan, lambda plan: plan.resized(resampling, sizes))

    def _filter(self, context: Context, name: str) -> Ints:
        kinds = context.scalars(name if self.given(name) else "interp_type", np.int64)
        if kinds.min() < 0 or kinds.max() >= len(_RADII):
            raise OperatorError(f"A filter must be one of types.INTERP_*, but got {set(kinds.tolist())}.")
        return kinds[:, None]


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
        self.require_within("max_size", 1)

    def run(self, context: Context) -> ImagePlan:
        plan = plan_of(context, self.images)
        return self.resample(context, plan, *self.geometry(context, plan.sizes))

    def geometry(self, context: Context, source: Ints) -> tuple[HostArray, HostArray, Ints]:
        """The origin, the step and the output's size, for images of these heights and widths."""
        start, span = np.zeros(source.shape), source.astype(np.float64)
        if self.roi_start is not None:
            unit = source if self.roi_relative else 1
            start = _pairs(context, "roi_start") * unit
            span = _pairs(context, "roi_end") * unit - start
            span[np.abs(span) < 1e-3] = 1e-3
        requested, mode = self._requested(context)
        wanted = self._fit(np.abs(requested), np.abs(span), mode)
        sizes = np.maximum(wanted + np.float32(0.5), 1).astype(np.int64)
        step = np.where(requested < 0, -span, span) / (wanted if self.subpixel_scale else sizes)
        return start + (span - sizes * step) / 2, step, sizes

    def _requested(self, context: Context) -> tuple[HostArray, Mode]:
        if self.resize_shorter is not None:
            return _pairs(context, "resize_shorter"), "not_smaller"
        if self.resize_longer is not None:
            return _pairs(context, "resize_longer"), "not_larger"
        if self.size is not None:
            return _pairs(context, "size"), self.mode or "default"
        extents = [context.scalars(name, default=0) for name in ("resize_y", "resize_x")]
        return np.column_stack(extents).astype(np.float64), self.mode or "default"

    def _fit(self, requested: HostArray, span: HostArray, mode: Mode) -> HostArray:
        """The output's size before rounding. It is float32, as DALI's is, so that ties round alike."""
        if not np.isfinite(requested).all():
            raise OperatorError("The size must be finite.")
        limit = np.array(self.max_size or np.inf)
        if mode in ("default", "stretch") and requested.all():
            return np.asarray(np.minimum(requested, limit), np.float32)
        is_given, scales = requested > 0, requested / span
        scales[~is_given.any(axis=1)] = 1
        largest = scales.max(axis=1, keepdims=True)
        if mode in ("default", "stretch"):
            wanted = np.minimum(
                np.where(is_given, requested, span * (largest if mode == "default" else 1)), limit
            )
        else:
            smallest = np.where(is_given, scales, largest).min(axis=1, keepdims=True)
            scale = largest if mode == "not_smaller" else smallest
            wanted = span * np.minimum(scale, (limit / span).min(axis=1, keepdims=True))
        return np.asarray(wanted, np.float32)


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
        self.require_within("size", 1)

    def run(self, context: Context) -> ImagePlan:
        plan = plan_of(context, self.images)
        windows, sizes = self.windows(context, plan.sizes), _pairs(context, "size").astype(np.int64)
        return self.resample(context, plan, windows[:, :2].astype(np.float64), windows[:, 2:] / sizes, sizes)


def _pairs(context: Context, name: str) -> HostArray:
    """An argument as (y, x) for each sample, where one number stands for both."""
    rows = context.per_sample(name)
    if rows.shape[1] not in (1, 2):
        raise OperatorError(f"`{name}` needs 1 or 2 values a sample, but has {rows.shape[1]}.")
    pairs = np.empty((len(rows), 2))
    pairs[:] = rows
    return pairs
