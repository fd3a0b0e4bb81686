"""`fn.jpeg_compression_distortion`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch
from raydali.cpu.colour.compression import MOST_EXTENT, compress_and_restore
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import IntArgument, Op
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame
from raydali.operators.planes import height_axis, planes_of, require_uint8


class JpegCompressionDistortion(Op, name="jpeg_compression_distortion"):
    """Gives the pixels that libjpeg-turbo would, if it saved an image with halved chroma and loaded it again.

    Both devices equal DALI's CPU. Its GPU only imitates JPEG.

    Args:
        images: uint8 RGB images or sequences, with layout HWC or FHWC, and sides of up to 65,500 pixels.
        quality: libjpeg's quality, from 1 for the worst to 100. Other values are clamped.
    """

    images: DataNode
    _: KW_ONLY
    quality: IntArgument = 50

    @frame_by_frame
    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        require_uint8(images.dtype)
        planes, _ = planes_of(images.shapes, height_axis(images))
        if (planes[:, 2] != 3).any():
            raise OperatorError("It takes RGB images with layout HWC. Convert or transpose them first.")
        if (planes > MOST_EXTENT).any():
            raise OperatorError(
                f"A JPEG's sides have at most {MOST_EXTENT:,} pixels, but one has {planes.max():,}."
            )
        jobs, qualities = jobs_of(planes, planes), context.scalars("quality", np.int64).clip(1, 100)
        out = context.kernel(allocate)(jobs, images.dtype)
        context.kernel(compress_and_restore)(images.data, out, jobs, qualities)
        return Batch(out, images.shapes, "HWC")
