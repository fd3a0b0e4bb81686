"""Checks an argument against its annotation, and turns it into plain data."""

import collections.abc
import enum
import numbers
import os
import types
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from raydali.errors import ArgumentError
from raydali.graph.constants import ScalarConstant, as_node
from raydali.graph.node import DataNode
from raydali.signatures import public_name

INT64_MAX = 2**63 - 1
_INT64_MIN = -INT64_MAX - 1
_NAMES = {
    type(None): "None",
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
    collections.abc.Callable: "a function",
    np.ndarray: "an array",
}


class _MismatchError(Exception):
    pass


def conform(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value` as the plain type that `annotation` names: tuples, Python numbers, strings."""
    try:
        return _convert(value, annotation)
    except _MismatchError:
        shown = repr(value)
        shown = shown if len(shown) <= 240 else f"{shown[:237]}..."
        raise ArgumentError(f"`{name}` must be {_describe(annotation)}, but is {shown}.") from None


def conform_input(name: str, value: Any, annotation: Any) -> Any:
    """Like `conform`, for an operator's input, where any constant may stand for a node."""
    kind, parts = get_origin(annotation), get_args(annotation)
    if kind is collections.abc.Sequence and isinstance(value, tuple):
        return tuple(conform_input(name, item, parts[0]) for item in value)
    try:
        return conform(name, value, annotation)
    except ArgumentError:
        if DataNode not in (annotation, *parts) or (node := as_node(value)) is None:
            raise
        return node


def require_integer(name: str, value: Any, minimum: int) -> int:
    """Returns `value` as an int, if it is one of at least `minimum`."""
    number: int = conform(name, value, int)
    if number < minimum:
        raise ArgumentError(f"`{name}` must be at least {minimum}, but is {number}.")
    return number


def require_int64(name: str, value: Any) -> None:
    """Refuses a conformed integer, or a list of them, that arrays and kernels could not hold."""
    items = value if isinstance(value, tuple) else (value,)
    if int in set(map(type, items)):  # Lists of files run to millions of entries.
        for item in items:
            if type(item) is int and not _INT64_MIN <= item <= INT64_MAX:
                raise ArgumentError(f"`{name}` must fit a signed 64-bit integer, but holds {item}.")


def _convert(value: Any, annotation: Any) -> Any:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Any:
        return value
    if kind in (Union, types.UnionType):
        for part in parts:
            try:
                converted = _convert(value, part)
            except _MismatchError:
                continue
            return public_name(converted) if part is str and os.PathLike[str] in parts else converted
        is_array = isinstance(value, np.ndarray) and value.ndim > 0
        if DataNode in parts and is_array and (node := as_node(value)) is not None:
            return node
    elif kind is Literal:
        if isinstance(value, str | int) and value in parts:
            return parts[parts.index(value)]
    elif kind is collections.abc.Sequence:
        if isinstance(value, np.ndarray) and value.ndim:
            value = value.tolist()
        if isinstance(value, kind) and not isinstance(value, str | bytes):
            if set(map(type, value)) <= {parts[0]}:  # Lists of files run to millions of entries.
                return tuple(value)
            return tuple(_convert(item, parts[0]) for item in value)
    else:
        return _convert_scalar(value, kind)
    raise _MismatchError


def _convert_scalar(value: Any, kind: Any) -> Any:
    if kind in (np.ndarray, np.generic):
        pass
    elif isinstance(value, ScalarConstant):
        value = value.value
    elif isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if kind is bool and isinstance(value, numbers.Integral) and value in (0, 1):
        return bool(value)
    if kind in (int, float) and isinstance(value, numbers.Real) and not isinstance(value, enum.Enum):
        if kind is float:
            try:
                return float(value)
            except OverflowError:
                raise _MismatchError from None
        if isinstance(value, numbers.Integral) or float(value).is_integer():
            return int(value)  # type: ignore[call-overload]
    elif isinstance(kind, enum.EnumMeta) and type(value) is int and value in list(kind):
        return kind(value)
    elif isinstance(value, kind):
        return os.fspath(value) if kind is os.PathLike else value
    raise _MismatchError


def _describe(annotation: Any) -> str:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(_describe(part) for part in parts if part is not type(None)))
    if kind is Literal:
        return " or ".join(repr(part) for part in parts)
    if kind is collections.abc.Sequence:
        return f"a list (each {_describe(parts[0])})"
    if isinstance(kind, enum.EnumMeta):
        return "one of " + ", ".join(f"types.{name}" for name in kind.__members__)
    return _NAMES.get(kind, f"a {getattr(kind, '__name__', 'value')}")
