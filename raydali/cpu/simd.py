"""The inner loops of resampling, in vector registers, for compiled code only.

Numba's vectoriser can neither keep sums in registers over a filter's taps nor transpose. So these loops are
written in LLVM's own vector types, which compile for any processor. They check no bounds. A *run* is a flat
array, the index at which to start in it, and the stride from one vector to the next.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from raydali.jit import intrinsic

TILE = 16
"""The side of the square that `transpose` turns."""

_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)


def _weighted_sum(lanes: int, parts: int = 1) -> Callable[..., None]:
    """Makes `f(source, weights, target, taps)`, which writes a weighted sum of `taps` vectors of `source`.

    A vector is `parts` times `lanes` numbers. Each step is one fused multiply-add, so a result is the same
    for any of those and on any processor.
    """
    floats = ir.VectorType(_FLOAT, lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        from numba.core import cgutils

        source, weights, target = (_Run(context, builder, signature.args[n], arguments[n]) for n in range(3))
        totals = [cgutils.alloca_once_value(builder, floats(None)) for _ in range(parts)]
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(floats, [floats] * 3), f"llvm.fma.v{lanes}f32"
        )
        with cgutils.for_range(builder, arguments[3]) as tap:
            weight = _pick(builder, weights.load(tap.index, 1), None, [0] * lanes)
            for part, total in enumerate(totals):
                terms = weight, source.load(tap.index, lanes, part), builder.load(total)
                builder.store(builder.call(multiply_add, terms), total)
            body = builder.block
        # There are few taps, so an unrolled loop would spend longer on its set-up than on them.
        hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
        loop = builder.module.add_metadata([f"taps {len(builder.module.metadata)}"])
        loop.operands = (loop, hint)
        body.terminator.set_metadata("llvm.loop", loop)
        for part, total in enumerate(totals):
            target.store(0, builder.load(total), part)

    def declare(typing: Any, source: Any, weights: Any, target: Any, taps: Any) -> Any:
        return _signature((source, weights, target), counts=1), generate

    return intrinsic(declare)


def _transpose(typing: Any, source: Any, target: Any) -> Any:
    """`transpose(source, target)` turns a square of `TILE` vectors, rounding if `target` holds bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (_Run(context, builder, signature.args[n], arguments[n]) for n in range(2))
        rows = [source.load(row, TILE) for row in range(TILE)]
        for size in (1 << power for power in range(TILE.bit_length() - 1)):
            # Swaps the off-diagonal blocks of this size within each block of twice the size.
            upper = [TILE + lane - size if lane & size else lane for lane in range(TILE)]
            lower = [lane + size for lane in upper]
            for row in (row for row in range(TILE) if not row & size):
                pair = rows[row], rows[row + size]
                rows[row], rows[row + size] = _pick(builder, *pair, upper), _pick(builder, *pair, lower)
        for row, values in enumerate(rows):
            target.store(row, values)

    return _signature((source, target)), generate


class _Run:
    """Loads float32 vectors from a run of float32 or uint8, and stores them to it."""

    def __init__(self, context: Any, builder: Any, kind: Any, run: Any) -> None:
        array, start, self._stride = (builder.extract_value(run, place) for place in range(3))
        self._builder, self._element = builder, context.get_data_type(kind[0].dtype)
        self._start = builder.gep(context.make_array(kind[0])(context, builder, array).data, [start])

    def load(self, number: Any, lanes: int, part: int = 0) -> Any:
        values = self._builder.load(self._address(number, lanes, part), align=1)
        floats = ir.VectorType(_FLOAT, lanes)
        return values if values.type == floats else self._builder.uitofp(values, floats)

    def store(self, number: int, values: Any, part: int = 0) -> None:
        builder, lanes = self._builder, values.type.count
        if self._element != _FLOAT:
            integers = ir.VectorType(_INT32, lanes)
            values = builder.fptosi(builder.fadd(values, values.type([0.5] * lanes)), integers)
            for comparison, limit in (("<", integers([0] * lanes)), (">", integers([255] * lanes))):
                values = builder.select(builder.icmp_signed(comparison, values, limit), limit, values)
            values = builder.trunc(values, ir.VectorType(self._element, lanes))
        builder.store(values, self._address(number, lanes, part), align=1)

    def _address(self, number: Any, lanes: int, part: int) -> Any:
        builder = self._builder
        distance = builder.mul(self._stride, self._stride.type(number) if isinstance(number, int) else number)
        vector = ir.VectorType(self._element, lanes)
        address = builder.gep(builder.gep(self._start, [distance]), [_INT32(part * lanes)])
        return builder.bitcast(address, vector.as_pointer())


def _signature(runs: tuple[Any, ...], counts: int = 0) -> Any:
    """Of a function that takes these runs, then `counts` integers, and returns nothing."""
    from numba import types

    run_types = (types.Tuple((run[0], types.intp, types.intp)) for run in runs)
    return types.void(*run_types, *[types.intp] * counts)


def _pick(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second or first, ir.VectorType(_INT32, len(lanes))(lanes))


transpose = intrinsic(_transpose)
sum_one, sum_tile, sum_three_tiles = _weighted_sum(1), _weighted_sum(TILE), _weighted_sum(TILE, 3)
