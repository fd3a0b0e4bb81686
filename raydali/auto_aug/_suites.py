"""The parts that the standard policies share."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from raydali.auto_aug import augmentations as standard
from raydali.auto_aug._augmentation import Augmentation
from raydali.errors import ArgumentError
from raydali.graph.enums import DALIInterpType
from raydali.graph.node import DataNode

Shape: TypeAlias = DataNode | tuple[int, int] | None
Limit: TypeAlias = float | tuple[float, float] | None


def translations(
    use_shape: bool, pixels: Limit, fraction: Limit, defaults: tuple[float, float]
) -> list[Augmentation]:
    """The moves along x and y. `defaults` has the limit in pixels, and the limit as a fraction."""
    if (pixels if use_shape else fraction) is not None:
        raise ArgumentError("`max_translate_rel` needs `shape`, and `max_translate_abs` excludes it.")
    given = fraction if use_shape else pixels
    limit = np.array(defaults[use_shape] if given is None else given)
    if limit.shape not in ((), (2,)):
        raise ArgumentError(f"The limit on translation must be one number or (height, width), not {given}.")
    down, across = np.broadcast_to(limit, 2).tolist()
    x = standard.translate_x if use_shape else standard.translate_x_no_shape
    y = standard.translate_y if use_shape else standard.translate_y_no_shape
    return [x.augmentation((0, across)), y.augmentation((0, down))]


def unsigned_colours() -> list[Augmentation]:
    """The colour augmentations with AutoAugment's magnitudes, where a higher bin may be weaker."""
    factors = (0.1, 1.9)
    return [
        *(
            each.augmentation(factors, False, None)
            for each in (standard.brightness, standard.contrast, standard.color)
        ),
        standard.sharpness.augmentation(factors, False, standard.sharpness_kernel_shifted),
        standard.posterize,
        standard.solarize.augmentation((0, 256)),
    ]


def without(suite: list[Augmentation], excluded: Sequence[str] | None) -> list[Augmentation]:
    names = [each.name for each in suite]
    for name in excluded or ():
        if name not in names:
            raise ArgumentError(f"`excluded` names {name!r}, but the augmentations are: {', '.join(names)}.")
    return [each for each in suite if each.name not in (excluded or ())]


def keywords(
    suite: Sequence[Augmentation], shape: Shape, fill_value: int | None, interp_type: DALIInterpType | None
) -> dict[str, Any]:
    """Those of a standard policy's arguments that the augmentations left in it take."""
    offered = {"shape": shape, "fill_value": fill_value, "interp_type": interp_type}
    return {name: value for each in suite for name, value in each.options(offered).items()}
