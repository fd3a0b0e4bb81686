"""AVIF, of which the first frame is decoded."""

import re
from typing import Any

import numpy as np
from PIL import features

from raydali.batch import HostArray
from raydali.cpu.formats import pillow
from raydali.cpu.formats.image import Header, Pixels, from_tiff_extra, least_bytes_of_blank, needs_all_bits
from raydali.errors import OperatorError
from raydali.fusion.plan import PixelFormat

_CONFIGURATION = re.compile(rb"av1C\x81.(.)", re.DOTALL)  # Its third byte holds these two flags.
_HIGH_DEPTH, _TWELVE_BITS = 0x40, 0x20


def read_header(file: HostArray) -> Header:
    with _open(file) as image:  # libavif parses the boxes, and Pillow states their rotation as EXIF's.
        height, width, orientation = image.height, image.width, pillow.orientation_in(image.info)
        least_bytes = least_bytes_of_blank(height * width)
        return Header(height, width, pillow.channels_of(image), least_bytes, orientation, is_lossy=True)


def decode(file: HostArray, wanted: PixelFormat, room: HostArray) -> Pixels:
    found = _CONFIGURATION.search(file.data) if needs_all_bits(wanted) else None
    with _open(file) as image:
        if found is None or not found[1][0] & _HIGH_DEPTH:
            return pillow.load(image, room)
        channels = pillow.channels_of(image)
    codecs = from_tiff_extra("imagecodecs", "An AVIF file of more than 8 bits")  # Pillow keeps 8 of them.
    values = np.atleast_3d(codecs.avif_decode(file, index=0, numthreads=1))
    if values.shape[2] < 3 <= channels:  # It is grey, which this Pillow's header calls RGB.
        values = values[..., [0, 0, 0, -1][:channels]]
    return Pixels(values, 4095 if found[1][0] & _TWELVE_BITS else 1023)


def _open(file: HostArray) -> Any:
    if "avif" not in features.modules or not features.check_module("avif"):
        raise OperatorError("This Pillow cannot read AVIF. Run: pip install --upgrade 'pillow>=11.3'")
    return pillow.open_image(file, "Avif")
