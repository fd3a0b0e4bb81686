"""What it takes to write augmentations and policies of your own."""

from raydali.auto_aug._augmentation import Augmentation as _Augmentation
from raydali.auto_aug._augmentation import augmentation, signed_bin
from raydali.auto_aug._policy import Policy, select

__all__ = ["Policy", "_Augmentation", "augmentation", "select", "signed_bin"]
