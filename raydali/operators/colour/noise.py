"""`fn.noise`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch
from raydali.cpu.colour.noise import add_gaussian_noise
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, RandomOp
from raydali.operators.context import Context
from raydali.operators.planes import require_numbers


class GaussianNoise(RandomOp, name="noise.gaussian"):
    """Adds normally distributed noise to every element. The CPU and the GPU draw the same noise.

    Args:
        data: Any batch of numbers. The output has its type, so integers are rounded and clamped.
        mean: The noise's mean.
        stddev: Its standard deviation.
    """

    data: DataNode
    _: KW_ONLY
    mean: FloatArgument = 0.0
    stddev: FloatArgument = 1.0

    def check(self) -> None:
        self.require_within("stddev", 0)

    def run(self, context: Context) -> Batch:
        batch = context.input(self.data)
        require_numbers(batch.dtype)
        moments = np.column_stack([context.scalars("mean"), context.scalars_within("stddev", 0)])
        return batch.with_data(context.kernel(add_gaussian_noise)(batch, context.draws(self.seed), moments))
