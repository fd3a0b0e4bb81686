"""Operators for sequences and volumes."""

from raydali.graph.functions import function_of, multi_output_function_of
from raydali.operators.detection.crop_windows import RandomCropGenerator, RoiRandomCrop
from raydali.operators.sequences import ElementExtract, PerFrame, SequenceRearrange
from raydali.operators.tensor_resize import TensorResize

__all__ = [
    "element_extract",
    "per_frame",
    "random_crop_generator",
    "roi_random_crop",
    "sequence_rearrange",
    "tensor_resize",
]

element_extract = multi_output_function_of(ElementExtract)
per_frame = function_of(PerFrame)
random_crop_generator = multi_output_function_of(RandomCropGenerator)
roi_random_crop = function_of(RoiRandomCrop)
sequence_rearrange = function_of(SequenceRearrange)
tensor_resize = function_of(TensorResize)
