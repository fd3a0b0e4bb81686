"""Reads the script of a progressive JPEG file: its scans, and what each says (ITU-T T.81, annex G)."""

from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.formats.jpeg_tables import note_huffman_tables, note_quantisation_tables
from raydali.cpu.integers import integer_at
from raydali.jit import borrowing, compiled

MAX_SCANS = 64  # libjpeg writes 10, and optimisers up to about 20.
SCAN = np.dtype(
    [
        ("start", np.int32),  # Of its data. This and the tables are offsets into the file.
        ("components", np.int32),  # A bit for each.
        ("huffman", np.int32, 3),  # By component: the table's 16 counts, or 0 where none is used.
        ("first", np.int32),  # Its band of coefficients, in zigzag order.
        ("last", np.int32),
        ("shift", np.int32),  # The low bits of those that it leaves to later scans.
        ("refines", np.int32),  # Whether it adds one bit to what earlier scans gave.
        ("restart_interval", np.int32),
    ]
)

_SOF2, _DHT, _RST0, _EOI, _SOS, _DQT, _DRI, _COM = 0xC2, 0xC4, 0xD0, 0xD9, 0xDA, 0xDB, 0xDD, 0xFE
_MAX_SHIFT = 13  # libjpeg's limit.
_UNSEEN = -1
_STRIDE = 256


@compiled
def find_scans(data: HostArray, offsets: Ints, headers: Any) -> None:
    """Completes the `jpeg_header.HEADER` of each file that has been read up to a first progressive scan."""
    scans = np.empty(MAX_SCANS, SCAN)
    for row, header in enumerate(headers):
        if header["progressive_scans"]:
            header["progressive_scans"] = read_script(data[offsets[row] : offsets[row + 1]], header, scans)


@compiled
def read_script(file: HostArray, header: Any, scans: Any) -> int:
    """Fills in `scans` and returns their number, or 0 for a script that libjpeg has to judge.

    The scans must give every bit of every coefficient once and in order, for libjpeg smooths the blocks of
    an image that lacks some. Their ends are noted in `header`, so that a second reading need not search.
    """
    quantisation, huffman = np.zeros(4, np.int64), np.zeros(8, np.int64)
    shifts = np.full((header["components"], 64), _UNSEEN, np.int8)  # Each coefficient's latest.
    frame, at, count, restart_interval = file[:0], 2, 0, 0
    while at + 2 <= len(file) and file[at] == 0xFF:
        marker = file[at + 1]
        if marker == _EOI:
            return 0 if shifts.any() else count
        if marker == 0xFF:  # A fill byte.
            at += 1
            continue
        start = at + 4
        at += 2 + (integer_at(file, at + 2, 2, False) if start <= len(file) else 0)
        if not start <= at <= len(file):
            return 0
        body, is_regular = file[start:at], True
        if marker == _DHT:
            is_regular = note_huffman_tables(body, start, huffman)
        elif marker == _DQT:
            is_regular = note_quantisation_tables(body, start, quantisation)
        elif marker == _DRI and len(body) == 2:
            restart_interval = integer_at(body, 0, 2, False)
        elif marker == _SOF2 and not count:
            frame = body
        elif marker == _SOS and count < MAX_SCANS:
            scan = scans[count]
            scan["start"], scan["restart_interval"] = at, restart_interval
            is_regular = _note_scan(frame, body, huffman, scan) and _note_progress(scan, shifts)
            is_regular = is_regular and _latch_quantisation(frame, scan, quantisation, header)
            if not header["scan_ends"][count]:
                header["scan_ends"][count] = _end_of_scan(file, at)
            at, count = np.int64(header["scan_ends"][count]), count + 1  # type: ignore[assignment]
        else:
            is_regular = not count or marker == _COM
        if not is_regular:
            return 0
    return 0


@borrowing
def _note_scan(frame: HostArray, body: HostArray, huffman: HostArray, scan: Any) -> bool:
    if len(body) < 6 or len(body) != 4 + 2 * body[0]:
        return False
    first, last, high, low = body[-3], body[-2], body[-1] // 16, body[-1] % 16
    is_band = (first <= last <= 63 and body[0] == 1) if first else last == 0
    if not is_band or low > _MAX_SHIFT or (high and high != low + 1):
        return False
    scan["first"], scan["last"], scan["shift"], scan["refines"] = first, last, low, high > 0
    scan["components"], found = 0, 0
    for component in range(3):  # A scan names its components in the frame's order.
        scan["huffman"][component] = 0
        if component >= frame[5] or found == body[0] or body[1 + 2 * found] != frame[6 + 3 * component]:
            continue
        if first or not high:  # A DC refinement is plain bits.
            slots = np.int64(body[2 + 2 * found])
            table = 2 * (slots % 16) + 1 if first else 2 * (slots // 16)
            if table >= len(huffman) or not huffman[table]:
                return False
            scan["huffman"][component] = huffman[table]
        scan["components"] |= 1 << component
        found += 1
    return bool(found == body[0])


@borrowing
def _note_progress(scan: Any, shifts: HostArray) -> bool:
    """Whether the scan takes up each of its coefficients where the earlier ones left it."""
    expected = scan["shift"] + 1 if scan["refines"] else _UNSEEN
    for component in range(len(shifts)):
        if scan["components"] >> component & 1:
            if scan["first"] and shifts[component, 0] == _UNSEEN:
                return False
            for coefficient in range(scan["first"], scan["last"] + 1):
                if shifts[component, coefficient] != expected:
                    return False
                shifts[component, coefficient] = scan["shift"]
    return True


@borrowing
def _latch_quantisation(frame: HostArray, scan: Any, tables: HostArray, header: Any) -> bool:
    """A component keeps the table that is in its slot at its first scan."""
    for component in range(frame[5]):
        if scan["components"] >> component & 1 and not scan["first"] and not scan["refines"]:
            slot = frame[8 + 3 * component]
            if slot >= len(tables) or not tables[slot]:
                return False
            header["quantisation"][component] = tables[slot]
    return True


@borrowing
def _end_of_scan(file: HostArray, start: int) -> int:
    """Where the next 0xFF is that is neither stuffed nor starts a restart marker, or else the file's end."""
    # This loop becomes vector code. `memchr` would stop at every stuffed byte, which takes longer.
    while start + _STRIDE < len(file):
        ends = False
        for offset in range(_STRIDE):
            ends |= _ends_scan(file[np.uint64(start + offset)], file[np.uint64(start + offset + 1)])
        if ends:
            break
        start += _STRIDE
    for at in range(start, len(file) - 1):
        if _ends_scan(file[at], file[at + 1]):
            return at
    return len(file)


@borrowing
def _ends_scan(byte: int, following: int) -> bool:
    return (byte == 0xFF) & (following != 0) & (following & 0xF8 != _RST0)
