"""Operators that make affine matrices."""

from raydali.graph.functions import function_of
from raydali.operators.geometry.transforms import Combine, Crop, Rotation, Scale, Shear, Translation

__all__ = ["combine", "crop", "rotation", "scale", "shear", "translation"]

combine = function_of(Combine)
crop = function_of(Crop)
rotation = function_of(Rotation)
scale = function_of(Scale)
shear = function_of(Shear)
translation = function_of(Translation)
