"""Joins the values that the branches of a condition gave to one variable."""

import copy
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from raydali.errors import ArgumentError
from raydali.graph.constants import as_node
from raydali.graph.node import DataNode, apply
from raydali.graph.scopes import Scope, current_scope, enter_scope, narrowed


@dataclass(frozen=True, eq=False, repr=False)
class Unusable:
    """What a variable holds where the branches leave it without a value. That is an error only on use."""

    reason: str

    def __repr__(self) -> str:
        return f"<{self.reason}>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ArgumentError(
            f"Cannot use {self.reason}. Give it a node, a number or an array in every branch."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __bool__ = __call__ = __iter__ = __len__ = __getitem__ = __int__ = __float__ = __index__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __eq__ = __ne__ = __str__ = __array__ = _refuse
    __hash__ = object.__hash__


def merged(values: Sequence[Any], scopes: Sequence[Scope], label: str) -> Any:
    """One value for the current scope, from the value in each of the `scopes` that make it up."""
    first = values[0]
    for value in values:
        if isinstance(value, Unusable):
            return value
    if all(value is first or _are_equal_constants(value, first) for value in values):
        return first
    if all(isinstance(value, dict) and value.keys() == first.keys() for value in values):
        joined = copy.copy(first)
        joined.update({key: merged([value[key] for value in values], scopes, label) for key in first})
        return joined
    if all(isinstance(value, list | tuple) and len(value) == len(first) for value in values):
        items = [merged(column, scopes, label) for column in zip(*values, strict=True)]
        return first._make(items) if hasattr(first, "_make") else type(first)(items)
    nodes = [as_node(value) for value in _promoted(values)]
    parts = [_in_scope(node, scope) for node, scope in zip(nodes, scopes, strict=True) if node is not None]
    if len(parts) < len(values):
        found = " in one branch and ".join(dict.fromkeys(map(_described, values)))
        return Unusable(f"{label}, which is {found} in another")
    return apply("_merge", *parts, label=label)


def _in_scope(node: DataNode, scope: Scope) -> DataNode:
    outer = current_scope()
    enter_scope(scope)
    try:
        return narrowed(node, scope)
    finally:
        enter_scope(outer)


def _are_equal_constants(first: Any, second: Any) -> bool:
    return type(first) is type(second) and isinstance(first, numbers.Real | str) and bool(first == second)


def _promoted(values: Sequence[Any]) -> Sequence[Any]:
    """Gives Python's numbers one type, so that `0 if ... else 0.5` merges."""
    if not all(isinstance(value, int | float) for value in values):
        return values
    dtype = np.result_type(*(np.asarray(value).dtype for value in values))
    return [np.asarray(value, dtype) for value in values]


def _described(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        return f"a {type(value).__name__} of {len(value)}"
    return "a node" if isinstance(value, DataNode) else f"{value!r:.60}"
