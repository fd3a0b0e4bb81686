"""RandAugment (Cubuk et al., arXiv 1909.13719): each sample gets n random augmentations at one magnitude."""

from collections.abc import Sequence
from typing import Any

from raydali.auto_aug import augmentations as standard
from raydali.auto_aug._augmentation import Augmentation, require_bin
from raydali.auto_aug._policy import Policy, apply_policy, require_all_taken
from raydali.auto_aug._suites import Limit, Shape, keywords, translations, unsigned_colours, without
from raydali.graph.arguments import require_integer
from raydali.graph.enums import DALIInterpType
from raydali.graph.node import DataNode

__all__ = [
    "apply_rand_augment",
    "get_rand_augment_non_monotonic_suite",
    "get_rand_augment_suite",
    "rand_augment",
]


def rand_augment(
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    shape: Shape = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
    monotonic_mag: bool = True,
    excluded: Sequence[str] | None = None,
) -> DataNode:
    """Applies RandAugment with the standard augmentations.

    Args:
        data: uint8 RGB images or sequences, with the channels last.
        n: How many augmentations a sample gets.
        m: Their magnitude bin.
        num_magnitude_bins: How many magnitudes each augmentation's range is divided into.
        shape: The images' height and width. With it, translations are fractions of it rather than pixels.
        fill_value: What a warp uncovers. None repeats the edge.
        interp_type: `INTERP_LINEAR`, the default, or `INTERP_NN`.
        max_translate_abs: The furthest translation in pixels: one number, or (height, width). By default 100.
        max_translate_rel: The furthest as a fraction of `shape`. By default 100 / 224.
        seed: Replaces the pipeline's seed.
        monotonic_mag: Whether a higher bin is always stronger. If not, the magnitudes are AutoAugment's.
        excluded: The names of augmentations to leave out.
    """
    make = get_rand_augment_suite if monotonic_mag else get_rand_augment_non_monotonic_suite
    suite = without(make(shape is not None, max_translate_abs, max_translate_rel), excluded)
    options = keywords(suite, shape, fill_value, interp_type)
    return apply_rand_augment(suite, data, n, m, num_magnitude_bins, seed, **options)


def apply_rand_augment(
    augmentations: Sequence[Augmentation],
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **kwargs: Any,
) -> DataNode:
    """Applies RandAugment with these augmentations. Each gets those of `kwargs` that it takes."""
    m = require_bin("m", m, require_integer("num_magnitude_bins", num_magnitude_bins, 1))
    n = require_integer("n", n, 0)
    policy = Policy("RandAugment", num_magnitude_bins, [[(each, 1, m)] * n for each in augmentations])
    if n == 0:
        require_all_taken(kwargs, augmentations, policy.name)
        return data
    return apply_policy(policy, data, seed, kwargs, independent=True)


def get_rand_augment_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """The 14 augmentations, each stronger in a higher bin. `use_shape` says whether they will get `shape`."""
    colours = [standard.brightness, standard.contrast, standard.color, standard.sharpness]
    colours += [standard.posterize.augmentation((8, 4)), standard.solarize]
    return _suite(colours, use_shape, max_translate_abs, max_translate_rel)


def get_rand_augment_non_monotonic_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """The same 14 with AutoAugment's magnitudes."""
    return _suite(unsigned_colours(), use_shape, max_translate_abs, max_translate_rel)


def _suite(
    colours: list[Augmentation], use_shape: bool, pixels: Limit, fraction: Limit
) -> list[Augmentation]:
    moves = translations(use_shape, pixels, fraction, (100, 100 / 224))
    warps = [standard.shear_x, standard.shear_y, standard.rotate]
    return [*moves, *warps, *colours, standard.equalize, standard.auto_contrast, standard.identity]
