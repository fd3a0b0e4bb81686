"""`fn.random`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.draws import first_of_each, standard_numbers
from raydali.cpu.pointwise import computed
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.terms import Term, converted, looked_up, saturated, step
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, IntsArgument, RandomOp
from raydali.operators.context import Context
from raydali.operators.sizes import require_countable
from raydali.operators.tensors.expression import pointwise
from raydali.operators.values import Value
from raydali.order.draws import Draws, derive_key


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
        if self.shape is None:
            return np.empty((context.batch_size, 0), np.int64)
        shapes = context.per_sample("shape", np.int64)
        require_countable(shapes)
        return shapes


class Distribution(Shaped):
    """An operator whose output is random numbers.

    Args:
        dtype: The output's type.
    """

    shape_like: DataNode | None = None
    _: KW_ONLY
    dtype: DALIDataType = DALIDataType.FLOAT

    def drawn(
        self, context: Context, formula: Callable[..., Term], *parameters: HostArray, normal: bool = False
    ) -> Value:
        """`formula` of each element's uniform or normal number, and of its sample's parameters."""
        shapes, draws = self.shapes(context, self.shape_like), context.draws(self.seed)

        def typed(*terms: Term) -> Term:
            return saturated(formula(*terms), self.dtype.numpy)

        if not (shapes.shape[1] or context.on_gpu):  # Recipes draw dozens of lone numbers a batch.
            return Batch(
                computed(typed((draws.normal if normal else draws.uniform)(1)[:, 0], *parameters)), shapes
            )
        numbers = context.kernel(standard_numbers)(draws, shapes.prod(axis=1), normal)
        operands = (Batch.from_dense(each) if len(each) > 1 else each[0] for each in parameters)
        return pointwise(context, typed, Batch(numbers, shapes), *operands)

    def parameter(self, context: Context, name: str, *bounds: float) -> HostArray:
        """An argument as one float32 a sample, within any `bounds`, or as a single one if constant."""
        if (constant := self.constant(name)) is not None:
            return np.array(constant, np.float32)
        return context.scalars_within(name, *bounds) if bounds else context.scalars(name)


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

    def run(self, context: Context) -> Value:
        if self.values is not None:
            return self._from_values(context)

        def spread(uniform: Term, low: Term, width: Term, top: Term) -> Term:
            return step("min", step("add", low, step("multiply", width, uniform)), top)

        if isinstance(self.range, DataNode):
            return self.drawn(context, spread, *self._span(context.per_sample("range", np.float64)))
        return self.drawn(context, spread, *self._constant_span)

    @functools.cached_property
    def _constant_span(self) -> tuple[HostArray, ...]:
        return self._span(np.array([self.constant("range") or (-1, 1)], np.float64))

    def _span(self, bounds: HostArray) -> tuple[HostArray, ...]:
        """Each range's start, its width, and the most that a number from it may be."""
        if bounds.shape[1] != 2 or not (bounds[:, 0] <= bounds[:, 1]).all():
            raise OperatorError("`range` must be (low, high) for every sample.")
        low, high = bounds.T
        top, dtype = high, self.dtype.numpy
        if dtype.kind == "f":  # Rounding to the output's type must not reach the bound.
            top = np.nextafter(high.astype(dtype), low.astype(dtype)).astype(np.float64)
        return low, high - low, top

    def _from_values(self, context: Context) -> Value:
        table = context.per_sample("values", np.float64)[: None if isinstance(self.values, DataNode) else 1]
        if not (count := table.shape[1]):
            raise OperatorError("`values` must not be empty.")

        def chosen(uniform: Term, first: Term) -> Term:
            place = converted(step("multiply", uniform, np.float64(count)), np.int64)
            return looked_up(table.ravel(), step("add", first, place))

        return self.drawn(context, chosen, np.arange(len(table)) * count)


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

    def run(self, context: Context) -> Value:
        chances = self.parameter(context, "probability", 0, 1)
        return self.drawn(context, functools.partial(step, "less"), chances)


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

    def run(self, context: Context) -> Value:
        def formula(normal: Term, mean: Term, stddev: Term) -> Term:
            return step("add", mean, step("multiply", stddev, normal))

        moments = self.parameter(context, "mean"), self.parameter(context, "stddev", 0)
        return self.drawn(context, formula, *moments, normal=True)


class Beta(Distribution, name="random.beta"):
    """Draws numbers between 0 and 1 from a beta distribution, on the host.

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

    def run(self, context: Context) -> Batch:
        alpha, beta = (context.scalars(name, np.float64)[:, None] for name in ("alpha", "beta"))
        if not ((alpha > 0) & (beta > 0) & np.isfinite(alpha + beta)).all():
            raise OperatorError("`alpha` and `beta` must be positive.")
        shapes = self.shapes(context, self.shape_like)
        sizes = shapes.prod(axis=1)
        numbers = beta_draws(context.draws(self.seed), alpha, beta, int(sizes.max()))
        return Batch(first_of_each(numbers, sizes).astype(self.dtype.numpy), shapes)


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
