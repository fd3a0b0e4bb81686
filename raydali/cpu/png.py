"""A short way to decode the commonest PNG files, and a check for missing rows in those that Pillow decodes.

With libdeflate a photograph takes about half of Pillow's time, and hardly any of it holds the GIL.
This way refuses nothing: unusual files, and those that fail a checksum, are left to Pillow.
"""

import itertools
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import deflate
import numpy as np
from PIL import Image

from raydali.batch import HostArray
from raydali.jit import borrowing, compiled

_OPENING = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_FIRST_CHUNK, _FRAME_BYTES = 8, 12
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # By colour type.
_PLAIN_CHANNELS = {bytes([8, colour, 0, 0, 0]): _CHANNELS[colour] for colour in (0, 2, 6)}
"""By the header's bit depth, colour type, compression, filtering and interlacing."""
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_WITHOUT_EFFECT = (b"bKGD", b"cHRM", b"gAMA", b"pHYs", b"sBIT", b"sRGB", b"tEXt", b"tIME")
_MAY_ORIENT = re.compile(rb"tEXt[^\0]*(exif|xmp)", re.IGNORECASE)
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
"""Each interlaced pass's first column and row, and its steps across and down."""


def decode_plain(data: HostArray, most_pixels: int) -> HostArray | None:
    """The HWC pixels of a sound, upright, 8-bit grey, RGB or RGBA PNG that is not interlaced. Else None."""
    file = data.data
    if file[: len(_OPENING)] != _OPENING or (compressed := _image_data(file)) is None:
        return None
    width, height, kind = struct.unpack_from(">II5s", file, len(_OPENING))
    if (channels := _PLAIN_CHANNELS.get(kind)) is None or not 0 < width * height <= most_pixels:
        return None
    size = height * (1 + width * channels)
    try:
        lines = np.frombuffer(deflate.zlib_decompress(compressed, size), np.uint8)
    except deflate.DeflateError:
        return None
    if len(lines) != size:
        return None
    pixels = np.empty((height, width, channels), np.uint8)
    return pixels if _unfilter(lines.reshape(height, -1), channels, pixels.reshape(height, -1)) else None


def require_all_rows(data: HostArray, image: Image.Image) -> None:
    """Refuses a loaded PNG whose stream ended in good order but early, for which Pillow leaves zeros."""
    width, height = image.size
    # Interlaced or not, the last line that is stored reaches into this corner.
    corner = itertools.product(range(max(width - 2, 0), width), range(max(height - 2, 0), height))
    if all(np.any(image.getpixel(place)) for place in corner):
        return
    contents = [(name, summed[4:]) for name, summed, _ in _chunks(data.data)]
    header = next(content for name, content in contents if name == b"IHDR")
    depth, colour, interlaced = struct.unpack_from(">8xBB2xB", header)
    expected = 0
    for left, top, across, down in _ADAM7 if interlaced else ((0, 0, 1, 1),):
        if columns := len(range(left, width, across)):
            expected += len(range(top, height, down)) * (1 + (columns * _CHANNELS[colour] * depth + 7) // 8)
    compressed = b"".join(content for name, content in contents if name == b"IDAT")
    if len(zlib.decompressobj().decompress(compressed, expected)) < expected:
        raise OSError("its last rows are missing")


def _image_data(file: memoryview) -> bytes | None:
    """What the one run of IDAT chunks holds, if every other chunk is intact and changes no pixel."""
    parts: list[memoryview] = []
    previous = b""
    for name, summed, checksum in _chunks(file):
        if name == b"IEND":
            return b"".join(parts)
        if name == b"IDAT" and (previous == name or not parts):
            parts.append(summed[4:])  # As in the plugin, the stream's own checksum vouches for these.
        elif (
            (name not in _WITHOUT_EFFECT and previous)
            or _MAY_ORIENT.match(summed)
            or zlib.crc32(summed).to_bytes(4, "big") != checksum
        ):
            return None
        previous = name
    return None


def _chunks(file: memoryview) -> Iterator[tuple[bytes, memoryview, memoryview]]:
    """Each chunk's name, what its checksum covers (that name and its content), and that checksum."""
    at = _FIRST_CHUNK
    while at + _FRAME_BYTES <= len(file):
        size, name = struct.unpack_from(">I4s", file, at)
        end = at + _FRAME_BYTES + size
        yield name, file[at + 4 : end - 4], file[end - 4 : end]
        at = end


@compiled
def _unfilter(lines: HostArray, channels: int, rows: HostArray) -> bool:
    """Undoes the filter that each line's first byte names. Returns whether all of them exist."""
    above = np.zeros(rows.shape[1], np.uint8)
    for number, row in enumerate(rows):
        kind, stored = lines[number, 0], lines[number, 1:]
        if kind > _PAETH:
            return False
        for at in range(channels):
            row[at] = stored[at] + _predict(kind, 0, above[at], 0)
        # Shifted views keep every index positive, which spares a check for wrapping around.
        rest, stored, up = row[channels:], stored[channels:], above[channels:]
        for at in range(len(rest)):
            rest[at] = stored[at] + _predict(kind, row[at], up[at], above[at])
        above = row
    return True


@borrowing
def _predict(kind: int, left: Any, up: Any, corner: Any) -> Any:
    left, up, corner = np.int64(left), np.int64(up), np.int64(corner)
    if kind == _PAETH:
        from_left, from_up, from_corner = abs(up - corner), abs(left - corner), abs(left + up - 2 * corner)
        other = up if from_up <= from_corner else corner
        return left if from_left <= min(from_up, from_corner) else other
    return left if kind == _SUB else up if kind == _UP else (left + up) >> 1 if kind == _AVERAGE else 0
