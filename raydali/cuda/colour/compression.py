"""What JPEG does to an image."""

import functools
import io

import cupy
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.colour.compression import encode
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch
from raydali.cuda.rows import launch_over_rows

_FILE = "colour/compression.cu"
_PIXELS_PER_BLOCK = 64 * 2 // 3  # With their share of the two halved chroma planes.


def compress_and_restore(data: Array, out: Array, jobs: Ints, qualities: Ints) -> None:
    planes = cupy.empty(out.size, np.uint8)
    tables = Tables(jobs, _quantisation()[qualities - 1])
    blocks = -(-jobs[:, 0, 1:].prod(axis=1) // (3 * _PIXELS_PER_BLOCK))
    launch_over_rows(kernel(_FILE, "quantise_blocks"), blocks, (data, *tables.addresses), planes, 1)
    launch(kernel(_FILE, "restore_pixels"), jobs, planes, out, tables.addresses[0])


@functools.cache
def _quantisation() -> HostArray:
    """For each quality, the luma and chroma tables that the CPU's encoder writes, row by row."""
    files = (encode(np.zeros((1, 1, 3), np.uint8), quality) for quality in range(1, 101))
    tables = (JpegImageFile(io.BytesIO(file)).quantization for file in files)
    return np.array([[table[0], table[1]] for table in tables], np.uint8)
