"""The types that numbers and arrays have in a pipeline."""

from __future__ import annotations

import builtins
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import saturate
from raydali.errors import ArgumentError
from raydali.graph.enums import DALIDataType


@dataclass(frozen=True, init=False, eq=False)
class ScalarConstant:
    """A number with a type of its own, which decides the type of arithmetic that it takes part in.

    Args:
        value: The number. For an integer type, its fraction is dropped.
        dtype: Its type. By default `BOOL`, `INT32` or `FLOAT`.
    """

    value: builtins.bool | int | float
    dtype: DALIDataType

    def __init__(self, value: builtins.bool | int | float, dtype: DALIDataType | None = None) -> None:
        if not isinstance(value, numbers.Real | np.bool_):
            raise ArgumentError(f"A scalar constant must be a number, but is {value!r}.")
        dtype = DALIDataType.of(scalar_of(value).dtype) if dtype is None else DALIDataType(dtype)
        number = {"b": bool, "f": float}.get(dtype.numpy.kind, int)(value)
        if dtype.numpy.kind in "iu" and not np.iinfo(dtype.numpy).min <= number <= np.iinfo(dtype.numpy).max:
            raise ArgumentError(f"The constant {value} is out of range for {dtype.numpy}.")
        vars(self).update(value=number, dtype=dtype)

    def __bool__(self) -> builtins.bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __eq__(self, other: object) -> builtins.bool:
        if getattr(other, "__array_ufunc__", True) is None:  # As with arrays, a node does the comparing.
            return NotImplemented
        return self.value == (other.value if isinstance(other, ScalarConstant) else other)

    def __hash__(self) -> int:
        return hash(self.value)

    def __getattr__(self, name: str) -> Any:
        """`uint8()`, `float32()`, `bool()` and so on give the same number with that type."""
        for dtype in DALIDataType:
            if dtype.numpy.name == name:
                return lambda: ScalarConstant(self.value, dtype)
        raise AttributeError(f"'ScalarConstant' object has no attribute {name!r}")


def scalar_of(number: Any) -> np.generic:
    scalar: np.generic
    if isinstance(number, ScalarConstant):
        scalar = number.dtype.numpy.type(number.value)
    elif isinstance(number, np.generic) and not isinstance(number, float):
        scalar = number
    else:
        scalar = with_default_type(np.asarray(number)).flat[0]
    return scalar


def array_of(value: Any, dtype: DALIDataType | None = None) -> NDArray[Any] | None:
    """A private copy of `value` as an array, or None where it is not made of numbers."""
    if isinstance(value, ScalarConstant):
        value, dtype = value.value, value.dtype if dtype is None else dtype
    if not _holds_numbers(value):
        return None
    try:
        array = np.asarray(value).copy()
    except ArgumentError:
        raise
    except ValueError:  # Lists of unequal lengths.
        return None
    if array.dtype.kind not in "biuf":
        return None
    if dtype is None:
        return with_default_type(array)
    return saturate(array.ravel(), DALIDataType(dtype).numpy).reshape(array.shape)


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_holds_numbers, value))
    return isinstance(value, numbers.Real) or hasattr(type(value), "__array__")


def with_default_type(array: NDArray[Any]) -> NDArray[Any]:
    """Narrows 64-bit types to 32 bits, as DALI does, except for integers that would change."""
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"The constant {array} does not fit any type.")
    if array.itemsize < 8:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    with np.errstate(over="ignore"):
        narrow = array.astype(f"{array.dtype.kind}4")
    return narrow if array.dtype.kind == "f" or (narrow == array).all() else array
