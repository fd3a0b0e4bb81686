"""`fn.crop`, `fn.flip` and `fn.crop_mirror_normalize`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.clips import Clips
from raydali.fusion.plan import Finish, ImagePlan
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.jit import brief
from raydali.operators.base import FloatArgument, Floats, FloatsArgument, IntArgument, Op
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame, is_sequence, refuse_frame_arguments
from raydali.operators.images import MAX_EXTENT, extend, pairs, per_axis, plan_of, plan_over
from raydali.operators.planes import height_axis
from raydali.operators.selection import Selection
from raydali.operators.sizes import require_countable
from raydali.operators.tensors.slicing import cast_down, fill_in_type, trimmed
from raydali.operators.tensors.views import samples_of
from raydali.operators.values import Value, realise
from raydali.operators.volumes import (
    cut,
    is_volume,
    no_depth,
    normalised,
    on_all_axes,
    spatial_axes,
    surrounded,
    with_channels,
)

_EXTENTS = ("crop_d", "crop_h", "crop_w")
_IMAGE_LAYOUTS = ("CHW", "HWC", "")
_DIRECTIONS = ("depthwise", "vertical", "horizontal")
_POSITIONS = ("crop_pos_z", "crop_pos_y", "crop_pos_x")


class CropWindow(Op):
    """An operator that crops a window of a given size.

    Args:
        crop: The window's height and width, after its depth for volumes. By default the whole image.
        crop_d: Its depth, in place of `crop`. In a sequence of images, the depth counts frames. A depth
            for a single image is an error, where DALI ignores it.
        crop_h: Its height, in place of `crop`.
        crop_w: Its width, in place of `crop`.
        crop_pos_x: Where it lies, from 0 at the left edge to 1 at the right.
        crop_pos_y: Where it lies, from 0 at the top to 1 at the bottom.
        crop_pos_z: Where it lies in depth, from 0 to 1.
        rounding: How its corner becomes a whole pixel.
    """

    _: KW_ONLY
    crop: Sequence[float] | DataNode | None = None
    crop_d: FloatArgument | None = None
    crop_h: FloatArgument | None = None
    crop_w: FloatArgument | None = None
    crop_pos_x: FloatArgument = 0.5
    crop_pos_y: FloatArgument = 0.5
    crop_pos_z: FloatArgument = 0.5
    rounding: Literal["round", "truncate"] = "round"

    def check(self) -> None:
        super().check()
        self.leave_out(0, *_EXTENTS)
        for name in _EXTENTS:
            self.require_at_most_one("crop", name)
        self.require_length("crop", 2, 3)
        for name in ("crop", *_EXTENTS):
            self.require_within(name, -math.inf, MAX_EXTENT)
        for name in _POSITIONS:
            self.require_within(name, 0, 1)

    def cropped(self, context: Context, plan: ImagePlan, policy: str = "error") -> ImagePlan:
        """Adds the crop. Under the policy "pad" it may overhang, and the caller must finish the plan."""
        if self.crop_d is not None:
            raise no_depth("crop_d", plan.layout)
        if not self.given("crop", "crop_h", "crop_w"):
            return plan
        rectangles = self._windows(context, plan.sizes, policy)
        return extend(context, plan, lambda plan: plan.cropped(rectangles))

    def boxes(
        self, context: Context, shapes: Ints, axes: list[int], policy: str = "error"
    ) -> tuple[Ints, Ints]:
        """The window's corners and extents on every axis, given the axes of depth, height and width."""
        refuse_frame_arguments(context)
        windows = self._windows(context, shapes[:, axes], policy)
        extents = on_all_axes(windows[:, 3:], axes, shapes)
        require_countable(extents)
        return on_all_axes(windows[:, :3], axes, np.zeros_like(shapes)), extents

    def crops_depth(self, context: Context) -> bool:
        if isinstance(self.crop, DataNode):
            return bool(context.peek(self.crop).shapes[0].prod() == 3)
        return self.crop_d is not None or len(self.crop or ()) == 3

    def _windows(self, context: Context, source: Ints, policy: str) -> Ints:
        """Corners followed by extents, in samples of two extents or three."""
        axes = source.shape[1]
        if self.crop is None:
            sizes = per_axis(context, axes, *_EXTENTS[-axes:])
        elif axes == 3 and not self.crops_depth(context):
            sizes = np.pad(pairs(context, "crop"), ((0, 0), (1, 0)))
        else:
            sizes = per_axis(context, axes, "crop")
        position = per_axis(context, axes, *_POSITIONS[-axes:])
        if not (position.min() >= 0 and position.max() <= 1):
            raise OperatorError("`crop_pos_x`, `crop_pos_y` and `crop_pos_z` must lie in [0, 1].")
        if not sizes.max() <= MAX_EXTENT:
            raise OperatorError(f"A crop's size must be a number up to {MAX_EXTENT:,}, not {sizes.max()}.")
        windows = np.empty((len(source), 2 * axes), np.int64)
        trims, rounds = policy == "trim_to_shape", self.rounding == "round"
        row = _place(np.ascontiguousarray(source), sizes, position, trims, rounds, windows)
        if policy == "error" and row >= 0:
            raise OperatorError(
                f"A crop of {tuple(windows[row, axes:].tolist())} does not fit "
                f"{'an image' if axes == 2 else 'a volume'} of {tuple(source[row].tolist())}. Resize first, "
                "or set `out_of_bounds_policy` on fn.crop or fn.crop_mirror_normalize."
            )
        return windows


class Crop(CropWindow, name="crop"):
    """Crops images or volumes.

    Args:
        images: Images with layout HWC, CHW or HW, volumes with layout DHWC, CDHW or DHW, or sequences of
            either, with at least one frame. Four unnamed axes count as FHWC. Volumes do not fuse.
        out_of_bounds_policy: What becomes of a window larger than its image: an error, a smaller window, or
            padding with `fill_values`.
        fill_values: What padding holds: one value a channel, or one for all.
        dtype: The output's type. By default the input's.
    """

    images: DataNode
    _: KW_ONLY
    out_of_bounds_policy: Literal["error", "pad", "trim_to_shape"] = "error"
    fill_values: Floats = 0.0
    dtype: DALIDataType | None = None

    tuning_hints = frozenset({"image_type"})
    argument_aliases: ClassVar[Mapping[str, str]] = {"output_dtype": "dtype"}

    def run(self, context: Context) -> Value:
        if (found := self._volumes(context)) is None:
            return self._run_on_images(context)
        samples, axes = found
        corners, extents = self.boxes(context, samples.shapes, axes, self.out_of_bounds_policy)
        inside, overlap = trimmed(corners, extents, samples.shapes)
        kept = cut(context, samples, inside, overlap, np.zeros_like(inside), samples.layout)
        kept = realise(cast_down(context, kept, kept.dtype if self.dtype is None else self.dtype.numpy))
        return surrounded(context, kept, inside - corners, extents, self.fill(kept.dtype, _channels_of(kept)))

    @frame_by_frame
    def _run_on_images(self, context: Context) -> ImagePlan:
        plan = plan_of(context, self.images)
        dtype = plan.dtype if self.dtype is None else self.dtype.numpy
        if plan.dtype.kind == "f" and dtype.kind in "iu":  # A plan would round.
            plan = plan_over(context, realise(cast_down(context, plan, dtype)))
        plan = self.cropped(context, plan, self.out_of_bounds_policy)
        if dtype == plan.dtype and (plan.finish is not None or not plan.overhangs):
            return plan
        finish = Finish.conversion(dtype, self.fill(dtype, plan.channels))
        return extend(context, plan, lambda plan: plan.finished(finish, plan.layout))

    def _volumes(self, context: Context) -> tuple[Selection, list[int]] | None:
        """The input and its axes of depth, height and width, unless only images are to be cropped."""
        value = context.peek(self.images)
        if "D" in value.layout:
            return samples_of(context, self.images), spatial_axes(value.layout)
        if not (is_sequence(value) and self.crops_depth(context)):
            return None
        samples, height = samples_of(context, self.images), height_axis(value)
        named = replace(samples, batch=replace(samples.batch, layout=value.layout or "DHWC"))
        return named, [max(value.layout.find("F"), 0), height, height + 1]

    def fill(
        self, dtype: np.dtype[Any], own_channels: Ints, channels: int | None = None
    ) -> tuple[float, ...]:
        values = self.constant("fill_values") or (0.0,)
        if len(values) not in (1, channels):
            _check_channels("`fill_values`", len(values), own_channels)
        if self.out_of_bounds_policy != "pad":
            return (0.0,)
        values = tuple(fill_in_type(np.array(values), dtype).astype(np.float64).tolist())
        if channels is None or len(values) == 1:
            return values
        return (*values, *[0.0] * (channels - len(values)))


class CropMirrorNormalize(Crop, name="crop_mirror_normalize"):
    """Crops, mirrors, and computes `scale * (pixel - mean) / std + shift`. Padding is not normalised.

    Args:
        mirror: Flips the image horizontally where it is not 0.
        mean: One value a channel, or one for all.
        std: One value a channel, or one for all.
        scale: Multiplies the normalised value.
        shift: Is added last.
        dtype: The output's type.
        output_layout: The order of the output's axes; "" keeps the input's. "CHW" and "HWC" also put the
            channels first or last in a volume, or in each frame of a sequence. "CFHW" takes one more pass.
        pad_output: Adds channels, up to a power of two. They hold 0, or under `out_of_bounds_policy="pad"`,
            `fill_values`.
    """

    _: KW_ONLY
    mirror: IntArgument = 0
    mean: FloatsArgument = 0.0
    std: FloatsArgument = 1.0
    scale: float = 1.0
    shift: float = 0.0
    dtype: DALIDataType = DALIDataType.FLOAT
    output_layout: Literal[
        "CHW", "HWC", "FCHW", "FHWC", "CFHW", "CDHW", "DHWC", "FCDHW", "FDHWC", "CFDHW", ""
    ] = "CHW"
    pad_output: bool = False

    @property
    def sees_whole_batch(self) -> bool:
        # The image with the most channels sets the number for all.
        return self.pad_output

    def check(self) -> None:
        super().check()
        mean, std = self.constant("mean"), self.constant("std")
        if 0 in (std or ()):
            raise ArgumentError("`std` must not be 0.")
        if mean and std and len(mean) > 1:
            self.require_length("std", 1, len(mean))

    def run(self, context: Context) -> Value:
        if (found := self._volumes(context)) is not None:
            return self._run_on_volumes(context, *found)
        value = self._run_on_images(context)
        if self.output_layout in _IMAGE_LAYOUTS:
            return value
        if not isinstance(value, Clips) or "D" in self.output_layout:
            raise self._wrong_layout(context.peek(self.images).layout)
        return value.in_layout(self.output_layout)

    @frame_by_frame
    def _run_on_images(self, context: Context) -> ImagePlan:
        plan = self.cropped(context, plan_of(context, self.images), self.out_of_bounds_policy)
        if self.constant("mirror") != (0,):
            flips = np.zeros((len(plan), 2), np.bool_)
            flips[:, 1] = context.scalars("mirror", np.bool_)
            plan = plan.flipped(flips)
        finish = self._finish(context, plan.channels)
        layout = self.output_layout if self.output_layout in ("CHW", "HWC") else plan.layout
        return extend(context, plan, lambda plan: plan.finished(finish, layout))

    def _run_on_volumes(self, context: Context, samples: Selection, axes: list[int]) -> Batch:
        layout = self._volume_layout(samples.layout)
        samples, order = with_channels(samples), layout if "C" in layout else layout + "C"
        corners, extents = self.boxes(context, samples.shapes, axes, self.out_of_bounds_policy)
        inside, overlap = trimmed(corners, extents, samples.shapes)
        flips = on_all_axes(context.scalars("mirror", np.bool_)[:, None], axes[2:], np.zeros_like(inside))
        margins = np.where(flips, corners + extents - inside - overlap, inside - corners)
        kept = cut(context, samples, inside, overlap, flips, order)
        finish = self._finish(context, _channels_of(kept))
        if finish.channels is not None:
            extents[:, samples.layout.index("C")] = finish.channels
        columns = [samples.layout.index(letter) for letter in order]
        margins, extents = margins.take(columns, axis=1), extents.take(columns, axis=1)
        result = surrounded(context, normalised(kept, finish), margins, extents, finish.fill)
        return Batch(result.data, extents.take(range(len(layout)), axis=1), layout)

    def _volume_layout(self, old: str) -> str:
        if self.output_layout in ("CHW", "HWC"):
            frames, places = ("F", old[1:]) if old.startswith("F") else ("", old)
            places = places.replace("C", "")
            return frames + ("C" + places if self.output_layout == "CHW" else places + "C")
        if self.output_layout and set(self.output_layout) != {*old, "C"}:
            raise self._wrong_layout(old)
        return self.output_layout or old

    def _wrong_layout(self, old: str) -> OperatorError:
        return OperatorError(
            f"`output_layout` can only reorder axes, but is {self.output_layout!r} for samples with "
            f"layout {old!r}."
        )

    def _finish(self, context: Context, own_channels: Ints) -> Finish:
        channels = 1 << (int(own_channels.max()) - 1).bit_length() if self.pad_output else None
        multiplier, offset = self._constant_factors or self._factors(
            context.per_sample("mean"), context.per_sample("std")
        )
        _check_channels("`mean` or `std`", offset.shape[1], own_channels)
        return Finish(
            multiplier,
            offset,
            self.dtype.numpy,
            self.fill(self.dtype.numpy, own_channels, channels),
            channels,
        )

    @cached_property
    def _constant_factors(self) -> tuple[HostArray, HostArray] | None:
        mean, std = self.constant("mean"), self.constant("std")
        return (
            self._factors(np.array([mean], np.float32), np.array([std], np.float32)) if mean and std else None
        )

    def _factors(self, mean: HostArray, std: HostArray) -> tuple[HostArray, HostArray]:
        if mean.shape[1] != std.shape[1] and 1 not in (mean.shape[1], std.shape[1]):
            raise OperatorError(f"`mean` has {mean.shape[1]} values, but `std` has {std.shape[1]}.")
        if not std.all():
            raise OperatorError("`std` must not be 0.")
        multiplier = self.scale / std.astype(np.float64)
        offset = (self.shift - mean * multiplier).astype(np.float32)
        return np.full(offset.shape, multiplier, np.float32), offset


class Flip(Op, name="flip"):
    """Flips images or volumes.

    Args:
        images: Images with layout HWC, CHW or HW, volumes with layout DHWC, CDHW or DHW, or sequences of
            either, with at least one frame. Four unnamed axes count as FHWC. Volumes do not fuse.
        horizontal: Reverses the columns where it is not 0.
        vertical: Reverses the rows where it is not 0.
        depthwise: Reverses the depth where it is not 0. An image has a depth of 1. For a sequence of
            images it is an error, where DALI ignores it.
    """

    images: DataNode
    _: KW_ONLY
    horizontal: IntArgument = 1
    vertical: IntArgument = 0
    depthwise: IntArgument = 0

    def run(self, context: Context) -> Value:
        if is_volume(context, self.images):
            refuse_frame_arguments(context)
            samples = samples_of(context, self.images)
            zeros, chosen = np.zeros_like(samples.shapes), per_axis(context, 3, *_DIRECTIONS) != 0
            flips = on_all_axes(chosen, spatial_axes(samples.layout), zeros)
            return cut(context, samples, zeros, samples.shapes, flips, samples.layout)
        if self.constant("depthwise") != (0,) and is_sequence(value := context.peek(self.images)):
            raise no_depth("depthwise", value.layout)
        return self._run_on_images(context)

    @frame_by_frame
    def _run_on_images(self, context: Context) -> ImagePlan:
        return plan_of(context, self.images).flipped(pairs(context, "vertical", "horizontal") != 0)


@brief
def _place(images: Ints, sizes: HostArray, position: HostArray, trims: bool, rounds: bool, out: Ints) -> int:
    """Fills `out` with windows, and returns the first row in which one overhangs, or else -1."""
    overhanging, axes = -1, images.shape[1]
    for row in range(len(out) - 1, -1, -1):
        for axis in range(axes):
            whole = images[row, axis]
            size = int(sizes[row, axis]) if sizes[row, axis] >= 1 else whole
            size = min(size, whole) if trims else size
            corner = np.float64(position[row, axis]) * (whole - size)
            out[row, axis] = int(corner + math.copysign(0.5, corner) if rounds else corner)
            out[row, axes + axis] = size
            if size > whole:
                overhanging = row
    return overhanging


def _channels_of(volumes: Batch) -> Ints:
    axis = volumes.layout.find("C")
    return volumes.shapes[:, axis] if axis >= 0 else np.ones(len(volumes), np.int64)


def _check_channels(name: str, values: int, channels: Ints) -> None:
    if values != 1 and (channels != values).any():
        found = channels[channels != values][0]
        raise OperatorError(f"{name} has {values} values, but an image has {found} channel(s).")
