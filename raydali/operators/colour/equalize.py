"""`fn.equalize`."""

import numpy as np

from raydali.batch import Batch
from raydali.cpu.colour.levels import Rule, map_levels
from raydali.cpu.jobs import allocate, jobs_of
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.planes import height_axis, planes_of, require_uint8


class Equalize(Op, name="equalize"):
    """Flattens the histogram of each channel of each image. A channel with only one level stays as it is.

    Args:
        images: uint8 images or sequences, with layout HWC, CHW, HW, FHWC, FCHW, CFHW or FHW.
    """

    images: DataNode

    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        require_uint8(images.dtype)
        planes, _ = planes_of(images.shapes, height_axis(images))
        jobs = jobs_of(planes, planes)
        out = context.kernel(allocate)(jobs, images.dtype)
        rules, unused = np.full(len(jobs), Rule.EQUALIZE), np.zeros(len(jobs), np.float32)
        context.kernel(map_levels)(images.data, out, jobs, rules, unused)
        return images.with_data(out)
