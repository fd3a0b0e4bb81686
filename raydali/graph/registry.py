"""Every declared operator, by its canonical name."""

from typing import Any

OPERATORS: dict[str, type[Any]] = {}


def operator_named(name: str) -> type[Any]:
    return OPERATORS[name]
