"""Reads the headers of a batch of JPEG files (ITU-T T.81, annex B). Any bytes are safe to pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, HostArray
from raydali.cpu.formats.image import BLANK_PIXELS, starts_with
from raydali.cpu.formats.jpeg_script import MAX_SCANS, find_scans
from raydali.cpu.formats.jpeg_tables import note_huffman_tables, note_quantisation_tables
from raydali.cpu.integers import integer_at
from raydali.jit import compiled

HEADER = np.dtype(
    [
        ("height", np.int32),  # 0 where the file is no JPEG, or its header is damaged.
        ("width", np.int32),
        ("components", np.int32),
        ("orientation", np.int32),  # EXIF's, from 1 to 8.
        ("least_bytes", np.int32),  # The size of the smallest file that could hold its blocks.
        ("is_plain", np.int32),  # One sequential Huffman scan of 8-bit grey or YCbCr; the rest is then set.
        ("luma_across", np.int32),  # Luma blocks in an MCU; each chroma component has one.
        ("luma_down", np.int32),
        ("restart_interval", np.int32),
        ("scan", np.int32),  # This and the tables are offsets into the file.
        ("quantisation", np.int32, 3),  # By component: the byte that gives the table's precision.
        ("huffman", np.int32, 6),  # By component, DC then AC: the table's 16 counts.
        # Not 0 for a whole and regular progressive file of such a frame. All but `huffman` is then set.
        ("progressive_scans", np.int32),
        ("scan_ends", np.int32, MAX_SCANS),  # Where the marker after each of those scans is.
    ]
)

Bytes = NDArray[np.uint8]
_SOF0, _SOF1, _SOF2, _SOF9, _SOF15, _DHT, _JPG, _DAC = 0xC0, 0xC1, 0xC2, 0xC9, 0xCF, 0xC4, 0xC8, 0xCC
_TEM, _RST0, _RST7, _SOI, _SOS, _DQT, _DNL, _DRI = 0x01, 0xD0, 0xD7, 0xD8, 0xDA, 0xDB, 0xDC, 0xDD
_APP0, _APP1, _APP14, _APP15, _COM = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE
_MAX_SIDE = 65500  # libjpeg's limit.
_MAX_MCU_BLOCKS = 10


def parse_headers(files: Batch) -> HostArray:
    headers = np.zeros(len(files), HEADER)
    if _parse_all(files.data, files.offsets, headers):
        find_scans(files.data, files.offsets, headers)
    return headers


@compiled
def _parse_all(data: Bytes, offsets: NDArray[np.int64], headers: Any) -> bool:
    """Returns whether any file is progressive, and regular as far as its first scan."""
    quantisation, huffman = np.empty(4, np.int64), np.empty(8, np.int64)
    has_progressive = False
    for row in range(len(headers)):
        quantisation[:] = huffman[:] = 0
        if not _parse(data[offsets[row] : offsets[row + 1]], headers[row], quantisation, huffman):
            headers[row]["height"] = headers[row]["is_plain"] = headers[row]["progressive_scans"] = 0
        has_progressive |= headers[row]["progressive_scans"] > 0
    return has_progressive


@compiled
def _parse(file: Bytes, header: Any, quantisation: HostArray, huffman: HostArray) -> bool:
    """Walks the segments up to the first scan. Whatever is unusual is left for libjpeg to judge."""
    header["orientation"] = 1
    if len(file) < 4 or len(file) >= 2**31 or file[0] != 0xFF or file[1] != _SOI:
        return False
    frame, is_progressive = file[:0], False
    at, is_regular, has_jfif, has_exif, adobe_transform = 2, True, False, False, -1
    while at + 4 <= len(file):
        marker = file[at + 1]
        if file[at] != 0xFF or marker == 0xFF or marker <= _TEM or _RST0 <= marker <= _RST7:
            is_regular &= file[at] == marker == 0xFF  # A fill byte is regular. libjpeg skips the rest too.
            at += 1
            continue
        start, at = at + 4, at + 2 + integer_at(file, at + 2, 2, False)
        if at > len(file):
            return False
        is_regular &= at >= start
        body = file[start:at]
        if marker == _DHT:
            is_regular &= note_huffman_tables(body, start, huffman)
        elif marker == _DQT:
            is_regular &= note_quantisation_tables(body, start, quantisation)
        elif marker == _DRI and len(body) == 2:
            header["restart_interval"] = integer_at(body, 0, 2, False)
        elif _SOF0 <= marker <= _SOF15 and marker != _JPG and marker != _DAC:
            if len(frame) or len(body) < 9 or len(body) != 6 + 3 * body[5]:
                return False
            frame, is_progressive = body, marker == _SOF2
            header["height"], header["width"] = integer_at(body, 1, 2, False), integer_at(body, 3, 2, False)
            header["components"], header["least_bytes"] = body[5], _least_bytes(body, marker)
            is_regular &= marker <= _SOF2 and body[0] == 8
        elif marker == _SOS:
            if not len(frame) or header["width"] == 0:
                return False
            header["scan"] = at
            is_regular &= max(header["height"], header["width"]) <= _MAX_SIDE
            is_regular &= _is_grey_or_ycbcr(frame, has_jfif, adobe_transform) and _note_sampling(
                frame, header
            )
            if is_regular and is_progressive:
                header["progressive_scans"] = 1  # So far.
            elif is_regular:
                header["is_plain"] = _note_scan(frame, body, header, quantisation, huffman)
            return bool(header["height"] > 0)
        elif marker == _APP0 and len(body) >= 14 and starts_with(body, b"JFIF\0"):
            has_jfif = True
        elif marker == _APP1 and not has_exif and starts_with(body, b"Exif\0\0"):
            has_exif = True
            header["orientation"] = _exif_orientation(body[6:])
        elif marker == _APP14 and len(body) >= 12 and starts_with(body, b"Adobe"):
            adobe_transform = np.int64(body[11])  # type: ignore[assignment]
        elif marker in (_DAC, _DNL):
            is_regular = False
        elif not (_APP0 <= marker <= _APP15 or marker == _COM):
            return False
    return False


@compiled
def _least_bytes(frame: Bytes, marker: int) -> int:
    """A block takes two Huffman codes, or one if it is progressive, and a code takes a bit."""
    pixels = integer_at(frame, 1, 2, False) * integer_at(frame, 3, 2, False)
    if marker >= _SOF9 and pixels <= BLANK_PIXELS:  # An arithmetic code can take far less.
        return 0
    blocks, most_across, most_down = 0, 1, 1
    for sampling in frame[7::3]:
        across, down = sampling // 16, sampling % 16
        blocks, most_across, most_down = (
            blocks + across * down,
            max(most_across, across),
            max(most_down, down),
        )
    bits = pixels * max(blocks, 1) // (64 * most_across * most_down) * (2 if marker <= _SOF1 else 1)
    return int(min(bits // 8, 2**31 - 1))


@compiled
def _exif_orientation(tiff: Bytes) -> int:
    if len(tiff) < 8 or tiff[0] != tiff[1] or tiff[0] not in (0x49, 0x4D):
        return 1
    little = tiff[0] == 0x49
    directory = integer_at(tiff, 4, 4, little)
    if directory + 2 > len(tiff):
        return 1
    entries = min(integer_at(tiff, directory, 2, little), (len(tiff) - directory - 2) // 12)
    for at in range(directory + 2, directory + 2 + 12 * entries, 12):
        if integer_at(tiff, at, 2, little) == 0x0112:
            is_long = integer_at(tiff, at + 2, 2, little) == 4
            orientation = integer_at(tiff, at + 8, 4 if is_long else 2, little)
            return orientation if 1 <= orientation <= 8 else 1
    return 1


@compiled
def _is_grey_or_ycbcr(frame: Bytes, has_jfif: bool, adobe_transform: int) -> bool:
    """Guesses the colour space as libjpeg does."""
    if frame[5] != 3:
        return bool(frame[5] == 1)
    if has_jfif or adobe_transform >= 0:
        return has_jfif or adobe_transform == 1
    return not (frame[6] == ord("R") and frame[9] == ord("G") and frame[12] == ord("B"))


@compiled
def _note_sampling(frame: Bytes, header: Any) -> bool:
    """Whether a frame has one component, or three distinct ones of which only luma has several blocks."""
    across, down = frame[7] // 16, frame[7] % 16
    # A scan of one component is never interleaved, whatever its sampling factors say.
    header["luma_across"], header["luma_down"] = (across, down) if frame[5] == 3 else (1, 1)
    if frame[5] == 3 and (frame[6] == frame[9] or frame[6] == frame[12] or frame[9] == frame[12]):
        return False
    if frame[5] == 3 and (frame[10] != 0x11 or frame[13] != 0x11):
        return False
    return bool(1 <= across <= 4 and 1 <= down <= 4 and across * down + 2 <= _MAX_MCU_BLOCKS)


@compiled
def _note_scan(frame: Bytes, scan: Bytes, header: Any, quantisation: HostArray, huffman: HostArray) -> bool:
    components = np.int64(frame[5])
    if len(scan) != 4 + 2 * components or scan[0] != components:
        return False
    if scan[-3] != 0 or scan[-2] != 63 or scan[-1] != 0:
        return False
    for component in range(components):
        name, table = frame[6 + 3 * component], frame[8 + 3 * component]
        dc, ac = scan[2 + 2 * component] // 16, scan[2 + 2 * component] % 16
        if scan[1 + 2 * component] != name or max(table, dc, ac) > 3:
            return False
        if not (quantisation[table] and huffman[2 * dc] and huffman[2 * ac + 1]):
            return False
        header["quantisation"][component] = quantisation[table]
        header["huffman"][2 * component] = huffman[2 * dc]
        header["huffman"][2 * component + 1] = huffman[2 * ac + 1]
    return bool(components == 1 or scan[4] == scan[6])  # The GPU holds one pair of tables for all chroma.
