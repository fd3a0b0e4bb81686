"""PBM, PGM, PPM and grey PFM."""

import re

import numpy as np

from raydali.batch import HostArray
from raydali.cpu.formats import pillow
from raydali.cpu.formats.image import BadImageError, Header, Pixels, needs_all_bits
from raydali.fusion.plan import PixelFormat

_COMMENT = re.compile(rb"#[^\r\n]*")
_AS_TEXT, _AS_BYTES = (b"P2", b"P3"), (b"P5", b"P6")  # The kinds whose header ends in their largest value.


def read_header(file: HostArray) -> Header:
    with pillow.open_image(file, "Ppm") as image:
        height, width, channels = image.height, image.width, pillow.channels_of(image)
        return Header(height, width, channels, height * width * channels // (8 if image.mode == "1" else 1))


def decode(file: HostArray, wanted: PixelFormat, room: HostArray) -> Pixels:
    kind = file[:2].tobytes()
    with pillow.open_image(file, "Ppm") as image:
        if kind not in _AS_TEXT + _AS_BYTES or not needs_all_bits(wanted):
            return pillow.load(image, room)
        shape, start = (image.height, image.width, pillow.channels_of(image)), image.tile[0][2]
    # Pillow would stretch the values to 8 or 16 bits, and keep only 8 bits of a colour.
    white, count = int(_COMMENT.sub(b"", file[:start].tobytes()).split()[3]), int(np.prod(shape))
    dtype = np.dtype(np.uint8 if white < 256 else np.uint16)
    if kind in _AS_TEXT:
        values = np.fromstring(_COMMENT.sub(b"", file[start:].tobytes()), dtype, sep=" ")
    else:
        values = np.frombuffer(file, dtype.newbyteorder(">"), (len(file) - start) // dtype.itemsize, start)
    if len(values) < count:
        raise BadImageError("the PNM file is truncated")
    return Pixels(values[:count].astype(dtype).reshape(shape), white)
