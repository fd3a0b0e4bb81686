"""JPEG 2000, boxed or as a bare codestream."""

import struct

import numpy as np

from raydali.batch import HostArray
from raydali.cpu.formats import pillow
from raydali.cpu.formats.image import (
    BadImageError,
    Header,
    Pixels,
    from_tiff_extra,
    least_bytes_of_blank,
    needs_all_bits,
    white_of,
)
from raydali.fusion.plan import PixelFormat

_CODESTREAM = b"\xff\x4f\xff\x51"


def read_header(file: HostArray) -> Header:
    with pillow.open_image(file, "Jpeg2K") as image:
        height, width, channels = image.height, image.width, pillow.channels_of(image)
    # OpenJPEG takes memory by what the codestream says, which need not be what its box says.
    right, bottom, left, top, components = struct.unpack_from(">8x4I16xH", _codestream(file))
    values = max(height * width, (right - left) * (bottom - top)) * max(components // 3, 1)
    return Header(height, width, channels, least_bytes_of_blank(values))


def decode(file: HostArray, wanted: PixelFormat, room: HostArray) -> Pixels:
    components, depth = struct.unpack_from(">40xHB", _codestream(file))
    bits, is_signed = depth % 128 + 1, depth >= 128
    if components > 1 and bits > 8 and not is_signed and needs_all_bits(wanted):  # Pillow keeps 8 of them.
        codecs = from_tiff_extra("imagecodecs", "A colour JPEG 2000 file of more than 8 bits")
        return Pixels(codecs.jpeg2k_decode(file), white_of(bits))
    with pillow.open_image(file, "Jpeg2K") as image:
        pixels = pillow.load(image, room)
    if not wanted.is_mask:
        return pixels
    # Pillow shifts the values up to fill their type, and makes them unsigned.
    spare_bits = 8 * pixels.values.itemsize - bits
    if spare_bits < 0:
        raise BadImageError(f"a JPEG 2000 mask can have up to 16 bits, and it has {bits}")
    return Pixels((pixels.values >> spare_bits).astype(np.int32) - is_signed * (1 << bits - 1))


def _codestream(file: HostArray) -> memoryview:
    data = file.data
    while data[:4] != _CODESTREAM:
        size, name, long_size = struct.unpack_from(">I4sQ", data)
        if name == b"jp2c":
            return data[16 if size == 1 else 8 :]
        data = data[max(long_size if size == 1 else size, 8) :]
    return data
