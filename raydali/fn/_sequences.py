"""Operators on sequences."""

from raydali.graph.functions import function_of, multi_output_function_of
from raydali.operators.sequences import ElementExtract, PerFrame, SequenceRearrange

__all__ = ["element_extract", "per_frame", "sequence_rearrange"]

element_extract = multi_output_function_of(ElementExtract)
per_frame = function_of(PerFrame)
sequence_rearrange = function_of(SequenceRearrange)
