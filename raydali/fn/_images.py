"""Operators on images and boxes."""

from raydali.graph.functions import function_of
from raydali.operators.crop import Crop, CropMirrorNormalize, Flip
from raydali.operators.resize import RandomResizedCrop, Resize

__all__ = ["crop", "crop_mirror_normalize", "flip", "random_resized_crop", "resize"]

crop = function_of(Crop)
crop_mirror_normalize = function_of(CropMirrorNormalize)
flip = function_of(Flip)
random_resized_crop = function_of(RandomResizedCrop)
resize = function_of(Resize)
