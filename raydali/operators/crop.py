"""`fn.crop`, `fn.flip` and `fn.crop_mirror_normalize`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.clips import Clips
from raydali.fusion.plan import Finish, ImagePlan
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.jit import brief
from raydali.operators.base import FloatArgument, Floats, FloatsArgument, IntArgument, Op
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame
from raydali.operators.images import MAX_EXTENT, extend, pairs, plan_of
from raydali.operators.values import Value


class CropWindow(Op):
    """An operator that crops a window of a given size.

    Args:
        crop: The window's height and width. By default the whole image.
        crop_h: Its height, in place of `crop`.
        crop_w: Its width, in place of `crop`.
        crop_pos_x: Where it lies, from 0 at the left edge to 1 at the right.
        crop_pos_y: Where it lies, from 0 at the top to 1 at the bottom.
        rounding: How its corner becomes a whole pixel.
    """

    _: KW_ONLY
    crop: Sequence[float] | DataNode | None = None
    crop_h: FloatArgument | None = None
    crop_w: FloatArgument | None = None
    crop_pos_x: FloatArgument = 0.5
    crop_pos_y: FloatArgument = 0.5
    rounding: Literal["round", "truncate"] = "round"

    def check(self) -> None:
        super().check()
        self.require_at_most_one("crop", "crop_h")
        self.require_at_most_one("crop", "crop_w")
        self.require_length("crop", 2)
        for name in ("crop", "crop_h", "crop_w"):
            self.require_within(name, 0, MAX_EXTENT)
        for name in ("crop_pos_x", "crop_pos_y"):
            self.require_within(name, 0, 1)

    def cropped(self, context: Context, plan: ImagePlan, policy: str = "error") -> ImagePlan:
        """Adds the crop. Under the policy "pad" it may overhang, and the caller must finish the plan."""
        if not self.given("crop", "crop_h", "crop_w"):
            return plan
        sizes = pairs(context, "crop_h", "crop_w") if self.crop is None else pairs(context, "crop")
        position = pairs(context, "crop_pos_y", "crop_pos_x")
        if not (position.min() >= 0 and position.max() <= 1):
            raise OperatorError("`crop_pos_x` and `crop_pos_y` must lie in [0, 1].")
        if not sizes.max() <= MAX_EXTENT:
            raise OperatorError(f"A crop's size must be a number up to {MAX_EXTENT:,}, not {sizes.max()}.")
        rectangles = np.empty((len(plan), 4), np.int64)
        trims, rounds = policy == "trim_to_shape", self.rounding == "round"
        row = _place(np.ascontiguousarray(plan.sizes), sizes, position, trims, rounds, rectangles)
        if policy == "error" and row >= 0:
            raise OperatorError(
                f"A crop of {tuple(rectangles[row, 2:].tolist())} does not fit an image of "
                f"{tuple(plan.sizes[row].tolist())}. Resize first, or set `out_of_bounds_policy` "
                "on fn.crop or fn.crop_mirror_normalize."
            )
        return extend(context, plan, lambda plan: plan.cropped(rectangles))


class Crop(CropWindow, name="crop"):
    """Crops images.

    Args:
        images: Images with layout HWC, CHW or HW, or sequences of them.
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

    @frame_by_frame
    def run(self, context: Context) -> ImagePlan:
        plan = self.cropped(context, plan_of(context, self.images), self.out_of_bounds_policy)
        dtype = plan.dtype if self.dtype is None else self.dtype.numpy
        if dtype == plan.dtype and (plan.finish is not None or not plan.overhangs):
            return plan
        finish = Finish.conversion(dtype, self.fill(plan))
        return extend(context, plan, lambda plan: plan.finished(finish, plan.layout))

    def fill(self, plan: ImagePlan, channels: int | None = None) -> tuple[float, ...]:
        values = self.constant("fill_values") or (0.0,)
        if len(values) not in (1, channels):
            _check_channels("`fill_values`", len(values), plan)
        if self.out_of_bounds_policy != "pad":
            return (0.0,)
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
        output_layout: The order of the output's axes; "" keeps the input's. For sequences, "CHW" and "HWC"
            give the order within each frame.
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
    output_layout: Literal["CHW", "HWC", "FCHW", "FHWC", "CFHW", ""] = "CHW"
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
        value = self._run_on_images(context)
        if "F" not in self.output_layout:
            return value
        if not isinstance(value, Clips):
            raise OperatorError(
                f"`output_layout` is {self.output_layout!r}, but the samples are images and have no frames."
            )
        return value.in_layout(self.output_layout)

    @frame_by_frame
    def _run_on_images(self, context: Context) -> ImagePlan:
        plan = self.cropped(context, plan_of(context, self.images), self.out_of_bounds_policy)
        if self.constant("mirror") != (0,):
            flips = np.zeros((len(plan), 2), np.bool_)
            flips[:, 1] = context.scalars("mirror", np.bool_)
            plan = plan.flipped(flips)
        channels = 1 << (int(plan.channels.max()) - 1).bit_length() if self.pad_output else None
        multiplier, offset = self._constant_factors or self._factors(
            context.per_sample("mean"), context.per_sample("std")
        )
        _check_channels("`mean` or `std`", offset.shape[1], plan)
        finish = Finish(multiplier, offset, self.dtype.numpy, self.fill(plan, channels), channels)
        layout = self.output_layout.replace("F", "") or plan.layout
        return extend(context, plan, lambda plan: plan.finished(finish, layout))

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
    """Flips images.

    Args:
        images: Images with layout HWC, CHW or HW, or sequences of them.
        horizontal: Reverses the columns where it is not 0.
        vertical: Reverses the rows where it is not 0.
    """

    images: DataNode
    _: KW_ONLY
    horizontal: IntArgument = 1
    vertical: IntArgument = 0

    @frame_by_frame
    def run(self, context: Context) -> ImagePlan:
        return plan_of(context, self.images).flipped(pairs(context, "vertical", "horizontal") != 0)


@brief
def _place(images: Ints, sizes: HostArray, position: HostArray, trims: bool, rounds: bool, out: Ints) -> int:
    """Fills `out` with rectangles, and returns the first row in which one overhangs, or else -1."""
    overhanging = -1
    for row in range(len(out) - 1, -1, -1):
        for axis in range(2):
            whole = images[row, axis]
            size = int(sizes[row, axis]) if sizes[row, axis] >= 1 else whole
            size = min(size, whole) if trims else size
            corner = np.float64(position[row, axis]) * (whole - size)
            out[row, axis] = int(corner + math.copysign(0.5, corner) if rounds else corner)
            out[row, 2 + axis] = size
            if size > whole:
                overhanging = row
    return overhanging


def _check_channels(name: str, values: int, plan: ImagePlan) -> None:
    if values != 1 and (plan.channels != values).any():
        found = plan.channels[plan.channels != values][0]
        raise OperatorError(f"{name} has {values} values, but an image has {found} channel(s).")
