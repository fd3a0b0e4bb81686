"""`fn.grid_mask`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch
from raydali.cpu.geometry.grid import mask_grid
from raydali.cpu.jobs import allocate, in_bytes, jobs_of
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, IntArgument, Op
from raydali.operators.context import Context
from raydali.operators.frames import with_frame_arguments
from raydali.operators.images import MAX_EXTENT
from raydali.operators.planes import height_axis, planes_of


class GridMask(Op, name="grid_mask"):
    """Sets a regular grid of squares to 0, as the GridMask augmentation does.

    The squares are exact. DALI adds up steps along each row, so its edges can lie a pixel away.

    Args:
        images: Images or sequences, with layout HWC, CHW, HW, FHWC, FCHW, CFHW or FHW.
        tile: The pixels from one square to the next.
        ratio: A square's side, as a fraction of `tile`.
        angle: The radians by which the grid turns about the first pixel, counter-clockwise.
        shift_x: The pixels by which the grid moves along its own x axis.
        shift_y: Likewise along its y axis.
    """

    images: DataNode
    _: KW_ONLY
    tile: IntArgument = 100
    ratio: FloatArgument = 0.5
    angle: FloatArgument = 0.0
    shift_x: FloatArgument = 0.0
    shift_y: FloatArgument = 0.0

    def check(self) -> None:
        self.require_within("tile", 1, MAX_EXTENT)
        self.require_within("ratio", 0, 1)

    @with_frame_arguments
    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        tiles, ratios = context.scalars_within("tile", 1, MAX_EXTENT), context.scalars_within("ratio", 0, 1)
        angles, *shifts = moves = [
            context.scalars(name, np.float64) for name in ("angle", "shift_x", "shift_y")
        ]
        if not np.isfinite(moves).all():
            raise OperatorError("`angle`, `shift_x` and `shift_y` must be finite.")
        grids = np.column_stack(
            [np.cos(angles), np.sin(angles), *np.fmod(shifts, tiles), tiles, ratios * tiles]
        )
        planes, rows = planes_of(images.shapes, height_axis(images))
        jobs = jobs_of(planes, planes)
        out = context.kernel(allocate)(jobs, images.dtype)
        buffers = images.data.view(np.uint8), out.view(np.uint8)
        context.kernel(mask_grid)(*buffers, in_bytes(jobs, images.dtype), grids[rows].astype(np.float32))
        return images.with_data(out)
