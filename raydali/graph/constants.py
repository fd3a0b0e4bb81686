"""Numbers and arrays that stand where a node is due."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from raydali.errors import ArgumentError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import apply, as_node
from raydali.graph.values import ScalarConstant, array_of, with_default_type

__all__ = ["Constant", "ScalarConstant", "as_node", "with_default_type"]


def Constant(
    value: Any,
    dtype: DALIDataType | None = None,
    shape: Sequence[int] | None = None,
    layout: str | None = None,
    device: str | None = None,
    **arguments: Any,
) -> Any:
    """A constant: a `ScalarConstant` for a lone Python number, and otherwise a node that repeats it.

    Args:
        value: A number, a list or an array.
        dtype: Its type. By default 64-bit types become 32-bit ones.
        shape: Each sample's shape. A single number fills it.
        layout: The axes' names.
        device: "cpu" or "gpu".
        arguments: Those that every operator takes, such as `name`.
    """
    is_number = isinstance(value, bool | int | float | ScalarConstant) and not isinstance(value, np.generic)
    if is_number and shape is None and layout is None and device is None and not arguments:
        if isinstance(value, ScalarConstant):
            return value if dtype is None else ScalarConstant(value.value, dtype)
        return ScalarConstant(value, dtype)
    array = array_of(value, dtype)
    if array is None:
        raise ArgumentError(f"A constant must be a number, a list of numbers or an array, but is {value!r}.")
    return apply("_constant", array=array, shape=shape, layout=layout, device=device, **arguments)
