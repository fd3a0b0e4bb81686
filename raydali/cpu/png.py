"""A short way through Pillow for the commonest PNG files.

Pillow's plugin spends a tenth of a photograph's time in Python, so at most ten threads decode at once.
Here its decoder gets all the data in one call. Unusual files and damaged pixels are left to the plugin.
"""

import re
import struct
import zlib

from PIL import Image, ImageColor

from raydali.batch import HostArray

_OPENING = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_FIRST_CHUNK, _FRAME_BYTES = 8, 12
_MODES = {bytes([8, colour, 0, 0, 0]): mode for colour, mode in {0: "L", 2: "RGB", 6: "RGBA"}.items()}
"""By the header's bit depth, colour type, compression, filtering and interlacing."""
_UNWRITTEN = "#b5fe07"  # Any colour will do that images seldom end in.
_WITHOUT_EFFECT = (b"bKGD", b"cHRM", b"gAMA", b"pHYs", b"sBIT", b"sRGB", b"tEXt", b"tIME")
_MAY_ORIENT = re.compile(rb"tEXt[^\0]*(exif|xmp)", re.IGNORECASE)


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


def _image_data(file: memoryview) -> bytes | None:
    """What the one run of IDAT chunks holds, if every other chunk is intact and changes no pixel."""
    parts: list[memoryview] = []
    at, previous = _FIRST_CHUNK, b""
    while at + _FRAME_BYTES <= len(file):
        size, name = struct.unpack_from(">I4s", file, at)
        summed, end = file[at + 4 : at + 8 + size], at + _FRAME_BYTES + size
        if name == b"IEND":
            return b"".join(parts)
        if name == b"IDAT" and (previous == name or not parts):
            parts.append(summed[4:])  # As in the plugin, the stream's own checksum vouches for these.
        elif (
            (name not in _WITHOUT_EFFECT and at != _FIRST_CHUNK)
            or _MAY_ORIENT.match(summed)
            or zlib.crc32(summed).to_bytes(4, "big") != file[end - 4 : end]
        ):
            return None
        at, previous = end, name
    return None
