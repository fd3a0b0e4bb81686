"""`fn.reductions` and `fn.normalize`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.cpu.reduce import Reduction, reduce_axes
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.terms import Step, Term, converted, saturated, step, where
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument
from raydali.operators.context import Context
from raydali.operators.conversion import cast
from raydali.operators.selection import Selection
from raydali.operators.tensors.axes import Axes, layout_of
from raydali.operators.tensors.expression import Operand, expression, pointwise
from raydali.operators.values import Value, realise

_FLOAT, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Reduce(Axes):
    """An operator that reduces each sample along some axes.

    Args:
        data: Any batch.
        axes: The axes to reduce. By default all.
        keep_dims: Whether those axes stay, with extent 1.
    """

    data: DataNode
    _: KW_ONLY
    keep_dims: bool = False

    def reduced(self, context: Context, batch: Batch, axes: list[int]) -> Value:
        """The result, with the axes kept."""
        raise TypeError(f"{type(self).__name__} names no reduction.")

    def run(self, context: Context) -> Batch:
        batch = context.input(self.data)
        unnamed = range(batch.ndim) if self.axis_names is None else ()
        axes = sorted(self.chosen_axes(context, batch.ndim, batch.layout, unnamed))
        result = realise(self.reduced(context, batch, axes))
        kept = [axis for axis in range(batch.ndim) if self.keep_dims or axis not in axes]
        return Batch(result.data, result.shapes[:, kept], layout_of(batch.layout, kept))


class Min(Reduce, name="reductions.min"):
    """Finds the least element."""

    reduction: ClassVar[Reduction] = "min"

    def reduced(self, context: Context, batch: Batch, axes: list[int]) -> Value:
        working = np.dtype({"bool": "uint8", "float16": "float32"}.get(batch.dtype.name, batch.dtype.name))
        return cast(context, _folded(context, batch, axes, self.reduction, working), batch.dtype)


class Max(Min, name="reductions.max"):
    """Finds the greatest element.

    Of no floats it is minus infinity, where DALI gives the lowest finite value.
    """

    reduction = "max"


class Sum(Reduce, name="reductions.sum"):
    """Adds elements up.

    Args:
        dtype: The output's type. By default a float keeps its type, and an integer widens to 64 bits.
    """

    _: KW_ONLY
    dtype: DALIDataType | None = None

    def reduced(self, context: Context, batch: Batch, axes: list[int]) -> Value:
        total = _total(context, batch, axes)
        if batch.dtype.kind == "f":
            return cast(context, total, batch.dtype if self.dtype is None else self.dtype.numpy)
        dtype = total.dtype if self.dtype is None else self.dtype.numpy
        return pointwise(context, lambda term: converted(term, dtype), total)


class Mean(Reduce, name="reductions.mean"):
    """Averages elements.

    Args:
        dtype: The output's type. By default `FLOAT`, or `FLOAT64` for an input of that type.
    """

    _: KW_ONLY
    dtype: DALIDataType | None = None

    squares: ClassVar[bool] = False
    takes_root: ClassVar[bool] = False

    def reduced(self, context: Context, batch: Batch, axes: list[int]) -> Value:
        dtype = _real(batch) if self.dtype is None else self.dtype.numpy
        summands = _squared_distances(context, batch, np.float32(0)) if self.squares else batch
        mean = _average(context, summands, axes)
        return pointwise(
            context, lambda term: saturated(step("sqrt", term) if self.takes_root else term, dtype), mean
        )


class MeanSquare(Mean, name="reductions.mean_square"):
    """Averages the squares of elements."""

    squares = True


class RootMeanSquare(MeanSquare, name="reductions.rms"):
    """Takes the root of the average of the squares of elements."""

    takes_root = True


class Variance(Reduce, name="reductions.variance"):
    """Averages the squares of the elements' distances from a mean.

    Args:
        mean: One number, or what `reductions.mean` gives for the same axes.
        ddof: What is taken off the number of elements before dividing by it.
    """

    mean: DataNode
    _: KW_ONLY
    ddof: int = 0

    takes_root: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        self.require_within("ddof", 0)

    def reduced(self, context: Context, batch: Batch, axes: list[int]) -> Value:
        mean, shapes = context.input(self.mean), batch.shapes.copy()
        shapes[:, axes] = 1
        sizes = mean.shapes.prod(axis=1)
        shapes[sizes == 1] = 1
        if (wrong := sizes != shapes.prod(axis=1)).any():
            given, due = (tuple(table[wrong][0].tolist()) for table in (mean.shapes, shapes))
            raise OperatorError(f"`mean` has the shape {given}, but reducing these axes gives {due}.")
        variance = _average(
            context, _squared_distances(context, batch, Batch(mean.data, shapes)), axes, self.ddof
        )
        return pointwise(
            context,
            lambda term: saturated(step("sqrt", term) if self.takes_root else term, _real(batch)),
            variance,
        )


class StdDev(Variance, name="reductions.std_dev"):
    """Takes the root of the average of the squares of the elements' distances from a mean."""

    takes_root = True


class Normalize(Axes, name="normalize"):
    """Computes `scale * (data - mean) / sqrt(stddev ** 2 + epsilon) + shift`.

    A mean or a deviation that is not given is measured along `axes`. Where the divisor is 0, the result is
    `shift`. With both given, nothing is measured, so `axes`, `batch` and `ddof` play no part.

    It adds in 64 bits and DALI in 32, so floats may differ from DALI's by 2e-5.

    Args:
        data: Any batch.
        axes: The axes to measure along. By default all, or those on which a given `mean` or `stddev` has
            extent 1.
        batch: Measures across the whole batch, on which each sample's result then depends.
        mean: One number, or a sample that broadcasts against the data.
        stddev: One number, or a sample that broadcasts against the data.
        ddof: What is taken off the number of elements, when the deviation is measured. If none are left,
            `epsilon` alone is the variance.
        epsilon: Is added to the variance.
        scale: Multiplies the normalised value.
        shift: Is added last.
        dtype: The output's type.
    """

    data: DataNode
    _: KW_ONLY
    batch: bool = False
    mean: FloatArgument | None = None
    stddev: FloatArgument | None = None
    ddof: int = 0
    epsilon: float = 0.0
    scale: float = 1.0
    shift: float = 0.0
    dtype: DALIDataType = DALIDataType.FLOAT

    @property
    def sees_whole_batch(self) -> bool:
        given = self.given("mean", "stddev")
        # The axes that a node implies are those on which it has extent 1 in every sample.
        implies_axes = len(given) == 1 and isinstance(getattr(self, given[0]), DataNode)
        return self.batch or (implies_axes and not self.given("axes", "axis_names"))

    def check(self) -> None:
        super().check()
        self.require_within("ddof", 0)
        self.require_within("epsilon", 0)
        if self.constant("stddev") == (0,) and not self.epsilon:
            raise ArgumentError("`stddev` must not be 0, unless there is an `epsilon`.")

    def run(self, context: Context) -> Value:
        mean, stddev = (np.float32(v) if isinstance(v, float) else v for v in (self.mean, self.stddev))
        data: Operand = self.data
        if mean is None or stddev is None:
            data = batch = context.input(self.data)
            axes = sorted(
                self.chosen_axes(context, batch.ndim, batch.layout, self._implied_axes(context, batch))
            )
        centre: Operand = self._measured(context, batch, axes, 0) if mean is None else mean
        if stddev is None:
            variance = self._measured(context, _squared_distances(context, batch, centre), axes, self.ddof)
            factor = pointwise(context, self._measured_factor, variance)
        else:
            factor = pointwise(context, self._given_factor, stddev)

        def formula(value: Term, middle: Term, times: Term) -> Term:
            distance = step("subtract", converted(value, _FLOAT), converted(middle, _FLOAT))
            return saturated(
                step("add", step("multiply", distance, times), np.float32(self.shift)), self.dtype.numpy
            )

        result = expression(context, formula, data, centre, realise(factor))
        if not np.array_equal(result.shapes, context.peek(self.data).shapes):
            raise OperatorError("`mean` and `stddev` must not be larger than the samples.")
        return result

    def _measured_factor(self, variance: Term) -> Term:
        is_finite = step("less", variance, np.float32("inf"))  # It is not where `ddof` leaves no elements.
        return self._scale_over(self._widened(where(is_finite, variance, variance.dtype.type(0))))

    def _given_factor(self, stddev: Term) -> Term:
        stddev = converted(stddev, _FLOAT)
        return self._scale_over(self._widened(_square(stddev)) if self.epsilon else stddev)

    def _widened(self, variance: Term) -> Term:
        return step("sqrt", step("add", variance, np.float32(self.epsilon)))

    def _scale_over(self, stddev: Term) -> Term:
        factor = converted(step("divide", np.float32(self.scale), stddev), _FLOAT)
        return where(step("equal", stddev, np.float32(0)), np.float32(0), factor)

    def _implied_axes(self, context: Context, batch: Batch) -> Sequence[int]:
        for given in (self.mean, self.stddev):
            if isinstance(given, DataNode):
                shapes = context.peek(given).shapes
                varying = np.flatnonzero((shapes != 1).any(axis=0)) + batch.ndim - shapes.shape[1]
                return [axis for axis in range(batch.ndim) if axis not in varying]
        return range(batch.ndim)

    def _measured(self, context: Context, batch: Batch, axes: list[int], ddof: int) -> Batch | Selection:
        if not self.batch:
            return _average(context, batch, axes, ddof)
        totals = _total(context, batch, axes)
        if not totals.is_uniform:
            raise OperatorError(
                "With `batch=True`, the samples must agree on the axes that are not measured."
            )
        stacked = Batch(totals.data, np.array([[len(totals), *totals.shapes[0]]]))
        total = replace(_total(context, stacked, [0]), shapes=totals.shapes[:1])
        count = batch.shapes[:, axes].prod(axis=1).sum(keepdims=True)
        return Selection(
            _divided(context, total, count - ddof), np.zeros(len(batch), np.int64), context.on_gpu
        )


def _folded(
    context: Context, batch: Batch, axes: list[int], reduction: Reduction, dtype: np.dtype[Any]
) -> Batch:
    shapes = batch.shapes.copy()
    shapes[:, axes] = 1
    return Batch(context.kernel(reduce_axes)(batch, axes, reduction, dtype), shapes)


def _total(context: Context, batch: Batch, axes: list[int]) -> Batch:
    """Sums in 64 bits, which are exact for integers and leave floats with one rounding."""
    return _folded(context, batch, axes, "sum", np.dtype(f"{batch.dtype.kind.replace('b', 'u')}8"))


def _average(context: Context, batch: Batch, axes: list[int], ddof: int = 0) -> Batch:
    return _divided(context, _total(context, batch, axes), batch.shapes[:, axes].prod(axis=1) - ddof)


def _divided(context: Context, totals: Batch, counts: HostArray) -> Batch:
    divisors = Batch.from_dense(counts.clip(0).astype(_DOUBLE))
    return realise(pointwise(context, lambda total, count: step("divide", total, count), totals, divisors))


def _squared_distances(context: Context, batch: Batch, mean: Operand) -> Batch:
    def formula(value: Term, middle: Term) -> Term:
        return _square(step("subtract", converted(value, _real(batch)), converted(middle, _real(batch))))

    return realise(pointwise(context, formula, batch, mean))


def _square(term: Term) -> Term:
    return Step("square", term.dtype, (term,))


def _real(batch: Batch) -> np.dtype[Any]:
    return _DOUBLE if batch.dtype == _DOUBLE else _FLOAT
