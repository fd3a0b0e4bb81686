"""Operators that read files which other operators name."""

from raydali.graph.functions import function_of
from raydali.operators.readers.file import ReadFile

__all__ = ["read"]

read = function_of(ReadFile)
