"""Reads Protocol Buffers' wire format, one message a row, without a schema compiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raydali.batch import Batch, HostArray, Ints
from raydali.jit import borrowing, compiled
from raydali.sources.storage.ragged import starts_of

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


@dataclass(frozen=True, eq=False)
class Messages:
    """One message, or string of bytes, for each row of a batch. One that is absent reads as empty.

    Attributes:
        data: The buffer that holds them all.
        starts: Where each one starts.
        ends: Where each one ends.
        broken: Set for the rows in which any message of this family has failed to parse.
    """

    data: HostArray
    starts: Ints
    ends: Ints
    broken: NDArray[np.bool_]

    @property
    def sizes(self) -> Ints:
        return self.ends - self.starts

    def child(self, number: int, occurrence: int = -1) -> tuple[Messages, Ints]:
        """One occurrence of a length-delimited field, by default the last, and how many there are."""
        starts, ends, counts = np.empty((3, len(self.starts)), np.int64)
        _child(self.data, self.starts, self.ends, self.broken, number, occurrence, starts, ends, counts)
        return Messages(self.data, starts, ends, self.broken), counts

    def entry(self, number: int, key: str) -> Messages:
        """The value under `key` in a map field whose keys are strings and whose values are messages."""
        starts, ends = np.empty((2, len(self.starts)), np.int64)
        wanted = np.frombuffer(bytearray(key.encode()), np.uint8)
        _entry(self.data, self.starts, self.ends, self.broken, number, wanted, starts, ends)
        return Messages(self.data, starts, ends, self.broken)

    def numbers(self, number: int, dtype: DTypeLike) -> Batch:
        """A repeated field, packed or not: varints for an integer `dtype`, else floats of its width."""
        kind: np.dtype[Any] = np.dtype(dtype)
        width = kind.itemsize if kind.kind == "f" else 0
        counts, values = np.empty(len(self.starts), np.int64), np.empty(4 * len(self.starts), np.int64)
        while True:
            total = _numbers(self.data, self.starts, self.ends, self.broken, number, width, counts, values)
            if total <= len(values):
                break
            values = np.empty(total, np.int64)
        found = (
            values[:total].astype(f"i{width}").view(kind)
            if width
            else values[:total].astype(kind, copy=False)
        )
        return Batch(found, counts[:, None])

    def integer(self, number: int, default: int) -> Ints:
        """A field that holds at most one integer."""
        values = self.numbers(number, np.int64)
        counts = values.shapes[:, 0]
        return np.where(counts > 0, np.append(default, values.data)[starts_of(counts)[1:]], default)


@borrowing
def _varint(data: HostArray, at: int, end: int) -> tuple[int, int]:
    """The value and what follows it, which is -1 where there is no varint."""
    value = shift = 0
    while 0 <= at < end and shift < 70:
        value |= (np.int64(data[at]) & 0x7F) << shift  # type: ignore[assignment]
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at
    return 0, -1


@borrowing
def _field(data: HostArray, at: int, end: int) -> tuple[int, int, int, int]:
    """A field's number, wire type, and where its value starts and stops. The number is 0 for junk.

    Only the tag and the length need lie before `end`: the caller checks where the value stops.
    """
    tag, start = _varint(data, at, end)
    wire, stop = tag & 7, -1
    if wire == _VARINT:
        stop = _varint(data, start, end)[1]
    elif wire == _DELIMITED:
        size, start = _varint(data, start, end)
        stop = start + size if 0 <= size < 1 << 40 else -1
    elif wire in (_FIXED32, _FIXED64):
        stop = start + (4 if wire == _FIXED32 else 8)
    if start < 0 or stop < 0 or tag < 8:
        return 0, 0, end, end
    return tag >> 3, wire, start, stop


@borrowing
def _find(data: HostArray, at: int, end: int, number: int, occurrence: int) -> tuple[int, int, int]:
    """Where that occurrence starts and stops, and the count of occurrences, which is -1 for junk."""
    first = last = count = 0
    while at < end:
        found, wire, start, at = _field(data, at, end)
        if not found or at > end:
            return 0, 0, -1
        if found == number and wire == _DELIMITED:
            if occurrence < 0 or occurrence == count:
                first, last = start, at
            count += 1
    return first, last, count


@compiled
def _child(
    data: HostArray,
    starts: Ints,
    ends: Ints,
    broken: HostArray,
    number: int,
    occurrence: int,
    firsts: Ints,
    lasts: Ints,
    counts: Ints,
) -> None:
    for row in range(len(starts)):
        firsts[row], lasts[row], count = _find(data, starts[row], ends[row], number, occurrence)
        counts[row] = max(count, 0)
        broken[row] |= count < 0


@compiled
def _entry(
    data: HostArray,
    starts: Ints,
    ends: Ints,
    broken: HostArray,
    number: int,
    key: HostArray,
    firsts: Ints,
    lasts: Ints,
) -> None:
    key_field, value_field, last_one = np.int64(1), np.int64(2), np.int64(-1)
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        firsts[row] = lasts[row] = 0
        while at < end:
            found, wire, start, at = _field(data, at, end)
            if not found or at > end:
                broken[row] = True
            elif found == number and wire == _DELIMITED:
                first, last, count = _find(data, start, at, key_field, last_one)  # type: ignore[arg-type]
                broken[row] |= count < 0
                same = 0
                while same < min(len(key), last - first) and data[first + same] == key[same]:
                    same += 1
                if same == len(key) == last - first:
                    firsts[row], lasts[row], _ = _find(data, start, at, value_field, last_one)  # type: ignore[arg-type]


@compiled
def _numbers(
    data: HostArray,
    starts: Ints,
    ends: Ints,
    broken: HostArray,
    number: int,
    width: int,
    counts: Ints,
    values: Ints,
) -> int:
    """Stores as many values as fit, and returns how many there are. A `width` of 0 means varints."""
    own_wire = _VARINT if not width else _FIXED32 if width == 4 else _FIXED64
    total = 0
    for row in range(len(starts)):
        at, end, before = starts[row], ends[row], total
        while at < end and not broken[row]:
            found, wire, start, at = _field(data, at, end)
            broken[row] = not found or at > end
            while found == number and wire in (own_wire, _DELIMITED) and start < at and not broken[row]:
                value = 0
                if not width:
                    value, start = _varint(data, start, at)
                elif start + width > at:
                    start = -1
                else:
                    for place in range(width):
                        value |= np.int64(data[start + place]) << 8 * place  # type: ignore[assignment]
                    start += width
                broken[row] = start < 0
                if total < len(values):
                    values[total] = value
                total += 1
        counts[row] = total - before
    return total


@borrowing
def cut_bulk(data: HostArray, start: int, known: int, end: int, path: Ints, levels: Ints) -> tuple[int, int]:
    """Finds the field that is most of a message, from the bytes before `known` alone.

    It returns where that field's value starts and stops, and rewrites the lengths on the way to it as if the
    value were empty. Where there is no such field, it returns `known` twice.

    Args:
        path: One entry a level of nesting: a bit for each field number that may be entered there.
        levels: Room for three numbers a level.
    """
    at, size, depth = start, end - start, 0
    while depth < len(path) and at < min(end, known):
        found, wire, value, stop = _field(data, at, min(end, known))
        if not found or stop > end:
            break
        if wire == _DELIMITED and 2 * (stop - value) > size and found < 63 and path[depth] >> found & 1:
            levels[depth] = _varint(data, at, value)[1], value, stop - value
            at, end, depth = value, stop, depth + 1
        else:
            at = stop
    if depth < len(path):
        return known, known
    for length_at, value, length in levels:
        length -= end - at
        for byte in range(length_at, value):  # A varint may be longer than its value needs.
            data[byte] = length & 0x7F | (0x80 if byte < value - 1 else 0)
            length >>= 7
    return at, end
