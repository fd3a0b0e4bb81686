"""Operators that filter, distort or compose images, and those that move boxes along with them."""

from raydali.graph.functions import function_of, multi_output_function_of
from raydali.operators.colour.clahe import Clahe
from raydali.operators.colour.compression import JpegCompressionDistortion
from raydali.operators.colour.debayer import Debayer
from raydali.operators.detection.following import BboxPaste, BboxRotate
from raydali.operators.filters.linear import Filter, Laplacian
from raydali.operators.filters.rank import Dilate, Erode, MedianBlur
from raydali.operators.geometry.displacement import Jitter, Sphere, Water
from raydali.operators.geometry.grid_mask import GridMask
from raydali.operators.geometry.multi_paste import MultiPaste
from raydali.operators.geometry.remap import Remap, WarpPerspective

__all__ = [
    "bbox_paste",
    "bbox_rotate",
    "clahe",
    "debayer",
    "dilate",
    "erode",
    "filter",
    "grid_mask",
    "jitter",
    "jpeg_compression_distortion",
    "laplacian",
    "median_blur",
    "multi_paste",
    "remap",
    "sphere",
    "warp_perspective",
    "water",
]

bbox_paste = function_of(BboxPaste)
bbox_rotate = multi_output_function_of(BboxRotate)
clahe = function_of(Clahe)
debayer = function_of(Debayer)
dilate = function_of(Dilate)
erode = function_of(Erode)
filter = function_of(Filter)
grid_mask = function_of(GridMask)
jitter = function_of(Jitter)
jpeg_compression_distortion = function_of(JpegCompressionDistortion)
laplacian = function_of(Laplacian)
median_blur = function_of(MedianBlur)
multi_paste = function_of(MultiPaste)
remap = function_of(Remap)
sphere = function_of(Sphere)
warp_perspective = function_of(WarpPerspective)
water = function_of(Water)
