"""BMP."""

import struct
from typing import NamedTuple

import numpy as np

from raydali.batch import HostArray
from raydali.cpu.formats import pillow
from raydali.cpu.formats.image import Header, Pixels, least_bytes_of_blank
from raydali.fusion.plan import PixelFormat

_FILE_HEADER_BYTES, _OLD_HEADER_BYTES = 14, 12
_RUN_LENGTHS = (1, 2)  # Kinds of compression.


class _Layout(NamedTuple):
    bits: int
    compression: int
    colours: int
    palette_at: int
    entry_bytes: int


def read_header(file: HostArray) -> Header:
    layout = _layout(file)
    with pillow.open_image(file, "Bmp") as image:
        height, width, channels = image.height, image.width, pillow.channels_of(image)
    if layout.compression in _RUN_LENGTHS:  # A run may skip any number of pixels.
        return Header(height, width, channels, least_bytes_of_blank(height * width))
    return Header(height, width, channels, height * width * layout.bits // 8)


def decode(file: HostArray, wanted: PixelFormat, room: HostArray) -> Pixels:
    layout = _layout(file)
    if layout.bits > 8:
        with pillow.open_image(file, "Bmp") as image:
            return pillow.load(image, room)
    with pillow.open_image(file, "Bmp") as image:
        channels = pillow.channels_of(image)
    entries = file[layout.palette_at :][: min(layout.colours, 256) * layout.entry_bytes]
    palette = np.zeros((256, channels), np.uint8)
    palette[: layout.colours] = entries.reshape(-1, layout.entry_bytes)[:, 2::-1][:, :channels]
    # Pillow reads the indices of a grey palette at a depth of its own choosing, so it is shown a blue one.
    tinted = file.copy()
    tinted[layout.palette_at : layout.palette_at + 3] = 255, 0, 0
    with pillow.open_image(tinted, "Bmp") as image:
        return pillow.load(image, room)._replace(palette=palette)


def _layout(file: HostArray) -> _Layout:
    (size,) = struct.unpack_from("<I", file.data, _FILE_HEADER_BYTES)
    if size == _OLD_HEADER_BYTES:
        (bits,), compression, colours, entry_bytes = struct.unpack_from("<24xH", file.data), 0, 0, 3
    else:
        (bits, compression, colours), entry_bytes = struct.unpack_from("<28xHI12xI", file.data), 4
    return _Layout(bits, compression, colours or 1 << bits, _FILE_HEADER_BYTES + size, entry_bytes)
