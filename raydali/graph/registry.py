"""Every declared operator, by its canonical name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raydali.graph.operator import Operator

OPERATORS: dict[str, type[Operator[Any]]] = {}


def operator_named(name: str) -> type[Operator[Any]]:
    return OPERATORS[name]
