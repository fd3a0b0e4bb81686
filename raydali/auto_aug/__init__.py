"""AutoAugment, RandAugment and TrivialAugment. Names and arguments are DALI's.

Every sample gets its own augmentations, yet a stage of a policy is one operator, so the pipeline needs no
`enable_conditionals`.
"""

from raydali.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment

__all__ = ["augmentations", "auto_augment", "core", "rand_augment", "trivial_augment"]
