"""Operators on tensors of any kind."""

from raydali.graph.functions import function_of
from raydali.operators.conversion import Cast, Copy, Reshape

__all__ = ["cast", "copy", "reshape"]

cast = function_of(Cast)
copy = function_of(Copy)
reshape = function_of(Reshape)
