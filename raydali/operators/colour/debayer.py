"""`fn.debayer`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch
from raydali.cpu.colour.bayer import Method, demosaic
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame
from raydali.operators.planes import height_axis, planes_of

_METHODS = {
    "bilinear_ocv": Method.BILINEAR,
    "edgeaware_ocv": Method.ALONG_GREEN,
    "vng_ocv": Method.GRADIENTS,
    "gray_ocv": Method.GRAY,
    "default_npp": Method.ALONG_OWN,
    "bilinear_npp": Method.ALONG_OWN,
}


class Debayer(Op, name="debayer"):
    """Turns the mosaic of a Bayer sensor into an HWC RGB image.

    Unlike in DALI, both devices have every algorithm, and the same default.

    Args:
        images: uint8 or uint16 mosaics of at least 2 x 2, with one channel or none, or sequences of them.
        blue_position: The (y, x) of blue in the 2 x 2 tile that starts at the second row and column, as
            OpenCV names patterns. That is also where red lies in the first tile.
        algorithm: `"bilinear_ocv"` averages the nearest pixels of each colour, and `"gray_ocv"` gives the
            luma of that. `"edgeaware_ocv"` and `"default_npp"` (DALI's default on the GPU) take green along
            edges. `"vng_ocv"` weighs eight directions, and is the slowest. It treats them alike, which OpenCV
            does not, so red at blue pixels and blue at red ones differ from DALI's.
    """

    images: DataNode
    _: KW_ONLY
    blue_position: IntsArgument
    algorithm: str = "bilinear_ocv"

    def check(self) -> None:
        self.require_length("blue_position", 2)
        self.require_within("blue_position", 0, 1)
        if self.algorithm.lower() not in _METHODS:
            raise ArgumentError(
                f"`algorithm` must be one of {', '.join(_METHODS)}, but is {self.algorithm!r}."
            )

    @frame_by_frame
    def run(self, context: Context) -> Batch:
        images, method = context.input(self.images), _METHODS[self.algorithm.lower()]
        if images.dtype not in (np.uint8, np.uint16):
            raise OperatorError(f"It takes uint8 or uint16 mosaics, but got {images.dtype}. Use fn.cast.")
        planes, _ = planes_of(images.shapes, height_axis(images))
        if len(planes) != len(images) or (planes[:, 2] != 1).any() or (planes[:, :2] < 2).any():
            raise OperatorError(
                "A mosaic has one channel and at least 2 x 2 pixels. A sequence of them needs the layout FHW."
            )
        reds = context.per_sample("blue_position", np.int64)
        if reds.shape[1] != 2 or ((reds < 0) | (reds > 1)).any():
            raise OperatorError("`blue_position` needs two values a sample, each 0 or 1.")
        shapes = planes.copy()
        shapes[:, 2] = 1 if method is Method.GRAY else 3
        jobs = jobs_of(planes, shapes)
        out = context.kernel(allocate)(jobs, images.dtype)
        context.kernel(demosaic)(images.data, out, jobs, reds, method)
        return Batch(out, shapes, "HWC")
