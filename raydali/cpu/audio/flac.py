"""Decodes undamaged FLAC files (RFC 9639) in one compiled call, faster than the libraries' wheels do.

It stays in bounds on any bytes. What it cannot vouch for it leaves to libsndfile, which says what is wrong.
Places count bits, and a negative one means failure.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from raydali.batch import HostArray, Ints
from raydali.cpu.audio.containers import BadSoundError
from raydali.jit import borrowing, compiled, intrinsic

_MOST_ORDER, _MOST_BLOCK = 32, 1 << 16
_SIGNATURE, _SYNC = int.from_bytes(b"fLaC", "big"), 0x7FFC
_JOINED = -2
_WINDOW = 57
"""The bits that one load of eight bytes is sure to give."""
_DEPTHS = np.array([0, 8, 12, -1, 16, 20, 24, 32])
_FIXED = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])
_LEFT_SIDE, _SIDE_RIGHT, _MID_SIDE = 8, 9, 10
_MOST_SAMPLES_A_BYTE = 64
"""A header that claims more, as that of long silence may, is not trusted with an allocation."""


def _checksum_tables() -> HostArray:
    """Row n has the CRC-16 of each byte that n zeros follow."""
    rows, sums = [], np.arange(256) << 8
    for _ in range(8):
        for _ in range(8):
            sums = (sums << 1) ^ (sums >> 15) * 0x18005
        rows.append(sums)
    return np.array(rows, np.uint16)


_CHECKSUMS = _checksum_tables()


def stated(file: HostArray) -> tuple[int, int, int, int]:
    """The rate, the channels, the bits of a sample and the length that the header gives."""
    fields = int.from_bytes(file[18:26].tobytes(), "big")
    return fields >> 44, (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1, fields & (1 << 36) - 1


def first_samples(file: HostArray, count: int) -> HostArray | None:
    """Up to `count` float32 samples of each channel, or None."""
    rate, channels, depth, length = stated(file)
    data, room = np.concatenate([file, np.zeros(8, np.uint8)]), (length or len(file)) + 1
    while rate and depth <= 24 and room * channels <= _MOST_SAMPLES_A_BYTE * len(file):
        out = np.empty((min(count, room), channels), np.float32)
        if (done := _decode(data, depth, length, out)) == _JOINED:  # libsndfile would give only the first.
            raise BadSoundError("another FLAC file is joined to its end")
        if done < 0:
            break
        if done < room or count <= room:
            return out[:done]
        room *= 4  # The header's length is unwritten, or too low.
    return None


@compiled
def _decode(data: HostArray, depth: int, length: int, out: HostArray) -> int:
    """How many samples it found before `out` was full or the frames ended. `data` ends in eight zeros."""
    channels, size, at, is_last = out.shape[1], len(data) - 8, 4, False
    while not is_last and at < size:
        is_last, at = data[at] >= 0x80, at + 4 + _bits(data, 8 * at + 8, 24)
    # Each channel's block follows zeros, which the unused weights of its first predictions meet.
    blocks = np.empty((channels, _MOST_ORDER + _MOST_BLOCK), np.int64)
    blocks[:, :_MOST_ORDER] = 0
    weights, done = np.empty(_MOST_ORDER, np.int64), 0
    while done < len(out):
        if _bits(data, 8 * at, 32) == _SIGNATURE:
            return _JOINED
        if _bits(data, 8 * at, 15) != _SYNC:
            return done if done == length or (at == size and done > length) else -1
        place, count, coupling = _frame_header(data, 8 * at, depth, channels)
        for channel in range(channels):
            is_side = coupling >= _LEFT_SIDE and channel == (coupling != _SIDE_RIGHT)
            if place >= 0:
                place = _subframe(data, place, depth + is_side, blocks[channel], count, weights)
        end = (place + 7) // 8 + 2
        if place < 0 or end > size or _checksum(data, at, end):
            return -1
        if not _emit(blocks, coupling, depth, out[done : done + count]):
            return -1
        at, done = end, done + count
    return done


@borrowing
def _frame_header(data: HostArray, place: int, depth: int, channels: int) -> tuple[int, int, int]:
    """Where its subframes start, the samples of each, and how its channels are coupled."""
    codes = _bits(data, place, 32)
    size, rate, coupling, own_depth = (
        codes >> 12 & 15,
        codes >> 8 & 15,
        codes >> 4 & 15,
        _DEPTHS[codes >> 1 & 7],
    )
    own_channels = coupling + 1 if coupling < _LEFT_SIDE else 2 * (coupling <= _MID_SIDE)
    if not size or own_channels != channels or (own_depth and own_depth != depth):
        return -1, 0, 0
    place += 32 + 8 * max(_leading_zeros(~_window(data, place + 32)), 1)  # Its number, coded as in UTF-8.
    count = 192 if size == 1 else 144 << size if size < 6 else 1 << size
    if size in (6, 7):
        count, place = _bits(data, place, 8 * (size - 5)) + 1, place + 8 * (size - 5)
    return place + 8 + (0 if rate < 12 else 8 if rate == 12 else 16), count, coupling


@borrowing
def _subframe(data: HostArray, place: int, depth: int, block: Ints, count: int, weights: Ints) -> int:
    kind, wasted = _bits(data, place, 7), 0
    if _bits(data, place + 7, 1):
        wasted = _leading_zeros(_window(data, place + 8)) + 1
    place, depth = place + 8 + wasted, depth - wasted
    is_fixed, is_linear = 8 <= kind <= 12, 32 <= kind < 64
    plain = kind - 8 if is_fixed else kind - 31 if is_linear else count if kind else 1
    if depth < 1 or plain > count or not (kind < 2 or is_fixed or is_linear):
        return -1
    for i in range(count if kind == 0 else plain):
        block[_MOST_ORDER + i] = _signed(data, place + (i * depth if kind else 0), depth)
    place += plain * depth
    if is_fixed or is_linear:
        precision, shift = _bits(data, place, 4) + 1, _signed(data, place + 4, 5) if is_linear else 0
        if shift < 0:
            return -1
        for j in range(_MOST_ORDER):
            weights[j] = 0
            if j < plain:
                weights[j] = (
                    _FIXED[plain, j] if is_fixed else _signed(data, place + 9 + j * precision, precision)
                )
        place += 0 if is_fixed else 9 + plain * precision
        place = _predicted(data, place, block, count, weights, plain, shift)
    for i in range(count if wasted else 0):
        block[_MOST_ORDER + i] <<= wasted
    return place


@borrowing
def _predicted(
    data: HostArray, place: int, block: Ints, count: int, weights: Ints, order: int, shift: int
) -> int:
    """Each residual is added to its prediction at once, so that the two chains of latency overlap."""
    method, parts = _bits(data, place, 2), 1 << _bits(data, place + 2, 4)
    if method > 1 or count % parts or count // parts < order:
        return -1
    place, limit, each = place + 6, 8 * len(data), count // parts
    for part in range(parts):
        low_bits, width = _bits(data, place, 4 + method), -1
        place += 4 + method
        if low_bits == (16 << method) - 1:  # These residuals are stored plainly.
            width, place = _bits(data, place, 5), place + 5
        for i in range(_MOST_ORDER + max(part * each, order), _MOST_ORDER + (part + 1) * each):
            if width >= 0:
                residual, place = _signed(data, place, width) if width else 0, place + width
            else:
                window, skipped = _window(data, place), 0
                while _leading_zeros(window) + low_bits >= _WINDOW:
                    if place > limit:
                        return -1
                    skipped, place = skipped + _WINDOW - low_bits, place + _WINDOW - low_bits
                    window = _window(data, place)
                zeros = _leading_zeros(window)
                # The bit that ends the zeros comes along with the low ones, and is taken off again.
                low = np.int64(window >> np.uint64(63 - zeros - low_bits))
                folded = low + ((skipped + zeros - 1) << low_bits)
                residual, place = (folded >> 1) ^ -(folded & 1), place + zeros + 1 + low_bits
            total = _eight_terms(block, i, weights, 0)
            if order > 8:
                total += _eight_terms(block, i, weights, 8)
                if order > 16:
                    total += _eight_terms(block, i, weights, 16) + _eight_terms(block, i, weights, 24)
            block[np.uint64(i)] = residual + (total >> shift)
    return place


@borrowing
def _eight_terms(block: Ints, i: int, weights: Ints, first: int) -> int:
    total = 0
    for j in range(8):
        total += weights[np.uint64(first + 7 - j)] * block[np.uint64(i - first - 8 + j)]
    return total


@borrowing
def _emit(blocks: Ints, coupling: int, depth: int, out: HostArray) -> bool:
    """Whether all the samples fit their depth."""
    for i in range(_MOST_ORDER, _MOST_ORDER + len(out) if coupling >= _LEFT_SIDE else 0):
        first, second = blocks[0, np.uint64(i)], blocks[1, np.uint64(i)]
        left = first + (
            0 if coupling == _LEFT_SIDE else second if coupling == _SIDE_RIGHT else (second + 1) >> 1
        )
        blocks[0, np.uint64(i)], blocks[1, np.uint64(i)] = (
            left,
            second if coupling == _SIDE_RIGHT else left - second,
        )
    half, used = 1 << depth - 1, 0
    scale = np.float32(1 / half)
    for channel in range(len(blocks)):
        for i in range(len(out)):
            level = blocks[channel, np.uint64(_MOST_ORDER + i)]
            out[i, channel], used = np.float32(np.int32(level)) * scale, used | level + half
    return 0 <= used < 2 * half


@borrowing
def _checksum(data: HostArray, start: int, end: int) -> int:
    """It is 0 for bytes that end in their own checksum."""
    total, whole = 0, end - (end - start) % 8
    for at in range(start, whole, 8):
        carried, total = total, 0
        for n in range(8):
            byte = data[np.uint64(at + n)] ^ (carried >> 8 if n == 0 else carried & 255 if n == 1 else 0)
            total ^= _CHECKSUMS[7 - n, np.uint64(byte)]
    for at in range(whole, end):
        total = (total << 8 & 0xFFFF) ^ _CHECKSUMS[0, data[at] ^ total >> 8]
    return total


@borrowing
def _window(data: HostArray, place: int) -> Any:
    """The bits from `place` on, at the top of a uint64. Beyond the file they are zeros."""
    return _big_endian(data, min(place >> 3, len(data) - 8)) << np.uint64(place & 7)


@borrowing
def _bits(data: HostArray, place: int, count: int) -> Any:
    return np.int64(_window(data, place) >> np.uint64(64 - count))


@borrowing
def _signed(data: HostArray, place: int, count: int) -> Any:
    return np.int64(_window(data, place)) >> (64 - count)


@intrinsic
def _big_endian(typing: Any, data: Any, start: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.gep(context.make_array(data)(context, builder, arguments[0]).data, [arguments[1]])
        return builder.bswap(builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1))

    return types.uint64(data, types.int64), generate


@intrinsic
def _leading_zeros(typing: Any, bits: Any) -> Any:
    from numba import types

    return types.int64(types.uint64), lambda _, builder, __, values: builder.ctlz(values[0], ir.IntType(1)(0))
