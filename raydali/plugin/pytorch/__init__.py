"""DALI's names for PyTorch."""

from raydali.ops.classes import class_of
from raydali.plugin.base_iterator import LastBatchPolicy
from raydali.plugin.pytorch import fn
from raydali.plugin.pytorch.iterators import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIRaggedIterator,
    feed_ndarray,
    to_torch_type,
)

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIRaggedIterator",
    "LastBatchPolicy",
    "TorchPythonFunction",
    "feed_ndarray",
    "fn",
    "to_torch_type",
]

TorchPythonFunction = class_of("torch_python_function", fn.torch_python_function, __name__)
