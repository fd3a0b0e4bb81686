"""Which images the GPU's decoders take. The host decodes the others for it. This needs no GPU."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.counters import count, timed
from raydali.cpu.decode import decode_into
from raydali.cuda.jpeg.layout import MAX_FILE_BYTES
from raydali.cuda.jpeg.progressive.layout import takes_progressive
from raydali.fusion.plan import EncodedImages


def with_host_pixels(images: EncodedImages, allocate: Callable[[int], HostArray]) -> EncodedImages:
    """The images, with the pixels of those that the GPU does not take. That depends on each image alone."""
    suits_gpu = (images.headers["is_plain"] != 0) & (images.files.shapes[:, 0] <= MAX_FILE_BYTES)
    suits_gpu |= takes_progressive(images)
    if images.decoder == "cpu" or images.dtype != np.uint8:
        suits_gpu[:] = False
    if images.verdicts is not None and images.verdicts.suspects:
        suits_gpu &= ~np.isin(images.positions, list(images.verdicts.suspects))
    return replace(images, pixels=host_pixels(images, np.flatnonzero(~suits_gpu), allocate))


def host_pixels(images: EncodedImages, rows: Ints, allocate: Callable[[int], HostArray]) -> Batch:
    """A batch in which these rows are decoded, and the others are empty."""
    shapes = np.zeros_like(images.shapes)
    if not len(rows):
        return Batch(np.empty(0, images.dtype), shapes)
    shapes[rows] = images.shapes[rows]
    pixels = Batch(
        allocate(int(shapes.prod(axis=1).sum()) * images.dtype.itemsize).view(images.dtype), shapes
    )
    with timed("cpu_decode"):
        reasons = decode_into(images, rows, pixels)
    images.fail(reasons)
    count("images.cpu", len(rows) - len(reasons))
    return pixels
