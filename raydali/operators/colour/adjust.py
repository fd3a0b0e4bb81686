"""Brightness, contrast, hue and saturation."""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from raydali.batch import HostArray
from raydali.errors import ArgumentError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.jit import brief
from raydali.operators.base import FloatArgument, Op
from raydali.operators.colour.chain import ColourChain
from raydali.operators.context import Context
from raydali.operators.frames import with_frame_arguments

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
# In YIQ, a twist keeps the luma and turns the two chroma axes. In RGB it is a sum of these three matrices.
_PARTS = (
    np.linalg.inv(_TO_YIQ)
    @ np.array([np.diag([1, 0, 0]), np.diag([0, 1, 1]), [[0, 0, 0], [0, 0, 1], [0, -1, 0]]])
    @ _TO_YIQ
)


@brief
def twist_matrices(hue: HostArray, saturation: HostArray, gain: HostArray) -> HostArray:
    """For each sample, the matrix that turns RGB's hue by an angle in degrees, and scales it."""
    matrices = np.empty((len(hue), 3, 3), np.float32)
    for row in range(len(hue)):
        angle = math.radians(np.float64(hue[row]))
        along, across = saturation[row] * math.cos(angle), saturation[row] * math.sin(angle)
        for i in range(3):
            for j in range(3):
                matrices[row, i, j] = gain[row] * (
                    _PARTS[0, i, j] + along * _PARTS[1, i, j] + across * _PARTS[2, i, j]
                )
    return matrices


class Adjustment(Op):
    """An operator that maps each pixel by itself. Several in a row make one pass over the images.

    Args:
        images: Images, sequences or volumes.
        dtype: The output's type. By default the input's. Values are not rescaled to suit it.
    """

    images: DataNode
    _: KW_ONLY
    dtype: DALIDataType | None = None

    def check(self) -> None:
        super().check()
        if self.dtype is DALIDataType.BOOL:
            raise ArgumentError("`dtype` must be a type of number, not types.BOOL.")

    def output_type(self, chain: ColourChain) -> np.dtype[Any]:
        return chain.dtype if self.dtype is None else self.dtype.numpy

    def settings(self, context: Context, **neutral: float) -> HostArray:
        """A row for each of these arguments, which holds the neutral value where this operator lacks it."""
        rows = np.empty((len(neutral), context.batch_size), np.float32)
        for number, (name, value) in enumerate(neutral.items()):
            given = getattr(self, name, None)
            rows[number] = (
                context.scalars(name) if isinstance(given, DataNode) else value if given is None else given
            )
        return rows


class _Gain(Adjustment):
    @with_frame_arguments
    def run(self, context: Context) -> ColourChain:
        chain = ColourChain.of(context, self.images)
        dtype = self.output_type(chain)
        middle = (np.iinfo(chain.dtype).max + 1) / 2 if chain.dtype.kind in "iu" else 0.5
        brightness, contrast, centre, shift = self.settings(
            context, brightness=1, contrast=1, contrast_center=middle, brightness_shift=0
        )
        shift *= np.float32(np.iinfo(dtype).max if dtype.kind in "iu" else 1)
        return chain.scaled(brightness * contrast, shift + brightness * (centre - contrast * centre), dtype)


class Brightness(_Gain, name="brightness"):
    """Multiplies every element, and adds a shift.

    Args:
        brightness: The factor.
        brightness_shift: The shift, as a share of the output type's largest value, or of 1 for floats.
    """

    _: KW_ONLY
    brightness: FloatArgument = 1.0
    brightness_shift: FloatArgument = 0.0


class Contrast(_Gain, name="contrast"):
    """Multiplies every element's distance from a centre.

    Args:
        contrast: The factor on that distance. 0 leaves a flat grey.
        contrast_center: The level that stays as it is. By default half of the input type's positive range:
            128 for uint8, and 0.5 for floats.
    """

    _: KW_ONLY
    contrast: FloatArgument = 1.0
    contrast_center: FloatArgument | None = None


class BrightnessContrast(Brightness, Contrast, name="brightness_contrast"):
    """Changes the contrast and then the brightness, and rounds only once."""


class _Twist(Adjustment):
    """An operator that turns or scales the chroma.

    Args:
        images: RGB images, sequences or volumes, with the channels last.
    """

    @with_frame_arguments
    def run(self, context: Context) -> ColourChain:
        chain = ColourChain.of(context, self.images)
        hue, saturation, value, brightness, contrast = self.settings(
            context, hue=0, saturation=1, value=1, brightness=1, contrast=1
        )
        matrices = twist_matrices(hue, saturation, brightness * contrast * value)
        centre = np.float32(0.5 if chain.dtype.kind == "f" else 128)
        offsets = (centre - centre * contrast) * brightness
        return chain.mixed(matrices, offsets[:, None], self.output_type(chain))


class Hue(_Twist, name="hue"):
    """Turns colours about the grey axis.

    Args:
        hue: The angle by which the hue turns, in degrees.
    """

    _: KW_ONLY
    hue: FloatArgument = 0.0

    tuning_hints = frozenset({"image_type"})


class Saturation(_Twist, name="saturation"):
    """Moves colours towards the grey axis, or away from it.

    Args:
        saturation: The factor on the distance from grey. 0 leaves the luma in all three channels.
    """

    _: KW_ONLY
    saturation: FloatArgument = 1.0

    tuning_hints = frozenset({"image_type"})


class Hsv(Hue, Saturation, name="hsv"):
    """Changes hue, saturation and value, by a linear map of RGB rather than a round trip through HSV.

    Args:
        value: The factor on every channel.
        dtype: The output's type. Values are not rescaled to suit it.
    """

    _: KW_ONLY
    value: FloatArgument = 1.0
    dtype: DALIDataType = DALIDataType.UINT8


class ColorTwist(Hue, Saturation, name="color_twist"):
    """Changes hue, saturation, contrast and brightness, in that order, and rounds only once.

    Args:
        contrast: The factor on each element's distance from 128, or from 0.5 for floats.
        brightness: The factor on the result.
    """

    _: KW_ONLY
    contrast: FloatArgument = 1.0
    brightness: FloatArgument = 1.0
