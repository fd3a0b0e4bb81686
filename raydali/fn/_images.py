"""Operators on images and boxes."""

from raydali.graph.functions import function_of, multi_output_function_of
from raydali.operators.colour.adjust import (
    Brightness,
    BrightnessContrast,
    ColorTwist,
    Contrast,
    Hsv,
    Hue,
    Saturation,
)
from raydali.operators.colour.blur import GaussianBlur
from raydali.operators.colour.equalize import Equalize
from raydali.operators.colour.spaces import ColorSpaceConversion
from raydali.operators.crop import Crop, CropMirrorNormalize, Flip
from raydali.operators.decoders import PeekImageShape
from raydali.operators.detection.boxes import BbFlip, BoxEncoder
from raydali.operators.detection.random_crop import RandomBboxCrop
from raydali.operators.geometry.erase import Erase
from raydali.operators.geometry.warp import Rotate, WarpAffine
from raydali.operators.geometry.windows import Paste, ResizeCropMirror
from raydali.operators.resize import RandomResizedCrop, Resize

__all__ = [
    "bb_flip",
    "box_encoder",
    "brightness",
    "brightness_contrast",
    "color_space_conversion",
    "color_twist",
    "contrast",
    "crop",
    "crop_mirror_normalize",
    "equalize",
    "erase",
    "flip",
    "gaussian_blur",
    "hsv",
    "hue",
    "paste",
    "peek_image_shape",
    "random_bbox_crop",
    "random_resized_crop",
    "resize",
    "resize_crop_mirror",
    "rotate",
    "saturation",
    "warp_affine",
]

bb_flip = function_of(BbFlip)
box_encoder = multi_output_function_of(BoxEncoder)
brightness = function_of(Brightness)
brightness_contrast = function_of(BrightnessContrast)
color_space_conversion = function_of(ColorSpaceConversion)
color_twist = function_of(ColorTwist)
contrast = function_of(Contrast)
crop = function_of(Crop)
crop_mirror_normalize = function_of(CropMirrorNormalize)
equalize = function_of(Equalize)
erase = function_of(Erase)
flip = function_of(Flip)
gaussian_blur = function_of(GaussianBlur)
hsv = function_of(Hsv)
hue = function_of(Hue)
paste = function_of(Paste)
peek_image_shape = function_of(PeekImageShape)
random_bbox_crop = multi_output_function_of(RandomBboxCrop)
random_resized_crop = function_of(RandomResizedCrop)
resize = function_of(Resize)
resize_crop_mirror = function_of(ResizeCropMirror)
rotate = function_of(Rotate)
saturation = function_of(Saturation)
warp_affine = function_of(WarpAffine)
