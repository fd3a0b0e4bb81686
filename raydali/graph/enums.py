"""The enumerations that operators take as arguments. Names and values are DALI's."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class _Named(enum.IntEnum):
    def __repr__(self) -> str:
        return f"types.{self.name}"

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __bool__(self) -> bool:
        """As in DALI, so that `dtype or types.FLOAT` keeps UINT8, whose value is 0."""
        return True


class DALIDataType(_Named):
    """The type of a tensor's elements."""

    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    UINT64 = 3
    INT8 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    FLOAT16 = 8
    FLOAT = 9
    FLOAT64 = 10
    BOOL = 11

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype("float32" if self is DALIDataType.FLOAT else self.name.lower())

    @classmethod
    def of(cls, dtype: DTypeLike) -> DALIDataType:
        name = np.dtype(dtype).name
        return cls.FLOAT if name == "float32" else cls[name.upper()]


# As an argument it asks for the default, which is what None does.
DALIDataType.NO_TYPE = None  # type: ignore[attr-defined]


class DALIImageType(_Named):
    """A colour space."""

    RGB = 0
    BGR = 1
    GRAY = 2
    YCbCr = 3
    ANY_DATA = 4


class DALIInterpType(_Named):
    """A resampling filter."""

    INTERP_NN = 0
    INTERP_LINEAR = 1
    INTERP_CUBIC = 2
    INTERP_LANCZOS3 = 3
    INTERP_TRIANGULAR = 4
    INTERP_GAUSSIAN = 5
