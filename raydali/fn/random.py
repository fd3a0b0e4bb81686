"""Operators that draw random numbers, keyed by seed, operator, epoch and position."""

from raydali.graph.functions import function_of
from raydali.operators.random import CoinFlip, Normal, Uniform

__all__ = ["coin_flip", "normal", "uniform"]

coin_flip = function_of(CoinFlip)
normal = function_of(Normal)
uniform = function_of(Uniform)
