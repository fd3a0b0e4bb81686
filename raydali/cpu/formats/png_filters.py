"""Undoes the filters of a PNG's lines.

Each pixel depends on the one to its left, so the only work that can be done at once is that of a pixel's own
bytes. Numba's vectoriser does not find it, and so those loops are written in LLVM's vector types.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from raydali.batch import HostArray
from raydali.jit import compiled, intrinsic

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_PIXEL_BYTES = (1, 2, 3, 4, 6, 8)


@compiled
def unfilter(lines: HostArray, step: int, rows: HostArray) -> bool:
    """Undoes the filter that each line's first byte names. Returns whether all of them exist.

    `step` is the bytes in a pixel, or 1 where it has fewer.
    """
    above = np.zeros(rows.shape[1], np.uint8)
    for number in range(len(rows)):
        kind, stored, row = lines[number, 0], lines[number, 1:], rows[number]
        if kind > _PAETH:
            return False
        if kind == _NONE:
            for at in range(len(row)):
                row[at] = stored[at]
        elif kind == _UP:
            for at in range(len(row)):
                row[at] = stored[at] + above[at]
        else:
            _add_predictions(kind, step, len(row) // step, stored, above, row)
        above = row
    return True


@intrinsic
def _add_predictions(typing: Any, kind: Any, step: Any, count: Any, stored: Any, above: Any, row: Any) -> Any:
    """Unfilters a line of `count` pixels, with a loop of its own for each filter and size of pixel."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind, step, count = arguments[:3]
        starts = [
            context.make_array(signature.args[n])(context, builder, arguments[n]).data for n in (3, 4, 5)
        ]
        for size in _PIXEL_BYTES:
            with builder.if_then(builder.icmp_signed("==", step, step.type(size))):
                for known in (_SUB, _AVERAGE, _PAETH):
                    with builder.if_then(builder.icmp_signed("==", kind, kind.type(known))):
                        _emit_loop(builder, known, size, count, starts)

    return types.void(types.intp, types.intp, types.intp, stored, above, row), generate


def _emit_loop(builder: Any, kind: int, size: int, count: Any, starts: list[Any]) -> None:
    from numba.core import cgutils

    narrow, wide = (ir.VectorType(ir.IntType(bits), size) for bits in (8, 16))
    left, corner = (cgutils.alloca_once_value(builder, wide(None)) for _ in range(2))
    with cgutils.for_range(builder, count) as pixel:
        at = builder.mul(pixel.index, count.type(size))
        stored, above, row = (
            builder.bitcast(builder.gep(start, [at]), narrow.as_pointer()) for start in starts
        )
        difference, up = (builder.zext(builder.load(address, align=1), wide) for address in (stored, above))
        prediction = _prediction(builder, kind, builder.load(left), up, builder.load(corner))
        value = builder.and_(builder.add(difference, prediction), wide([255] * size))
        builder.store(builder.trunc(value, narrow), row, align=1)
        builder.store(value, left)
        builder.store(up, corner)


def _prediction(builder: Any, kind: int, left: Any, up: Any, corner: Any) -> Any:
    if kind == _SUB:
        return left
    if kind == _AVERAGE:
        return builder.lshr(builder.add(left, up), left.type([1] * left.type.count))
    # Paeth's is the neighbour nearest to left + up - corner. That is the corner itself only where it lies in
    # the middle third between the other two, and otherwise the one further from it.
    is_rising = builder.icmp_signed("<", left, up)
    low, high = builder.select(is_rising, left, up), builder.select(is_rising, up, left)
    place = builder.sub(builder.sub(builder.mul(corner, left.type([3] * left.type.count)), up), left)
    unless_high = builder.select(builder.icmp_signed("<", place, high), corner, low)
    return builder.select(builder.icmp_signed(">", place, low), unless_high, high)
