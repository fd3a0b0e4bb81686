"""`fn.random`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray, Ints, saturate
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, IntsArgument, RandomOp
from raydali.operators.context import Context
from raydali.order.draws import Draws


class Distribution(RandomOp):
    """An operator whose output is random numbers.

    Args:
        shape_like: A batch whose shapes the output takes.
        shape: Each sample's shape. By default one number.
        dtype: The output's type.
    """

    shape_like: DataNode | None = None
    _: KW_ONLY
    shape: IntsArgument | None = None
    dtype: DALIDataType = DALIDataType.FLOAT

    def sample(self, context: Context, draws: Draws, count: int) -> HostArray:
        """`count` numbers for each sample. The first ones must not depend on `count`."""
        raise TypeError(f"{type(self).__name__} names no distribution.")

    def check(self) -> None:
        self.require_at_most_one("shape_like", "shape")
        self.require_within("shape", 0)

    def run(self, context: Context) -> Batch:
        shapes = self._shapes(context)
        sizes = shapes.prod(axis=1)
        count = int(sizes.max())
        numbers = self.sample(context, context.draws(self.seed), count)
        numbers = numbers.ravel() if sizes.min() == count else numbers[np.arange(count) < sizes[:, None]]
        return Batch(saturate(numbers, self.dtype.numpy), shapes)

    def _shapes(self, context: Context) -> Ints:
        if self.shape_like is not None:
            return context.peek(self.shape_like).shapes
        shapes = context.per_sample("shape", np.int64, default=())
        if (shapes < 0).any():
            raise OperatorError("`shape` must not be negative.")
        return shapes


class Uniform(Distribution, name="random.uniform"):
    """Draws numbers evenly from a range, or from a list. An integer `dtype` rounds those from a range.

    Args:
        range: The lowest number, and the bound that all stay under. By default (-1, 1).
        values: The numbers to choose from, in place of `range`.
    """

    _: KW_ONLY
    range: Sequence[float] | DataNode | None = None
    values: Sequence[float] | DataNode | None = None

    def check(self) -> None:
        super().check()
        self.require_at_most_one("range", "values")
        self.require_length("range", 2)
        if (bounds := self.constant("range")) and bounds[0] > bounds[1]:
            raise ArgumentError(f"`range` must be (low, high), but is {bounds}.")
        if self.constant("values") == ():
            raise ArgumentError("`values` must not be empty.")

    def sample(self, context: Context, draws: Draws, count: int) -> HostArray:
        uniform = draws.uniform(count)
        if self.values is not None:
            values = context.per_sample("values", np.float64)
            return np.take_along_axis(values, (uniform * values.shape[1]).astype(np.int64), axis=1)
        bounds = context.per_sample("range", np.float64, default=(-1, 1))
        if bounds.shape[1] != 2:
            raise OperatorError(f"`range` needs 2 values a sample, but has {bounds.shape[1]}.")
        low, high = bounds[:, :1], bounds[:, 1:]
        numbers = low + (high - low) * uniform
        if self.dtype.numpy.kind == "f":  # Rounding to the output's type must not reach the bound.
            below = np.nextafter(high.astype(self.dtype.numpy), low.astype(self.dtype.numpy))
            numbers = np.minimum(numbers, below)
        return np.asarray(numbers)


class CoinFlip(Distribution, name="random.coin_flip"):
    """Draws 1 or 0.

    Args:
        probability: The chance of a 1.
    """

    _: KW_ONLY
    probability: FloatArgument = 0.5
    dtype: DALIDataType = DALIDataType.INT32

    def check(self) -> None:
        super().check()
        self.require_within("probability", 0, 1)

    def sample(self, context: Context, draws: Draws, count: int) -> HostArray:
        return np.asarray(draws.uniform(count) < context.scalars("probability")[:, None])


class Normal(Distribution, name="random.normal"):
    """Draws numbers from a normal distribution.

    Args:
        mean: Its mean.
        stddev: Its standard deviation.
    """

    _: KW_ONLY
    mean: FloatArgument = 0.0
    stddev: FloatArgument = 1.0

    def check(self) -> None:
        super().check()
        self.require_within("stddev", 0)

    def sample(self, context: Context, draws: Draws, count: int) -> HostArray:
        mean, stddev = context.scalars("mean")[:, None], context.scalars("stddev")[:, None]
        return np.asarray(mean + stddev * draws.normal(count))
