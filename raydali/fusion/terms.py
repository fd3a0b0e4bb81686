"""Pointwise formulas, and the rules that give each step its type.

Every step rounds to its own type, so a formula gives the same result whole as a step at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from raydali.batch import Batch, HostArray, Ints, strides_of
from raydali.errors import OperatorError

DType: TypeAlias = np.dtype[Any]

_BOOL, _UINT8, _UINT64, _INT64 = map(np.dtype, ("bool", "uint8", "uint64", "int64"))
_HALF, _FLOAT = np.dtype("float16"), np.dtype("float32")

_REAL_FUNCTIONS = frozenset(
    {"divide", "fpow", "fabs", "floor", "ceil", "sqrt", "rsqrt", "cbrt", "exp", "log", "log2", "log10"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
    | {"sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
)
"""The functions that turn integers into float32."""
_COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})
_BITWISE = frozenset({"bit_and", "bit_or", "bit_xor", "invert", "shift_left", "shift_right"})
_SAME_ONCE_REAL = {"fpow": "pow", "fabs": "abs", "quotient": "divide"}


class Leaf(NamedTuple):
    """Samples that a formula reads: for row r, sample `rows[r]` of `batch`, broadcast to the result."""

    batch: Batch
    rows: Ints

    @property
    def dtype(self) -> DType:
        return self.batch.dtype

    def strides_within(self, rank: int) -> Ints:
        """The strides that broadcast these samples to a result with `rank` axes."""
        shapes, strides = self.batch.shapes[self.rows], np.zeros((len(self.rows), rank), np.int64)
        strides[:, rank - shapes.shape[1] :] = np.where(shapes == 1, 0, strides_of(shapes))
        return strides


class Step(NamedTuple):
    """A function of other terms, which already have the types that it works in."""

    function: str
    dtype: DType
    operands: tuple[Term, ...]


Term: TypeAlias = Step | Leaf | np.generic | HostArray
"""A plain array is the table of a "look_up" step, or on the host, elements that NumPy broadcasts."""


def step(function: str, *operands: Term) -> Term:
    """`function` of the operands, under DALI's type promotion."""
    if function == "clamp":
        dtype = functools.reduce(_promoted, (operand.dtype for operand in operands))
        value, lowest, highest = (converted(operand, dtype) for operand in operands)
        return step("min", highest, step("max", lowest, value))
    function, inputs, computed, result = _signature(function, *(operand.dtype for operand in operands))
    return converted(Step(function, computed, tuple(map(converted, operands, inputs))), result)


def converted(term: Term, dtype: DTypeLike) -> Term:
    """`term` in another type, as C converts it: integers wrap."""
    if term.dtype == dtype:
        return term
    return term.astype(dtype) if isinstance(term, np.generic) else Step("convert", np.dtype(dtype), (term,))


def saturated(term: Term, dtype: DTypeLike) -> Term:
    """`term` in another type, rounded and clamped as `batch.saturate` says."""
    if dtype == _BOOL and term.dtype.kind == "f":
        return step("invert", step("less", step("abs", term), np.float32(0.5)))
    return term if term.dtype == dtype else Step("saturated", np.dtype(dtype), (term,))


def where(condition: Term, chosen: Term, otherwise: Term) -> Term:
    """`chosen` where the bool `condition` holds, and elsewhere `otherwise`, which has the same type."""
    return Step("where", chosen.dtype, (condition, chosen, otherwise))


def looked_up(table: HostArray, index: Term) -> Term:
    """`table[index]`, or the table's last entry where the index lies outside it."""
    return Step("look_up", table.dtype, (table, converted(index, _UINT64), np.uint64(len(table) - 1)))


def parts_of(term: Term) -> Iterator[Term]:
    yield term
    if isinstance(term, Step):
        for operand in term.operands:
            yield from parts_of(operand)


def _promoted(first: DType, second: DType) -> DType:
    """The type of arithmetic between two types. Unlike NumPy's, it never widens a float for an integer."""
    floats = [dtype for dtype in (first, second) if dtype.kind == "f"]
    if floats:
        return max(floats, key=lambda dtype: dtype.itemsize)
    common = np.promote_types(first, second)
    return _INT64 if common.kind == "f" else common


@functools.cache
def _signature(function: str, *dtypes: DType) -> tuple[str, tuple[DType, ...], DType, DType]:
    """The function that kernels know it as, its operands' types, the type it computes and the final type."""
    common = functools.reduce(_promoted, dtypes)
    if function in _COMPARISONS:
        # No type holds both of these, so the kernels compare them as they are.
        if common == _INT64 and _UINT64 in dtypes:
            return function, tuple(_UINT64 if dtype == _UINT64 else _INT64 for dtype in dtypes), _BOOL, _BOOL
        return function, (_FLOAT if common == _HALF else common,) * 2, _BOOL, _BOOL
    if function in _BITWISE and common.kind == "f":
        raise OperatorError(
            f"`{function}` takes integers or bools, but got {common}. Compare or cast it first."
        )
    if common == _BOOL and function not in _BITWISE and function != "multiply":
        raise OperatorError(f"`{function}` does not take bools alone. Use &, |, ^ or ~, or cast them first.")
    if function in _REAL_FUNCTIONS and common.kind != "f":
        common = _FLOAT
    if common.kind == "f":
        function = _SAME_ONCE_REAL.get(function, function)
    working = _FLOAT if common == _HALF else _UINT8 if common == _BOOL and "shift" in function else common
    if function == "remainder" and common.kind == "f" and any(dtype.kind != "f" for dtype in dtypes):
        working = np.dtype(np.float64)  # As C does, which keeps a large integer whole.
    return function, (working,) * len(dtypes), working, common
