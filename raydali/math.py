"""Functions of nodes, element by element. Names and results are DALI's.

Each takes nodes, numbers or arrays, which broadcast. Integers become float32, except in `abs`, `pow`, `min`,
`max` and `clamp`.

These functions and Python's operators promote types so:

- A Python `bool`, `int` or `float` counts as bool, int32 or float32. A NumPy scalar other than `float64`
  keeps its type. So `image + 1` is int32, and `image + np.uint8(1)` is uint8, which wraps.
- A float and an integer give the float's type, and bool and another type the other. Two floats, or two
  integers of one signedness, give the wider. Mixed signs give a signed type that holds both, up to int64.
- Two bools take only `*`, comparisons and bitwise operators. Integers under `/` give float32.

`//` rounds integers towards zero and divides floats as `/` does. `%` has the dividend's sign. An integer `//`
or `%` by zero gives 0. `==` builds a node, so compare nodes themselves with `is`.

Unlike in DALI, float16 arithmetic, `...` in an index and an array left of an operator work too.
"""

from typing import Any

from raydali.graph.node import DataNode, compute

__all__ = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "ceil",
    "clamp",
    "cos",
    "cosh",
    "exp",
    "fabs",
    "floor",
    "fpow",
    "log",
    "log2",
    "log10",
    "max",
    "min",
    "pow",
    "rsqrt",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


def abs(input: Any) -> DataNode:
    """The absolute value, in the input's type."""
    return compute("abs", input)


def fabs(input: Any) -> DataNode:
    """The absolute value, as a float."""
    return compute("fabs", input)


def floor(input: Any) -> DataNode:
    """The nearest whole number at or below, as a float."""
    return compute("floor", input)


def ceil(input: Any) -> DataNode:
    """The nearest whole number at or above, as a float."""
    return compute("ceil", input)


def sqrt(input: Any) -> DataNode:
    """The square root."""
    return compute("sqrt", input)


def rsqrt(input: Any) -> DataNode:
    """One over the square root."""
    return compute("rsqrt", input)


def cbrt(input: Any) -> DataNode:
    """The cube root."""
    return compute("cbrt", input)


def exp(input: Any) -> DataNode:
    """e to the power of the input."""
    return compute("exp", input)


def log(input: Any) -> DataNode:
    """The natural logarithm."""
    return compute("log", input)


def log2(input: Any) -> DataNode:
    """The logarithm to base 2."""
    return compute("log2", input)


def log10(input: Any) -> DataNode:
    """The logarithm to base 10."""
    return compute("log10", input)


def sin(input: Any) -> DataNode:
    """The sine of an angle in radians."""
    return compute("sin", input)


def cos(input: Any) -> DataNode:
    """The cosine of an angle in radians."""
    return compute("cos", input)


def tan(input: Any) -> DataNode:
    """The tangent of an angle in radians."""
    return compute("tan", input)


def asin(input: Any) -> DataNode:
    """The inverse sine, in radians."""
    return compute("asin", input)


def acos(input: Any) -> DataNode:
    """The inverse cosine, in radians."""
    return compute("acos", input)


def atan(input: Any) -> DataNode:
    """The inverse tangent, in radians."""
    return compute("atan", input)


def sinh(input: Any) -> DataNode:
    """The hyperbolic sine."""
    return compute("sinh", input)


def cosh(input: Any) -> DataNode:
    """The hyperbolic cosine."""
    return compute("cosh", input)


def tanh(input: Any) -> DataNode:
    """The hyperbolic tangent."""
    return compute("tanh", input)


def asinh(input: Any) -> DataNode:
    """The inverse hyperbolic sine."""
    return compute("asinh", input)


def acosh(input: Any) -> DataNode:
    """The inverse hyperbolic cosine."""
    return compute("acosh", input)


def atanh(input: Any) -> DataNode:
    """The inverse hyperbolic tangent."""
    return compute("atanh", input)


def atan2(x: Any, y: Any) -> DataNode:
    """The angle whose tangent is `x / y`, from -pi to pi."""
    return compute("atan2", x, y)


def pow(base: Any, exponent: Any) -> DataNode:
    """`base ** exponent`. Integers give an integer, which is 0 for a negative exponent."""
    return compute("pow", base, exponent)


def fpow(base: Any, exponent: Any) -> DataNode:
    """`base ** exponent`, as a float."""
    return compute("fpow", base, exponent)


def min(left: Any, right: Any) -> DataNode:
    """The lesser of two."""
    return compute("min", left, right)


def max(left: Any, right: Any) -> DataNode:
    """The greater of two."""
    return compute("max", left, right)


def clamp(value: Any, lo: Any, hi: Any) -> DataNode:
    """`value`, but at least `lo` and at most `hi`."""
    return compute("clamp", value, lo, hi)
