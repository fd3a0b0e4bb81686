"""Deterministic GPU data loading on Ray, with pipelines written as in NVIDIA DALI."""

from raydali import data, fn, math, ops, tensors, tfrecord, types
from raydali.errors import RaydaliError, SampleError
from raydali.graph.indexing import newaxis
from raydali.loading.iterator import DistributedIterator
from raydali.pipeline import Pipeline, pipeline_def

__all__ = [
    "DistributedIterator",
    "Pipeline",
    "RaydaliError",
    "SampleError",
    "data",
    "fn",
    "math",
    "newaxis",
    "ops",
    "pipeline_def",
    "tensors",
    "tfrecord",
    "types",
]
__version__ = "0.1.0"
