"""Evaluates a pointwise formula with NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints, offsets_of, saturate
from raydali.cpu.copy import gather
from raydali.cpu.threads import for_each_row
from raydali.fusion.terms import Leaf, Step, Term

SMALL_SAMPLE = 4096
"""Samples of up to this many elements cost less all at once than one by one on several threads."""


def evaluate(term: Term, shapes: Ints, out: Array | None) -> Array:
    """A flat buffer of samples with these shapes, which is `out` if one is given."""
    size = offsets_of(shapes)[-1]
    result = Batch(np.empty(size, term.dtype) if out is None else out, shapes)

    def evaluate_row(row: int) -> None:
        result.sample(row)[...] = computed(term, lambda leaf: leaf.batch.sample(leaf.rows[row]))

    def broadcast(leaf: Leaf) -> Array:
        strides = leaf.strides_within(shapes.shape[1])
        return gather(leaf.batch.data, leaf.batch.offsets[leaf.rows], strides, shapes)

    if size <= SMALL_SAMPLE * len(shapes):
        result.data[...] = computed(term, broadcast)
    else:
        for_each_row(evaluate_row, range(len(shapes)))
    return result.data


def computed(term: Term, read: Callable[[Leaf], Array] = np.asarray) -> Array:
    """The term's value, given what its leaves hold. Overflow and division by zero raise no warning."""
    with np.errstate(all="ignore"):
        return _value(term, read)


def _value(term: Term, read: Callable[[Leaf], Array]) -> Any:
    if not isinstance(term, Step):
        return read(term) if isinstance(term, Leaf) else term
    operands = [_value(operand, read) for operand in term.operands]
    if term.function == "convert":
        return operands[0].astype(term.dtype)
    if term.function == "saturated":
        return saturate(np.atleast_1d(operands[0]), term.dtype)
    return _FUNCTIONS[term.function](*operands)


def _quotient(dividend: HostArray, divisor: HostArray) -> Any:
    return (dividend - np.fmod(dividend, divisor)) // divisor


def _pow(base: HostArray, exponent: HostArray) -> Any:
    if base.dtype.kind == "f":
        return _in_double(np.power, base, exponent)
    return np.power(base, np.maximum(exponent, exponent.dtype.type(0))) * (exponent >= 0)


def _in_double(function: Callable[..., Any], first: HostArray, second: HostArray) -> Any:
    # NumPy picks among loops that differ in the last bit by how the operands broadcast.
    return function(first.astype(np.float64), second.astype(np.float64)).astype(first.dtype)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "negative", "abs")},
    **{name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal", "invert", "where")},
    **{
        name: getattr(np, name)
        for name in ("square", "floor", "ceil", "sqrt", "cbrt", "exp", "log", "log2", "log10")
    },
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"bit_{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "quotient": _quotient,
    "remainder": np.fmod,
    "pow": _pow,
    "atan2": lambda y, x: _in_double(np.arctan2, y, x),
    "rsqrt": lambda value: np.reciprocal(np.sqrt(value)),
    "min": lambda first, second: np.where(first < second, first, second),
    "max": lambda first, second: np.where(first > second, first, second),
    "look_up": lambda table, index, last: table[np.minimum(index, last).astype(np.intp)],
}
