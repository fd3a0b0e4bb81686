"""Deterministic GPU data loading on Ray, with pipelines written as in NVIDIA DALI."""

from raydali import backend, data, data_node, fn, math, ops, tensors, tfrecord, types
from raydali.errors import RaydaliError, SampleError
from raydali.graph.hints import OperatorConcurrency, StreamPolicy
from raydali.graph.indexing import newaxis
from raydali.loading.iterator import DistributedIterator
from raydali.pipeline import Pipeline, pipeline_def

__all__ = [
    "DistributedIterator",
    "OperatorConcurrency",
    "Pipeline",
    "RaydaliError",
    "SampleError",
    "StreamPolicy",
    "backend",
    "data",
    "data_node",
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
