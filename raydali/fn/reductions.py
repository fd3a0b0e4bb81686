"""Operators that reduce each sample along some of its axes."""

from raydali.graph.functions import function_of
from raydali.operators.tensors.reductions import (
    Max,
    Mean,
    MeanSquare,
    Min,
    RootMeanSquare,
    StdDev,
    Sum,
    Variance,
)

__all__ = ["max", "mean", "mean_square", "min", "rms", "std_dev", "sum", "variance"]

max = function_of(Max)
mean = function_of(Mean)
mean_square = function_of(MeanSquare)
min = function_of(Min)
rms = function_of(RootMeanSquare)
std_dev = function_of(StdDev)
sum = function_of(Sum)
variance = function_of(Variance)
