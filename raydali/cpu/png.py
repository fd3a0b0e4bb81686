"""What Pillow needs help with in PNG files: a short way for the commonest, and a check for missing rows.

Pillow's plugin spends a tenth of a photograph's time in Python, so at most ten threads decode at once.
Here its decoder gets all the data in one call. Unusual files and damaged pixels are left to the plugin.
"""

import itertools
import re
import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageColor

from raydali.batch import HostArray

_OPENING = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_FIRST_CHUNK, _FRAME_BYTES = 8, 12
_MODES = {bytes([8, colour, 0, 0, 0]): mode for colour, mode in {0: "L", 2: "RGB", 6: "RGBA"}.items()}
"""By the header's bit depth, colour type, compression, filtering and interlacing."""
_UNWRITTEN = "#b5fe07"  # Any colour will do that images seldom end in.
_WITHOUT_EFFECT = (b"bKGD", b"cHRM", b"gAMA", b"pHYs", b"sBIT", b"sRGB", b"tEXt", b"tIME")
_MAY_ORIENT = re.compile(rb"tEXt[^\0]*(exif|xmp)", re.IGNORECASE)
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # By colour type.
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
"""Each interlaced pass's first column and row, and its steps across and down."""


def decode_plain(data: HostArray, most_pixels: int) -> Image.Image | None:
    """The pixels of a sound, upright, 8-bit grey, RGB or RGBA PNG that is not interlaced. Else None."""
    file = data.data
    if file[: len(_OPENING)] != _OPENING or (compressed := _image_data(file)) is None:
        return None
    width, height, kind = struct.unpack_from(">II5s", file, len(_OPENING))
    if kind not in _MODES or not 0 < width * height <= most_pixels:
        return None
    image, last = Image.new(_MODES[kind], (width, height)), (width - 1, height - 1)
    image.putpixel(last, unwritten := ImageColor.getcolor(_UNWRITTEN, image.mode))
    try:
        image.frombytes(compressed, "zip", image.mode)
    except ValueError:
        return None
    if image.getpixel(last) == unwritten:  # The decoder accepts a stream that ends early.
        return None
    image.format = "PNG"
    return image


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
