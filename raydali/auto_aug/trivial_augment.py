"""TrivialAugment (Müller and Hutter, arXiv 2103.10158): one random augmentation, at a random magnitude."""

from collections.abc import Sequence
from typing import Any

from raydali.auto_aug import augmentations as standard
from raydali.auto_aug._augmentation import Augmentation
from raydali.auto_aug._policy import Policy, apply_policy
from raydali.auto_aug._suites import Limit, Shape, keywords, translations, without
from raydali.graph.arguments import require_integer
from raydali.graph.enums import DALIInterpType
from raydali.graph.node import DataNode

__all__ = ["apply_trivial_augment", "get_trivial_augment_wide_suite", "trivial_augment_wide"]


def trivial_augment_wide(
    data: DataNode,
    num_magnitude_bins: int = 31,
    shape: Shape = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
    excluded: Sequence[str] | None = None,
) -> DataNode:
    """Applies TrivialAugment with the standard augmentations and wide ranges of magnitude.

    Args:
        data: uint8 RGB images or sequences, with the channels last.
        num_magnitude_bins: How many magnitudes each augmentation's range is divided into.
        shape: The images' height and width. With it, translations are fractions of it rather than pixels.
        fill_value: What a warp uncovers. None repeats the edge.
        interp_type: `INTERP_LINEAR`, the default, or `INTERP_NN`.
        max_translate_abs: The furthest translation in pixels: one number, or (height, width). By default 32.
        max_translate_rel: The furthest as a fraction of `shape`. By default 1.
        seed: Replaces the pipeline's seed.
        excluded: The names of augmentations to leave out.
    """
    suite = without(
        get_trivial_augment_wide_suite(shape is not None, max_translate_abs, max_translate_rel), excluded
    )
    options = keywords(suite, shape, fill_value, interp_type)
    return apply_trivial_augment(suite, data, num_magnitude_bins, seed, **options)


def apply_trivial_augment(
    augmentations: Sequence[Augmentation],
    data: DataNode,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **kwargs: Any,
) -> DataNode:
    """Applies TrivialAugment with these augmentations. Each gets those of `kwargs` that it takes."""
    bins = range(require_integer("num_magnitude_bins", num_magnitude_bins, 1))
    policy = Policy("TrivialAugment", len(bins), [[(each, 1, m)] for each in augmentations for m in bins])
    return apply_policy(policy, data, seed, kwargs)


def get_trivial_augment_wide_suite(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> list[Augmentation]:
    """The 14 augmentations, with wide ranges. `use_shape` says whether they will be given `shape`."""
    enhancers = (standard.brightness, standard.contrast, standard.color, standard.sharpness)
    return [
        *translations(use_shape, max_translate_abs, max_translate_rel, (32, 1)),
        standard.shear_x.augmentation((0, 0.99)),
        standard.shear_y.augmentation((0, 0.99)),
        standard.rotate.augmentation((0, 135)),
        *(each.augmentation((0.01, 0.99)) for each in enhancers),
        standard.posterize.augmentation((8, 2)),
        standard.solarize,
        standard.equalize,
        standard.auto_contrast,
        standard.identity,
    ]
