"""Operators that read files which other operators name."""

from raydali.graph.functions import function_of
from raydali.operators.read_file import ReadFile

__all__ = ["read"]

read = function_of(ReadFile)
