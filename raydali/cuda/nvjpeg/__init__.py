"""`decoder="nvjpeg"`: NVIDIA's library, on the GPU's hardware decoder where it has one.

Upright 4:4:4 images come as RGB. The others come as luma and chroma planes, which our kernels turn into
pixels, since nvJPEG's smooth upsampling is four times slower. Our kernels also take what nvJPEG does not
support, and files that do not end in their end marker. That choice depends on the image alone.
"""

from raydali.cuda.nvjpeg.decoder import draw_with_nvjpeg as draw_with_nvjpeg
from raydali.cuda.nvjpeg.library import version as version
