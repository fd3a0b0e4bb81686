"""Operators that draw random numbers, keyed by seed, operator, epoch and position."""

from raydali.graph.functions import function_of
from raydali.operators.choice import Choice
from raydali.operators.random import Beta, CoinFlip, Normal, Uniform

__all__ = ["beta", "choice", "coin_flip", "normal", "uniform"]

beta = function_of(Beta)
choice = function_of(Choice)
coin_flip = function_of(CoinFlip)
normal = function_of(Normal)
uniform = function_of(Uniform)
