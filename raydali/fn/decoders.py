"""Operators that decode files."""

from raydali.graph.functions import function_of
from raydali.operators.decoders import Image, ImageRandomCrop

__all__ = ["image", "image_random_crop"]

image = function_of(Image)
image_random_crop = function_of(ImageRandomCrop)
