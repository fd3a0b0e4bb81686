"""Vectors of float32 as values, for compiled code only.

Numba's vectoriser may not reorder a sum, and will not keep one in registers. These functions are single
instructions with one rounding, so they give the same bits on any processor, and on the GPU. They check no
bounds. Wherever they take a vector, a float32 stands for one that repeats it.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from raydali.jit import intrinsic

LANES = 16
_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)
_FLOATS = ir.VectorType(_FLOAT, LANES)


@functools.cache
def _vector() -> Any:
    """Numba's type for them, which is made when compiled code first names one of these functions."""
    from numba import extending, types

    class Vector(types.Type):  # type: ignore[misc]
        pass

    extending.register_model(Vector)(
        lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _FLOATS)
    )
    return Vector("vector of float32")


def _load(typing: Any, array: Any, start: Any) -> Any:
    """`load(array, start)` reads from a contiguous array, as if that were flat."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _vector()(array, start), generate


def _store(typing: Any, array: Any, start: Any, values: Any) -> Any:
    """`store(array, start, values)` writes where `load` reads."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, start, values), generate


def _row(typing: Any, array: Any, number: Any) -> Any:
    """`row(array, number)` is a vector, where the array has `LANES` columns, or a float32 where it is 1-D."""
    kind = _vector() if array.ndim == 2 else array.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, arguments), align=4)

    return kind(array, number), generate


def _set_row(typing: Any, array: Any, number: Any, values: Any) -> Any:
    """`set_row(array, number, values)` writes where `row` reads."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row_address(context, builder, signature, arguments), align=4)

    return types.void(array, number, values), generate


def _repeated(typing: Any, number: Any) -> Any:
    """`repeated(number)` is a vector of it."""
    from numba import types

    return _vector()(types.float32), lambda _, builder, __, arguments: _spread(builder, arguments[0])


def _times(typing: Any, first: Any, second: Any) -> Any:
    """`times(a, b)`."""
    return _lanewise((first, second), lambda builder, a, b: builder.fmul(a, b))


def _multiply_add(typing: Any, first: Any, second: Any, third: Any) -> Any:
    """`multiply_add(a, b, c)` is a * b + c. Of three float32 it is a float32."""
    return _lanewise((first, second, third), functools.partial(_call, "fma"))


def _root(typing: Any, values: Any) -> Any:
    """`root(values)` is the square root."""
    return _lanewise((values,), functools.partial(_call, "sqrt"))


def _total(typing: Any, values: Any) -> Any:
    """`total(values)` adds the upper half to the lower until one number is left."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while half := sums.type.count // 2:
            sums = builder.fadd(*(_pick(builder, sums, [*range(at, at + half)]) for at in (0, half)))
        return builder.extract_element(sums, _INT32(0))

    return types.float32(values), generate


def _lanewise(kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    from numba import types

    is_vector = _vector() in kinds

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return build(builder, *(_spread(builder, value) if is_vector else value for value in arguments))

    taken = (kind if kind == _vector() else types.float32 for kind in kinds)
    return (_vector() if is_vector else types.float32)(*taken), generate


def _call(name: str, builder: Any, *values: Any) -> Any:
    from numba.core import cgutils

    kind = values[0].type
    symbol = f"llvm.{name}.{f'v{LANES}' if kind == _FLOATS else ''}f32"
    function = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, function, symbol), values)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


def _row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    rows = builder.bitcast(data, _FLOATS.as_pointer()) if signature.args[0].ndim == 2 else data
    return builder.gep(rows, [arguments[1]])


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _FLOATS:
        return value
    return _pick(builder, builder.insert_element(_FLOATS(None), value, _INT32(0)), [0] * LANES)


def _pick(builder: Any, values: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(values, values, ir.VectorType(_INT32, len(lanes))(lanes))


load, store, repeated, total = intrinsic(_load), intrinsic(_store), intrinsic(_repeated), intrinsic(_total)
row, set_row = intrinsic(_row), intrinsic(_set_row)
times, multiply_add, root = intrinsic(_times), intrinsic(_multiply_add), intrinsic(_root)
