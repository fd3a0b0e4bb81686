"""Operators on segmentation masks."""

from raydali.graph.functions import function_of, multi_output_function_of
from raydali.operators.detection.segmentation import RandomMaskPixel, RandomObjectBbox, SelectMasks

__all__ = ["random_mask_pixel", "random_object_bbox", "select_masks"]

random_mask_pixel = function_of(RandomMaskPixel)
random_object_bbox = multi_output_function_of(RandomObjectBbox)
select_masks = multi_output_function_of(SelectMasks)
