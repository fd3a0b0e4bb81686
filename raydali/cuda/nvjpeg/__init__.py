"""`decoder="nvjpeg"`: NVIDIA's library, on the GPU's hardware decoder where it has one."""

from raydali.cuda.nvjpeg.decoder import draw_with_nvjpeg as draw_with_nvjpeg
from raydali.cuda.nvjpeg.library import version as version
