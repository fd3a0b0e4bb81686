"""`fn.random`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray, Ints, saturate
from raydali.cpu.arrange import assemble
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, FloatsArgument, IntsArgument, RandomOp
from raydali.operators.context import Context
from raydali.order.draws import Draws, derive_key

_CHANCE_SLACK = 1e-4


class Shaped(RandomOp):
    """An operator that makes a given number of draws for each sample.

    Args:
        shape_like: A batch whose shapes the draws take.
        shape: The shape of each sample's draws. By default there is one, with no axes.
    """

    _: KW_ONLY
    shape: IntsArgument | None = None

    def check(self) -> None:
        self.require_at_most_one("shape_like", "shape")
        self.require_within("shape", 0)

    def shapes(self, context: Context, shape_like: DataNode | None) -> Ints:
        if shape_like is not None:
            return context.peek(shape_like).shapes
        shapes = context.per_sample("shape", np.int64, default=())
        if (shapes < 0).any():
            raise OperatorError("`shape` must not be negative.")
        return shapes


class Distribution(Shaped):
    """An operator whose output is random numbers.

    Args:
        dtype: The output's type.
    """

    shape_like: DataNode | None = None
    _: KW_ONLY
    dtype: DALIDataType = DALIDataType.FLOAT

    def sample(self, context: Context, draws: Draws, count: int) -> HostArray:
        """`count` numbers for each sample. The first ones must not depend on `count`."""
        raise TypeError(f"{type(self).__name__} names no distribution.")

    def run(self, context: Context) -> Batch:
        shapes = self.shapes(context, self.shape_like)
        sizes = shapes.prod(axis=1)
        numbers = self.sample(context, context.draws(self.seed), int(sizes.max()))
        return Batch(saturate(_first_of_each(numbers, sizes), self.dtype.numpy), shapes)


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


class Beta(Distribution, name="random.beta"):
    """Draws numbers between 0 and 1 from a beta distribution.

    Args:
        alpha: Its first parameter, which pulls towards 1.
        beta: Its second, which pulls towards 0.
    """

    _: KW_ONLY
    alpha: FloatArgument = 1.0
    beta: FloatArgument = 1.0

    def check(self) -> None:
        super().check()
        for name in ("alpha", "beta"):
            if not all(0 < value < np.inf for value in self.constant(name) or ()):
                raise ArgumentError(f"`{name}` must be positive, but is {getattr(self, name)}.")
        if self.dtype.numpy.kind != "f":
            raise ArgumentError("`dtype` must be a floating-point type.")

    def sample(self, context: Context, draws: Draws, count: int) -> HostArray:
        alpha, beta = (context.scalars(name, np.float64)[:, None] for name in ("alpha", "beta"))
        if not ((alpha > 0) & (beta > 0) & np.isfinite(alpha + beta)).all():
            raise OperatorError("`alpha` and `beta` must be positive.")
        return beta_draws(draws, alpha, beta, count)


class Choice(Shaped, name="random.choice"):
    """Draws from given elements, with replacement.

    Args:
        a: The elements, along the first axis, or a number n to draw from 0 to n - 1. The output has its type.
        p: Each element's chance. They must add up to 1. By default all are equally likely.
    """

    a: DataNode
    shape_like: DataNode | None = None
    _: KW_ONLY
    p: FloatsArgument | None = None

    def check(self) -> None:
        super().check()
        self.require_within("p", 0, 1)
        if (chances := self.constant("p")) is not None and abs(sum(chances) - 1) > _CHANCE_SLACK:
            raise ArgumentError(f"`p` must add up to 1, but adds up to {sum(chances):g}.")

    def run(self, context: Context) -> Batch:
        elements, shapes = context.host(self.a), self.shapes(context, self.shape_like)
        if not elements.ndim and elements.dtype.kind not in "iu":
            raise OperatorError(f"A lone number to choose below must be an integer, but is {elements.dtype}.")
        counts = elements.shapes[:, 0] if elements.ndim else elements.data.astype(np.int64)
        if counts.min() < 1:
            raise OperatorError("There must be at least one element to choose from.")
        sizes = shapes.prod(axis=1)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        uniform = _first_of_each(context.draws(self.seed).uniform(int(sizes.max())), sizes)
        if self.p is None:
            chosen = (uniform * counts[rows]).astype(np.int64)
        else:
            chosen = _weighted(self._cumulative_chances(context, counts), counts, rows, uniform)
        if not elements.ndim:
            return Batch(chosen.astype(elements.dtype), shapes)
        widths = elements.shapes[:, 1:].prod(axis=1)[rows]
        starts = elements.offsets[rows] + chosen * widths
        data = (
            elements.data[starts]
            if elements.ndim == 1
            else assemble([elements.data], 0 * rows, starts, widths, None)
        )
        return Batch(data, np.hstack([shapes, elements.shapes[:, 1:]]))

    def _cumulative_chances(self, context: Context, counts: Ints) -> HostArray:
        """One row a sample, which reaches exactly 1 at its last element and stays there."""
        given = (
            context.host(self.p)
            if isinstance(self.p, DataNode)
            else Batch.from_dense(context.per_sample("p"))
        )
        if (wrong := (sizes := np.diff(given.offsets)) != counts).any():
            raise OperatorError(f"`p` has {sizes[wrong][0]} chances for {counts[wrong][0]} elements.")
        chances = np.zeros((len(counts), counts.max()))
        chances[np.arange(counts.max()) < counts[:, None]] = given.data
        totals = chances.cumsum(axis=1)
        if not ((chances >= 0).all() and (abs(totals[:, -1] - 1) <= _CHANCE_SLACK).all()):
            raise OperatorError("`p` must not be negative, and must add up to 1.")
        return np.asarray(totals / totals[:, -1:])


def beta_draws(draws: Draws, alpha: HostArray, beta: HostArray, count: int) -> HostArray:
    """`count` numbers a position from Beta(alpha, beta). They use up none of `draws`' own numbers."""
    first, second = (
        _log_gamma_draws(draws, "alpha", alpha, count),
        _log_gamma_draws(draws, "beta", beta, count),
    )
    return np.asarray(np.exp(first - np.logaddexp(first, second)))


def _log_gamma_draws(draws: Draws, name: str, shape: HostArray, count: int) -> HostArray:
    """Logarithms of gamma variates, by Marsaglia and Tsang's method. The variates can underflow."""

    def stream(*parts: int | str) -> Draws:
        return Draws(derive_key(draws.key, name, *parts), draws.positions)

    # The method needs a shape of 1 or more, so it draws for shape + 1, and a uniform power makes up for that.
    level = shape + 2 / 3
    result, attempt = np.full((len(shape), count), np.nan), 0
    while (missing := np.isnan(result)).any():
        normal, uniform = stream("normal", attempt).normal(count), stream("uniform", attempt).uniform(count)
        cube = (1 + normal / np.sqrt(9 * level)) ** 3
        with np.errstate(all="ignore"):
            accepted = np.log1p(-uniform) < normal**2 / 2 + level * (1 - cube + np.log(cube))
            np.copyto(result, np.log(level * cube), where=missing & accepted)
        attempt += 1
    return np.asarray(result + np.log1p(-stream("power").uniform(count)) / shape)


def _weighted(cumulative: HostArray, counts: Ints, rows: Ints, uniform: HostArray) -> Ints:
    """For each draw, the first element whose cumulative chance exceeds it, by bisection."""
    low, high = np.zeros_like(rows), counts[rows] - 1
    while (low < high).any():
        middle = (low + high) // 2
        is_above = cumulative[rows, middle] > uniform
        low, high = np.where(is_above, low, middle + 1), np.where(is_above, middle, high)
    return low


def _first_of_each(numbers: HostArray, sizes: Ints) -> HostArray:
    """The first `sizes[r]` numbers of each row r, laid end to end."""
    count = numbers.shape[1]
    return numbers.ravel() if sizes.min() == count else numbers[np.arange(count) < sizes[:, None]]
