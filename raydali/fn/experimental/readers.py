"""Operators that read datasets."""

from raydali.graph.functions import multi_output_function_of
from raydali.operators.video.readers import ExperimentalVideo

__all__ = ["video"]

video = multi_output_function_of(ExperimentalVideo)
