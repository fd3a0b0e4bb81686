"""Describes the features that `fn.readers.tfrecord` takes from each `Example`."""

from collections.abc import Sequence
from typing import Any

from raydali.errors import ArgumentError
from raydali.sources.records.example import Feature, FeatureType

__all__ = ["Feature", "FixedLenFeature", "VarLenFeature", "float32", "int64", "string"]

int64, string, float32 = FeatureType.INT64, FeatureType.STRING, FeatureType.FLOAT32


def FixedLenFeature(shape: Sequence[int], dtype: int, default_value: Any = None) -> Feature:
    """A feature of one shape. A string is returned as its bytes, in one dimension.

    A record without the feature gives `default_value`, or is a bad sample where that is None.
    """
    return Feature.checked(shape, dtype, default_value, is_fixed=True)


def VarLenFeature(*arguments: Any) -> Feature:
    """A list of numbers: `VarLenFeature(dtype, default)` or `VarLenFeature(partial_shape, dtype, default)`.

    The first dimension is as long as the data needs, and 0 in a record without the feature. The default is
    therefore never used, and may be left out.
    """
    if arguments and isinstance(arguments[0], int):
        arguments = ((), *arguments)
    if len(arguments) not in (2, 3):
        raise ArgumentError("VarLenFeature takes ([partial_shape,] dtype[, default_value]).")
    return Feature.checked(arguments[0], arguments[1], None, is_fixed=False)
