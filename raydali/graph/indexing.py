"""What may stand between the brackets of `node[...]`."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

from raydali.errors import ArgumentError


@dataclass(frozen=True)
class NewAxis:
    """In an index, inserts an axis of extent 1. `newaxis("C")` also gives it a name in the layout."""

    name: str = ""

    def __call__(self, name: str = "") -> NewAxis:
        if not isinstance(name, str) or len(name) > 1:
            raise ArgumentError(f"An axis's name must be one letter, but is {name!r}.")
        return NewAxis(name)


newaxis = NewAxis()


def index_arguments(index: Any) -> dict[str, Any]:
    """The arguments for `node[index]`: the kind of each entry, and their numbers in one flat list."""
    kinds: list[str | NewAxis] = []
    numbers: list[Any] = []
    for entry in index if isinstance(index, tuple) else (index,):
        if entry is None or isinstance(entry, NewAxis):
            kinds.append(entry or newaxis)
        elif entry is Ellipsis:
            kinds.append("rest")
        elif isinstance(entry, slice):
            kinds.append("range")
            numbers += map(_clamped, (entry.start, entry.stop, entry.step))
        else:
            kinds.append("at")
            numbers.append(entry)
    return {"kinds": kinds, "index": numbers}


def _clamped(bound: Any) -> Any:
    """As in Python, a slice may reach any distance past an end."""
    return min(max(bound, -sys.maxsize), sys.maxsize) if isinstance(bound, int) else bound
