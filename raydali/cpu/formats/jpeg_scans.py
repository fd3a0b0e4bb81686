"""Finds out whether a JPEG file holds data for all of its blocks (ITU-T T.81, annexes B, F and G)."""

import functools
import math
import struct
from typing import Any

import numpy as np
import simplejpeg

from raydali.batch import HostArray, Ints
from raydali.cpu.formats.image import BadImageError
from raydali.cpu.integers import integer_at
from raydali.jit import borrowing, brief, compiled

_SOF0, _SOF1, _SOF2, _SOF15, _DHT, _JPG, _DAC = 0xC0, 0xC1, 0xC2, 0xCF, 0xC4, 0xC8, 0xCC
_RST0, _RST7, _EOI, _SOS, _DRI, _TEM = 0xD0, 0xD7, 0xD9, 0xDA, 0xDD, 0x01
_TRUNCATED = "the JPEG file is truncated, or its data is damaged"
_TAIL_BYTES = 20
_AT, _BITS, _COUNT = range(3)  # A bit reader: the next byte, and the bits that it holds and their number.


def require_all_scans(file: HostArray) -> None:
    """Refuses a file whose scans' headers leave out a component, or some of its precision."""
    if not _segments(file)[1]:
        raise BadImageError("the JPEG file is truncated: its last scans are missing")


def end_of_whole_scans(file: HostArray) -> int:
    """Where the last scan ends. It follows every Huffman code, and refuses a file that lacks a block."""
    segments, is_complete = _segments(file)
    if not is_complete:
        raise BadImageError(_TRUNCATED)
    tables, interval, frame, end = dict(_standard_tables()), 0, None, 0
    for marker, start, stop, data_end in segments.tolist():
        body = file[start:stop].tobytes()
        if marker == _DHT:
            tables |= _huffman_tables(body)
        elif marker == _DRI:
            interval = int.from_bytes(body, "big")
        elif marker in (_SOF0, _SOF1, _SOF2):
            frame = _Frame(body, marker == _SOF2)
        elif marker == _SOS:
            is_open = data_end == segments[-1, 3] and file[data_end:][:2].tolist() != [0xFF, _EOI]
            if frame is None and is_open:  # Arithmetic and lossless scans are not followed.
                raise BadImageError(_TRUNCATED)
            end = (
                data_end
                if frame is None
                else stop + frame.follow(body, file[stop:data_end], tables, interval, is_open)
            )
    return end


class _Frame:
    """A Huffman-coded image's components, and what its scans have said of them so far."""

    def __init__(self, body: bytes, is_progressive: bool) -> None:
        self._height, self._width = struct.unpack_from(">xHH", body)
        self._sampling = [divmod(factors, 16) for factors in body[7::3]]
        self._names, self._is_progressive = body[6::3], is_progressive
        self._nonzero: dict[int, Ints] = {}  # By component: for each block, a bit a coefficient.

    def follow(
        self, header: bytes, data: HostArray, tables: dict[int, bytes], interval: int, is_open: bool
    ) -> int:
        """How many bytes of `data` the scan takes. `is_open` says that no end marker vouches for its end."""
        count = header[0]
        components = _components(self._names, header[1 : 1 + 2 * count : 2]).tolist()
        first, last, refines = (
            (header[-3], header[-2], header[-1] > 15) if self._is_progressive else (0, 63, False)
        )
        most_across, most_down = np.max(self._sampling, axis=0).tolist()
        # Only in a scan of several components is a unit more than one block.
        across, down = self._sampling[components[0]] if count == 1 else (1, 1)
        units = math.ceil(self._width * across / (8 * most_across)) * math.ceil(
            self._height * down / (8 * most_down)
        )
        blocks = [math.prod(self._sampling[component]) if count > 1 else 1 for component in components]
        slots = [slot for pair in header[2 : 2 + 2 * count : 2] for slot in (pair // 16, 16 + pair % 16)]
        codes = np.stack([_look_up_table(tables.get(slot, bytes(16))) for slot in slots]).reshape(
            count, 2, -1
        )
        nonzero = np.zeros(0, np.int64)
        if first:
            nonzero = self._nonzero.setdefault(components[0], np.zeros(units, np.int64))
        if not first <= last <= 63 or (first and len(nonzero) != units):
            raise BadImageError(_TRUNCATED)
        owners = np.repeat(np.arange(count), blocks)
        end, is_padded = _follow_scan(
            data, codes, owners, units, interval or units, first, last, refines, nonzero
        )
        # What follows a cut can pass for data, but seldom ends in proper padding. Text and the zeros of
        # a file that was never filled also lack the high bits that half of a scan's bytes have.
        is_filler = end >= _TAIL_BYTES and data[end - _TAIL_BYTES : end].max() < 0x80
        if end < 0 or (is_open and (is_filler or not is_padded)):
            raise BadImageError(_TRUNCATED)
        return end


@functools.cache
def _standard_tables() -> dict[int, bytes]:
    """Those that libjpeg assumes for a frame of Motion JPEG, which has none of its own."""
    file, tables = np.frombuffer(simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8)), np.uint8).copy(), {}
    for marker, start, stop, _ in _segments(file)[0].tolist():
        if marker == _DHT:
            tables.update(_huffman_tables(file[start:stop].tobytes()))
    return tables


def _huffman_tables(body: bytes) -> dict[int, bytes]:
    """By class and slot, each table's 16 counts and its symbols."""
    tables = {}
    while body:
        end = 17 + sum(body[1:17])
        tables[body[0]], body = body[1:end], body[end:]
    return tables


def _look_up_table(table: bytes) -> HostArray:
    """For any 16 bits, 256 times the length of the code that they start with, plus its symbol. 0 for none."""
    lengths = np.repeat(np.arange(1, 17), list(table[:16]))
    entries = (
        (256 * lengths + np.frombuffer(table[16:], np.uint8)).astype(np.uint16).repeat(1 << 16 - lengths)
    )
    return np.pad(entries[: 1 << 16], (0, max((1 << 16) - len(entries), 0)))


@compiled
def _components(names: Any, wanted: Any) -> Ints:
    """Where a scan's components are among the frame's, or -1. Some encoders give them all one name."""
    places = np.full(len(wanted), -1, np.int64)
    for at in range(len(wanted)):
        for place in range(places[at - 1] + 1 if at else 0, len(names)):
            if names[place] == wanted[at]:
                places[at] = place
                break
    return places


@brief
def _segments(file: HostArray) -> tuple[Ints, bool]:
    """The segments up to the scan that completes the image, and whether there is one.

    Each row has a marker, where its body starts and stops, and where the next marker is.
    """
    rows, at = [(0, 0, 0, 0)][:0], _next_marker(file, 2)
    names, is_progressive, missing = file[:0], False, np.ones((1, 64), np.bool_)
    while at + 4 <= len(file) and file[at + 1] != _EOI and missing.any():
        marker, start = integer_at(file, at + 1, 1, False), at + 4
        stop = max(at + 2 + integer_at(file, at + 2, 2, False), start)
        body, at = file[start:stop], _next_marker(file, stop)
        rows.append((marker, start, stop, at))
        if _SOF0 <= marker <= _SOF15 and marker not in (_DHT, _JPG, _DAC):
            names, is_progressive = body[6::3], marker % 4 == 2
            missing = np.ones((max(len(names), 1), 64), np.bool_)
        elif marker == _SOS and len(body) >= 6 and not (is_progressive and body[-1] % 16):
            first, last = (np.int64(body[-3]), np.int64(body[-2])) if is_progressive else (0, 63)
            for place in _components(names, body[1:-3:2]):
                if place >= 0:
                    missing[place, first : last + 1] = False
    table = np.empty((len(rows), 4), np.int64)
    for number, row in enumerate(rows):
        table[number] = row
    return table, not missing.any()


@borrowing
def _next_marker(file: HostArray, start: int) -> int:
    """Where the next marker is that is no part of a scan's data, or else the file's end."""
    for at in range(start, len(file) - 1):
        if file[np.uint64(at)] == 0xFF and _TEM < file[at + 1] < 0xFF and not _RST0 <= file[at + 1] <= _RST7:
            return at
    return len(file)


@compiled
def _follow_scan(
    data: HostArray,
    codes: HostArray,
    owners: Ints,
    units: int,
    interval: int,
    first: int,
    last: int,
    refines: bool,
    nonzero: Ints,
) -> tuple[int, bool]:
    """The bytes that a scan's blocks take, or -1, and whether ones fill the last byte as they should."""
    reader, empty_blocks = np.zeros(3, np.int64), 0
    for unit in range(units):
        if unit and unit % interval == 0:
            at = reader[_AT]
            while at + 1 < len(data) and not (data[at] == 0xFF and _RST0 <= data[at + 1] <= _RST7):
                at += 1
            if at + 1 >= len(data) or data[at + 1] != _RST0 + (unit // interval - 1) % 8:
                return -1, False
            reader[_AT], reader[_COUNT], empty_blocks = at + 2, 0, 0
        for owner in owners:
            if first:
                empty_blocks = _follow_band(
                    data, reader, codes[0, 1], first, last, refines, nonzero[unit:], empty_blocks
                )
            elif refines:
                _take(data, reader, 1)
            else:
                _take(data, reader, _symbol(data, reader, codes[owner, 0]) % 16)
                _follow_block(data, reader, codes[owner, 1], last)
        if reader[_COUNT] < 0:
            return -1, False
    padding = reader[_COUNT] % 8
    is_padded = _take(data, reader, padding) == (1 << padding) - 1
    end = reader[_AT]
    for byte in range(reader[_COUNT] // 8):  # Those that were read ahead.
        end -= 2 if reader[_BITS] >> 8 * byte & 0xFF == 0xFF else 1
    return end, is_padded


@borrowing
def _follow_block(data: HostArray, reader: Ints, codes: HostArray, last: int) -> None:
    """Passes over the AC coefficients of a sequential scan's block."""
    coefficient = 1
    while coefficient <= last:
        zeros, size = divmod(_symbol(data, reader, codes), 16)
        if size == 0 and zeros < 15:
            return
        _take(data, reader, size)
        coefficient += zeros + 1
    if coefficient > last + 1:
        reader[_COUNT] = -1


@borrowing
def _follow_band(
    data: HostArray,
    reader: Ints,
    codes: HostArray,
    first: int,
    last: int,
    refines: bool,
    nonzero: Ints,
    empty_blocks: int,
) -> int:
    """Passes over a progressive scan's block. Returns how many more have no new coefficient."""
    coefficient = first
    while coefficient <= last:
        zeros, size = 64, 0
        if not empty_blocks:
            zeros, size = divmod(_symbol(data, reader, codes), 16)
            if size == 0 and zeros < 15:
                empty_blocks, zeros = (1 << zeros) + _take(data, reader, zeros), 64
            _take(data, reader, size)
        while coefficient <= last:
            if refines and nonzero[0] >> coefficient & 1:
                _take(data, reader, 1)
            elif zeros:
                zeros -= 1
            else:
                break
            coefficient += 1
        if size and coefficient > last:
            reader[_COUNT] = -1
        elif size:
            nonzero[0] |= 1 << coefficient
        coefficient += 1
    return max(empty_blocks - 1, 0)


@borrowing
def _fill(data: HostArray, reader: Ints) -> None:
    """Reads ahead to 16 bits, or up to a marker. A reader that has failed has a negative count for good."""
    while 0 <= reader[_COUNT] < 16 and reader[_AT] < len(data):
        at = reader[_AT]
        if data[at] == 0xFF and (at + 1 == len(data) or data[at + 1]):
            return
        reader[_AT] += 2 if data[at] == 0xFF else 1
        reader[_BITS] = (reader[_BITS] & 0xFFFF) << 8 | data[at]
        reader[_COUNT] += 8


@borrowing
def _take(data: HostArray, reader: Ints, count: int) -> int:
    _fill(data, reader)
    reader[_COUNT] -= count
    return int(reader[_BITS] >> max(reader[_COUNT], 0) & (1 << count) - 1)


@borrowing
def _symbol(data: HostArray, reader: Ints, codes: HostArray) -> int:
    _fill(data, reader)
    length, symbol = divmod(np.int64(codes[reader[_BITS] << 16 >> max(reader[_COUNT], 0) & 0xFFFF]), 256)
    reader[_COUNT] = reader[_COUNT] - length if length else -1
    return int(symbol)
