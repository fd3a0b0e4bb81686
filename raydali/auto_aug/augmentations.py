"""The standard augmentations, for uint8 images. `.augmentation(...)` gives any of them other magnitudes.

Those that move pixels take the keywords `fill_value` (128 by default, or None to repeat the edge) and
`interp_type`.
"""

from typing import Any

import numpy as np

from raydali.auto_aug._augmentation import Augmentation, BuiltIn
from raydali.batch import HostArray
from raydali.cpu.colour.levels import Rule
from raydali.errors import ArgumentError
from raydali.operators.augment import Effect

__all__ = [
    "auto_contrast",
    "brightness",
    "color",
    "contrast",
    "equalize",
    "identity",
    "invert",
    "poster_mask_uint8",
    "posterize",
    "rotate",
    "sharpness",
    "sharpness_kernel",
    "sharpness_kernel_shifted",
    "shear_x",
    "shear_y",
    "shift_enhance_range",
    "solarize",
    "solarize_add",
    "solarize_add_shift",
    "translate_x",
    "translate_x_no_shape",
    "translate_y",
    "translate_y_no_shape",
    "warp_x_param",
    "warp_y_param",
]


def warp_x_param(magnitude: float) -> tuple[float, float]:
    """A shear or a move along x."""
    return magnitude, 0.0


def warp_y_param(magnitude: float) -> tuple[float, float]:
    """A shear or a move along y."""
    return 0.0, magnitude


def shift_enhance_range(magnitude: float) -> float:
    """A factor, such that the magnitude 0 changes nothing."""
    return magnitude + 1


def sharpness_kernel(magnitude: float) -> HostArray:
    """A 3 x 3 filter that smooths at -1, changes nothing at 0, and sharpens above."""
    weights = np.full((3, 3), -magnitude / 13, np.float32)
    weights[1, 1] = 1 + 8 * magnitude / 13
    return weights


def sharpness_kernel_shifted(magnitude: float) -> HostArray:
    """`sharpness_kernel`, such that the magnitude 1 changes nothing."""
    return sharpness_kernel(magnitude - 1)


def poster_mask_uint8(magnitude: float) -> np.uint8:
    """The mask that keeps this many of a level's top bits, and at least one."""
    return np.uint8(256 - (256 >> min(max(round(magnitude), 1), 8)))


def solarize_add_shift(shift: float) -> np.uint8:
    """The whole number that `solarize_add` adds to the levels under 128."""
    if not 0 <= shift < 128:
        raise ArgumentError(f"solarize_add: the magnitude must lie in [0, 128), but is {shift}.")
    return np.uint8(shift)


def _built_in(name: str, effect: int, *settings: Any) -> Augmentation:
    return Augmentation(BuiltIn(effect), name=name).augmentation(*settings)


shear_x = _built_in("shear_x", Effect.SHEAR, (0, 0.3), True, warp_x_param)
shear_y = _built_in("shear_y", Effect.SHEAR, (0, 0.3), True, warp_y_param)
# These two move by a fraction of the keyword `shape`, and the next two by pixels.
translate_x = _built_in("translate_x", Effect.MOVE_BY_WIDTH, (0, 1), True, warp_x_param)
translate_y = _built_in("translate_y", Effect.MOVE_BY_HEIGHT, (0, 1), True, warp_y_param)
translate_x_no_shape = _built_in("translate_x", Effect.MOVE, (0, 250), True, warp_x_param)
translate_y_no_shape = _built_in("translate_y", Effect.MOVE, (0, 250), True, warp_y_param)
rotate = _built_in("rotate", Effect.ROTATE, (0, 30), True)

brightness = _built_in("brightness", Rule.SCALE, (0, 0.9), True, shift_enhance_range)
contrast = _built_in("contrast", Rule.CONTRAST, (0, 0.9), True, shift_enhance_range)
color = _built_in("color", Effect.SATURATE, (0, 0.9), True, shift_enhance_range)
sharpness = _built_in("sharpness", Effect.FILTER, (0, 0.9), True, sharpness_kernel)
posterize = _built_in("posterize", Rule.MASK, (0, 4), False, poster_mask_uint8)
solarize = _built_in("solarize", Rule.INVERT_FROM, (256, 0))
solarize_add = _built_in("solarize_add", Rule.RAISE_DARK, (0, 110), False, solarize_add_shift)
invert = _built_in("invert", Rule.INVERT_FROM)
equalize = _built_in("equalize", Rule.EQUALIZE)
auto_contrast = _built_in("auto_contrast", Rule.STRETCH)
identity = _built_in("identity", Rule.KEEP)
