"""Operators that read datasets."""

from raydali.graph.functions import multi_output_function_of
from raydali.operators.readers.file import File

__all__ = ["file"]

file = multi_output_function_of(File)
