"""`fn.clahe`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch
from raydali.cpu.colour.clahe import equalise_tiles
from raydali.cpu.colour.lab import from_lab, to_lab
from raydali.cpu.jobs import jobs_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame
from raydali.operators.planes import height_axis, planes_of, require_uint8

_MOST_TILES = 256


class Clahe(Op, name="clahe"):
    """Equalises the histogram of each tile, with a limit on the contrast, and blends between the tiles.

    It follows OpenCV's CLAHE, and equals DALI's CPU, apart from up to 3 levels for RGB with `luma_only`.
    Unlike in DALI, `bins` and `luma_only` work on both devices.

    Args:
        images: uint8 images or sequences, with layout HWC, CHW, HW, FHWC, FCHW, CFHW or FHW.
        tiles_x: How many tiles lie across, at most 256.
        tiles_y: How many lie down, at most 256.
        clip_limit: How many times the mean count a bin may hold. The rest is shared out. 0 sets no limit.
        bins: A power of two up to 256. The levels within a bin count as equally frequent.
        luma_only: Equalises only CIELAB's lightness, rather than each channel apart. Images in colour must
            then be RGB, with their channels last.
    """

    images: DataNode
    _: KW_ONLY
    tiles_x: int
    tiles_y: int
    clip_limit: float
    bins: int = 256
    luma_only: bool = True

    def check(self) -> None:
        self.require_within("tiles_x", 1, _MOST_TILES)
        self.require_within("tiles_y", 1, _MOST_TILES)
        self.require_within("clip_limit", 0)
        if self.bins < 1 or 256 % self.bins:
            raise ArgumentError(f"`bins` must be a power of two up to 256, but is {self.bins}.")

    @frame_by_frame
    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        require_uint8(images.dtype)
        planes, rows = planes_of(images.shapes, height_axis(images))
        is_colour = (planes[:, 2] == 3) & self.luma_only
        if self.luma_only and ((np.diff(rows) == 0).any() or (~is_colour & (planes[:, 2] != 1)).any()):
            raise OperatorError(
                "It finds the lightness of grey or HWC RGB images. For others, pass luma_only=False."
            )
        grid, sizes = (self.tiles_y, self.tiles_x), planes[:, :2]
        # Unless both sides divide evenly, OpenCV makes the tiles larger along both.
        tiles = sizes // grid + (sizes % grid).any(axis=1, keepdims=True)
        areas, factor = tiles.prod(axis=1), float(np.float32(min(self.clip_limit or self.bins, self.bins)))
        limits = np.maximum((factor * areas / self.bins).astype(np.int64), 1)
        tilings = np.column_stack([tiles, limits, np.where(is_colour, 1, planes[:, 2])])
        out, jobs = images.data.copy(), jobs_of(planes, planes)
        context.kernel(to_lab)(out, jobs[is_colour])
        context.kernel(equalise_tiles)(out, jobs, tilings, grid, self.bins)
        context.kernel(from_lab)(out, jobs[is_colour])
        return images.with_data(out)
