"""The arguments of operators that read around each pixel."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from raydali.batch import HostArray
from raydali.cpu.borders import Outside
from raydali.errors import ArgumentError, OperatorError
from raydali.operators.context import Context

_SPELLINGS: dict[Outside, tuple[str, ...]] = {
    "constant": ("constant", "const"),
    "edge": ("clamp", "replicate", "edge"),
    "reflect": ("reflect", "reflect_1001", "reflect1001", "1001"),
    "reflect_101": ("reflect_101", "reflect101", "101"),
    "wrap": ("wrap",),
}


def border_named(argument: str, name: str) -> Outside:
    """DALI's operators spell the same borders in several ways. Each of ours takes them all."""
    for border, spellings in _SPELLINGS.items():
        if name.lower() in spellings:
            return border
    known = ", ".join(repr(spellings[0]) for spellings in _SPELLINGS.values())
    raise ArgumentError(f"`{argument}` must be one of {known}, but is {name!r}.")


def per_axis(
    context: Context, name: str, count: int, dtype: DTypeLike = np.float32, default: Any = None
) -> HostArray:
    """An argument with one value for each of `count` axes, or one for all, as a row a sample. Read-only."""
    rows = context.per_sample(name, dtype, default)
    if rows.shape[1] not in (1, count):
        raise OperatorError(f"`{name}` needs 1 or {count} value(s) a sample, but has {rows.shape[1]}.")
    return np.broadcast_to(rows, (len(rows), count))
