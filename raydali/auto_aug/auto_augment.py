"""AutoAugment: each sample gets one of a policy's learned sequences of augmentations."""

from typing import Any

from raydali.auto_aug import _learned
from raydali.auto_aug import augmentations as standard
from raydali.auto_aug._augmentation import Augmentation
from raydali.auto_aug._policy import Policy, Step, apply_policy
from raydali.auto_aug._suites import Limit, Shape, keywords, translations, unsigned_colours
from raydali.errors import ArgumentError
from raydali.graph.enums import DALIInterpType
from raydali.graph.node import DataNode

__all__ = [
    "apply_auto_augment",
    "auto_augment",
    "auto_augment_image_net",
    "get_image_net_policy",
    "get_reduced_cifar10_policy",
    "get_reduced_image_net_policy",
    "get_svhn_policy",
]

_BINS = 11


def auto_augment(
    data: DataNode,
    policy_name: str = "image_net",
    shape: Shape = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
) -> DataNode:
    """Applies one of the learned policies.

    Args:
        data: uint8 RGB images or sequences, with the channels last.
        policy_name: "image_net", "reduced_image_net", "reduced_cifar10" or "svhn".
        shape: The images' height and width. With it, translations are fractions of it rather than pixels.
        fill_value: What a warp uncovers. None repeats the edge.
        interp_type: `INTERP_LINEAR`, the default, or `INTERP_NN`.
        max_translate_abs: The furthest translation in pixels: one number, or (height, width). By default 250.
        max_translate_rel: The furthest as a fraction of `shape`. By default 1.
        seed: Replaces the pipeline's seed.
    """
    makers = {
        "image_net": get_image_net_policy,
        "reduced_cifar10": get_reduced_cifar10_policy,
        "svhn": get_svhn_policy,
    }
    if policy_name in makers:
        policy = makers[policy_name](shape is not None, max_translate_abs, max_translate_rel)
    elif policy_name != "reduced_image_net":
        raise ArgumentError(
            f"`policy_name` must be one of {', '.join(makers)} or reduced_image_net, not {policy_name!r}."
        )
    elif any(value is not None for value in (shape, max_translate_abs, max_translate_rel)):
        raise ArgumentError("reduced_image_net has no translations, so it takes no `shape` or limit on them.")
    else:
        policy = get_reduced_image_net_policy()
    suite = list(policy.augmentations.values())
    return apply_policy(policy, data, seed, keywords(suite, shape, fill_value, interp_type))


def auto_augment_image_net(
    data: DataNode,
    shape: Shape = None,
    fill_value: int | None = 128,
    interp_type: DALIInterpType | None = None,
    max_translate_abs: Limit = None,
    max_translate_rel: Limit = None,
    seed: int | None = None,
) -> DataNode:
    """`auto_augment` with the policy "image_net"."""
    return auto_augment(
        data, "image_net", shape, fill_value, interp_type, max_translate_abs, max_translate_rel, seed
    )


def apply_auto_augment(policy: Policy, data: DataNode, seed: int | None = None, **kwargs: Any) -> DataNode:
    """Applies any policy. Each augmentation gets those of `kwargs` that it takes."""
    return apply_policy(policy, data, seed, kwargs)


def get_image_net_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    """The policy for ImageNet. `use_shape` says whether it will be given `shape`."""
    return _policy("ImageNetPolicy", _learned.IMAGE_NET, use_shape, max_translate_abs, max_translate_rel)


def get_reduced_cifar10_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    """The policy learned on part of CIFAR-10. `use_shape` says whether it will be given `shape`."""
    return _policy(
        "ReducedCifar10Policy", _learned.REDUCED_CIFAR10, use_shape, max_translate_abs, max_translate_rel
    )


def get_svhn_policy(
    use_shape: bool = False, max_translate_abs: Limit = None, max_translate_rel: Limit = None
) -> Policy:
    """The policy for SVHN. `use_shape` says whether it will be given `shape`."""
    return _policy("SvhnPolicy", _learned.SVHN, use_shape, max_translate_abs, max_translate_rel)


def get_reduced_image_net_policy() -> Policy:
    """The policy learned on part of ImageNet."""
    return _policy("ReducedImageNetPolicy", _learned.REDUCED_IMAGE_NET, False, None, None)


def _policy(name: str, text: str, use_shape: bool, pixels: Limit, fraction: Limit) -> Policy:
    adjusted = [*translations(use_shape, pixels, fraction, (250, 1)), *unsigned_colours()]
    by_name: dict[str, Augmentation] = {**vars(standard), **{each.name: each for each in adjusted}}

    def step(words: str) -> Step:
        augmentation, chance, *magnitude = words.split()
        return by_name[augmentation], float(chance), int(magnitude[0]) if magnitude else None

    return Policy(name, _BINS, [list(map(step, steps.split(","))) for steps in text.split(";")])
