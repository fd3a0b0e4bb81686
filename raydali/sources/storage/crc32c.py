"""CRC-32C, TFRecord's checksum, on the processor's own instruction and as fast as memory delivers."""

import itertools
from typing import Any

import numpy as np
from llvmlite import ir

from raydali.batch import HostArray, Ints
from raydali.jit import compiled, intrinsic

_POLYNOMIAL = 0x82F63B78
_ONES = 0xFFFFFFFF
EMPTY = _ONES
"""The running sum of nothing."""
_LANE_BYTES = 4096
"""The instruction takes three cycles but can start on every one, so three lanes are summed side by side."""
_VECTOR_BYTES, _BLOCK_BYTES = 64, 256


def masked_checksums(addresses: Ints, sizes: Ints) -> Ints:
    """TFRecord's checksum of each piece of memory."""
    update(sums := np.full(len(sizes), EMPTY, np.int64), addresses, sizes)
    return np.asarray(_finish(sums))


def update(sums: Ints, addresses: Ints, sizes: Ints) -> None:
    """Takes a piece of memory into each running sum."""
    _update(sums, np.array(addresses, np.int64), np.array(sizes, np.int64))


def masked_checksum(data: bytes) -> int:
    """TFRecord's checksum of a few bytes, without waiting for the compiler."""
    crc = EMPTY
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = _times_x(crc)
    return int(_finish(crc))


def _times_x(crc: Any) -> Any:
    """What a running sum, or an array of them, becomes after one zero bit."""
    return crc >> 1 ^ _POLYNOMIAL & -(crc & 1)


def _finish(crc: Any) -> Any:
    """TFRecord's checksum, from a running sum or an array of them."""
    crc = crc ^ _ONES
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & _ONES


def _skip_table() -> HostArray:
    """For each byte of a sum and each value of it, what it becomes after a lane of zeros."""
    table = np.arange(256, dtype=np.int64) << 8 * np.arange(4)[:, None]
    table = _times_x(table)  # After one bit. Applying it to itself doubles that.
    for _ in range((8 * _LANE_BYTES).bit_length() - 1):
        table = np.bitwise_xor.reduce([table[byte, table >> 8 * byte & 0xFF] for byte in range(4)])
    return np.asarray(table)


def _power(exponent: int) -> int:
    """x to that power, modulo the polynomial."""
    remainder = 1 << 31
    for _ in range(exponent):
        remainder = _times_x(remainder)
    return remainder


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    """Calls one of LLVM's functions whose result has the type of its first argument."""
    from numba.core import cgutils

    kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _has(context: Any, family: str, *features: str) -> bool:
    triple, _, present = context.codegen().magic_tuple()
    return triple.startswith(family) and {f"+{name}" for name in features} <= set(present.split(","))


def _step(bits: int) -> Any:
    """A compiled function that takes the `bits` at an address into a sum."""
    int32, int64, unit = ir.IntType(32), ir.IntType(64), ir.IntType(bits)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        crc, address = arguments
        value = builder.load(builder.inttoptr(address, unit.as_pointer()), align=1)
        if _has(context, "x86_64", "sse4.2"):
            name = "llvm.x86.sse42.crc32." + ("64.64" if bits == 64 else "32.8")
            crc = crc if bits == 64 else builder.trunc(crc, int32)
        elif _has(context, "aarch64", "crc"):
            name = "llvm.aarch64.crc32c" + ("x" if bits == 64 else "b")
            crc, value = builder.trunc(crc, int32), value if bits == 64 else builder.zext(value, int32)
        else:
            crc = builder.xor(crc, builder.zext(value, int64))
            for _ in range(bits):
                odd = builder.mul(builder.and_(crc, int64(1)), int64(_POLYNOMIAL))
                crc = builder.xor(builder.lshr(crc, int64(1)), odd)
            return crc
        return builder.zext(_call(builder, name, crc, value), int64)

    def step(typing_context: Any, crc: Any, address: Any) -> Any:
        from numba import types

        return types.int64(types.int64, types.int64), generate

    return intrinsic(step)


@intrinsic
def _take_blocks(typing_context: Any, crc: Any, address: Any, blocks: Any) -> Any:
    """Takes one block or more into a sum, and returns it with the count taken: all, or without AVX-512 none.

    Carry-less multiplication moves a block's bits on to where they leave the same remainder, one block later.
    So each block is folded into the next, several times faster than the instruction sums it.
    """
    from numba import types
    from numba.core import cgutils

    int64, words = ir.IntType(64), _VECTOR_BYTES // 8
    vector = ir.VectorType(int64, words)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        crc, address, blocks = arguments
        if not _has(context, "x86_64", "avx512f", "vpclmulqdq"):
            return context.make_tuple(builder, signature.return_type, [crc, int64(0)])

        def load(block: Any) -> list[Any]:
            start = builder.add(address, builder.mul(block, int64(_BLOCK_BYTES)))
            places = (builder.add(start, int64(at)) for at in range(0, _BLOCK_BYTES, _VECTOR_BYTES))
            return [builder.load(builder.inttoptr(at, vector.as_pointer()), align=1) for at in places]

        first = load(int64(0))
        first[0] = builder.xor(first[0], builder.insert_element(vector(None), crc, int64(0)))
        folded = [cgutils.alloca_once_value(builder, part) for part in first]
        shifts = vector([_power(8 * _BLOCK_BYTES + 31), _power(8 * _BLOCK_BYTES - 33)] * (words // 2))
        with cgutils.for_range(builder, blocks, start=int64(1)) as block:
            for part, total in zip(folded, load(block.index), strict=True):
                for halves in (0x00, 0x11):
                    factors = builder.load(part), shifts, ir.IntType(8)(halves)
                    total = builder.xor(total, _call(builder, "llvm.x86.pclmulqdq.512", *factors))
                builder.store(total, part)
        crc = int64(0)
        for part, word in itertools.product(folded, range(words)):
            value = builder.extract_element(builder.load(part), int64(word))
            crc = _call(builder, "llvm.x86.sse42.crc32.64.64", crc, value)
        return context.make_tuple(builder, signature.return_type, [crc, blocks])

    return types.UniTuple(types.int64, 2)(types.int64, types.int64, types.int64), generate


_take_word, _take_byte = _step(64), _step(8)
_SKIPS = _skip_table()
finished = compiled(_finish)
"""`_finish`, for compiled code."""


@compiled
def extended(crc: int, at: int, size: int) -> int:
    """A running sum after the `size` bytes at the address `at`."""
    end = at + size
    if size >= _BLOCK_BYTES:
        crc, taken = _take_blocks(crc, at, size // _BLOCK_BYTES)
        at += taken * _BLOCK_BYTES
    while at + 3 * _LANE_BYTES <= end:
        second = third = 0
        for word in range(at, at + _LANE_BYTES, 8):
            crc = _take_word(crc, word)
            second = _take_word(second, word + _LANE_BYTES)
            third = _take_word(third, word + 2 * _LANE_BYTES)
        for lane in (second, third):
            before, crc = crc, lane
            for byte in range(4):
                crc ^= _SKIPS[byte, before >> 8 * byte & 0xFF]
        at += 3 * _LANE_BYTES
    while at + 8 <= end:
        crc, at = _take_word(crc, at), at + 8
    while at < end:
        crc, at = _take_byte(crc, at), at + 1
    return crc


@compiled
def run_through(sums: Ints, pages: HostArray) -> None:
    """Carries the first running sum through the rows of `pages`, and stores it after each."""
    for row, page in enumerate(pages):
        sums[row + 1] = extended(sums[row], int(np.int64(page.ctypes.data)), len(page))


@compiled
def _update(sums: Ints, addresses: Ints, sizes: Ints) -> None:
    for row in range(len(sums)):
        sums[row] = extended(sums[row], addresses[row], sizes[row])
