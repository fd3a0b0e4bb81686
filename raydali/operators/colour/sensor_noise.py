"""`fn.noise.shot` and `fn.noise.salt_and_pepper`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch
from raydali.cpu.colour.sensor_noise import add_salt_and_pepper, add_shot_noise
from raydali.cpu.jobs import allocate, jobs_of
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, RandomOp
from raydali.operators.context import Context
from raydali.operators.planes import require_numbers
from raydali.operators.tensors.slicing import fill_in_type

_LARGEST = float(np.finfo(np.float32).max)


class ShotNoise(RandomOp, name="noise.shot"):
    """Replaces each element with `factor` times a Poisson count, whose mean is the element over `factor`.

    Negative elements become 0. The CPU and the GPU draw the same noise.

    Args:
        data: Any batch of numbers. The output has its type, so integers are rounded and clamped.
        factor: What one photon adds. The larger it is, the stronger the noise, and 0 adds none.
    """

    data: DataNode
    _: KW_ONLY
    factor: FloatArgument = 20.0

    def check(self) -> None:
        self.require_within("factor", 0, _LARGEST)

    def run(self, context: Context) -> Batch:
        batch = context.input(self.data)
        require_numbers(batch.dtype)
        factors = context.scalars_within("factor", 0, _LARGEST).astype(np.float64)
        columns = np.ones((len(batch), 3), np.int64)
        columns[:, 0] = np.diff(batch.offsets)
        jobs = jobs_of(columns, columns)
        out = context.kernel(allocate)(jobs, batch.dtype)
        context.kernel(add_shot_noise)(batch.data, out, jobs, context.draws(self.seed), factors)
        return batch.with_data(out)


class SaltAndPepperNoise(RandomOp, name="noise.salt_and_pepper"):
    """Replaces random pixels with one of two values. The CPU and the GPU draw the same noise.

    Args:
        data: Any batch of numbers. Without a layout, the last axis holds the channels.
        prob: The chance that a pixel is replaced.
        salt_vs_pepper: The chance that it then becomes salt, rather than pepper.
        salt_val: By default an integer type's greatest value, or else 1.
        pepper_val: By default an integer type's least value, or else -1.
        per_channel: Decides for each channel of a pixel apart.
    """

    data: DataNode
    _: KW_ONLY
    prob: FloatArgument = 0.05
    salt_vs_pepper: FloatArgument = 0.5
    salt_val: FloatArgument | None = None
    pepper_val: FloatArgument | None = None
    per_channel: bool = False

    def check(self) -> None:
        self.require_within("prob", 0, 1)
        self.require_within("salt_vs_pepper", 0, 1)

    def run(self, context: Context) -> Batch:
        batch = context.input(self.data)
        require_numbers(batch.dtype)
        chances, salt = (
            context.scalars_within(name, 0, 1).astype(np.float64) for name in ("prob", "salt_vs_pepper")
        )
        limits = (np.column_stack([chances * salt, chances]) * 2**32).astype(np.int64)
        extreme = 1 if batch.dtype.kind == "f" else np.inf
        values = [
            context.scalars("salt_val", np.float64, extreme),
            context.scalars("pepper_val", np.float64, -extreme),
        ]
        axis = batch.layout.find("C") if batch.layout else batch.ndim - 1
        if self.per_channel or axis < 0:
            axis = batch.ndim
        parts = batch.shapes[:, :axis], batch.shapes[:, axis + 1 :], batch.shapes[:, axis : axis + 1]
        planes = np.column_stack([part.prod(axis=1) for part in parts])
        out, fills = batch.data.copy(), fill_in_type(np.column_stack(values), batch.dtype)
        context.kernel(add_salt_and_pepper)(
            out, jobs_of(planes, planes), context.draws(self.seed), limits, fills
        )
        return batch.with_data(out)
