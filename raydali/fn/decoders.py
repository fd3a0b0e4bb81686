"""Operators that decode files."""

from raydali.graph.functions import function_of, multi_output_function_of
from raydali.operators.arrays import Inflate, Numpy
from raydali.operators.audio.decoders import Audio
from raydali.operators.decoders import Image, ImageCrop, ImageRandomCrop, ImageSlice, Mask
from raydali.operators.text import Text
from raydali.operators.video.decoders import Video, VideoRandomClip

__all__ = [
    "audio",
    "image",
    "image_crop",
    "image_random_crop",
    "image_slice",
    "inflate",
    "mask",
    "numpy",
    "text",
    "video",
    "video_random_clip",
]

audio = multi_output_function_of(Audio)
image = function_of(Image)
image_crop = function_of(ImageCrop)
image_random_crop = function_of(ImageRandomCrop)
image_slice = function_of(ImageSlice)
inflate = function_of(Inflate)
mask = function_of(Mask)
numpy = function_of(Numpy)
text = function_of(Text)
video = function_of(Video)
video_random_clip = function_of(VideoRandomClip)
