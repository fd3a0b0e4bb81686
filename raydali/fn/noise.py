"""Operators that add noise."""

from raydali.graph.functions import function_of
from raydali.operators.colour.noise import GaussianNoise

__all__ = ["gaussian"]

gaussian = function_of(GaussianNoise)
