"""GIF, of which the first frame is decoded. Pillow may take memory for the pixels as it opens a file."""

import struct

import numpy as np

from raydali.batch import HostArray
from raydali.cpu.formats import pillow
from raydali.cpu.formats.image import BadImageError, Header, Pixels, least_bytes_of_blank
from raydali.fusion.plan import PixelFormat

LZW_RATIO = 4096 * 8 // 12
"""The most bytes that one byte of an LZW stream stands for: each 12-bit code is the longest string."""

_SCREEN_BYTES, _FRAME_BYTES = 13, 10
_EXTENSION, _FRAME, _END = b"!,;"
_GREY_RAMP = np.arange(256, dtype=np.uint8).repeat(3).tobytes()


def read_header(file: HostArray) -> Header:
    data = file.data
    width, height, flags = struct.unpack_from("<6xHHB", data)
    palette = _palette(data, _SCREEN_BYTES, flags)
    at = _SCREEN_BYTES + len(palette)
    while at < len(data) and data[at] not in (_FRAME, _END):
        if data[at] == _EXTENSION:
            at += 2
            while at < len(data) and data[at]:
                at += 1 + data[at]
        at += 1
    if at + _FRAME_BYTES > len(data) or data[at] != _FRAME:
        raise BadImageError("the GIF file is truncated, or has no frame")
    left, top, columns, rows, flags = struct.unpack_from("<xHHHHB", data, at)
    is_grey = _GREY_RAMP.startswith(_palette(data, at + _FRAME_BYTES, flags) or palette)
    height, width = max(height, top + rows), max(width, left + columns)
    least_bytes = max(rows * columns // LZW_RATIO, least_bytes_of_blank(height * width))
    return Header(height, width, 1 if is_grey else 3, least_bytes)


def decode(file: HostArray, wanted: PixelFormat, room: HostArray) -> Pixels:
    with pillow.open_image(file, "Gif") as image:
        return pillow.load(image, room)


def _palette(data: memoryview, at: int, flags: int) -> bytes:
    return bytes(data[at : at + (6 << (flags & 7))]) if flags & 128 else b""
