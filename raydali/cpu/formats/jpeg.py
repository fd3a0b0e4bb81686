"""JPEG, with simplejpeg, and with Pillow where libjpeg has a complaint that harms no pixel."""

import numpy as np
import simplejpeg
from PIL import Image

from raydali.batch import Batch, HostArray
from raydali.cpu.formats import jpeg_scans, pillow
from raydali.cpu.formats.image import BadImageError, Header, Pixels, bytes_in
from raydali.cpu.formats.jpeg_header import parse_headers
from raydali.fusion.plan import PixelFormat
from raydali.graph.enums import DALIImageType

_END_OF_IMAGE = b"\xff\xd9"
_CHANNELS = {"GRAY": 1, "RGB": 3, "CMYK": 4}


def read_header(file: HostArray) -> Header:
    (header,) = parse_headers(Batch.from_dense(file[None]))
    if not header["height"]:
        raise BadImageError("the JPEG file's header is damaged or truncated")
    height, width, least_bytes, orientation = map(
        int, header[["height", "width", "least_bytes", "orientation"]]
    )
    return Header(height, width, 1 if header["components"] == 1 else 3, least_bytes, orientation, True)


def decode(file: HostArray, wanted: PixelFormat, room: HostArray) -> Pixels:
    (header,) = parse_headers(Batch.from_dense(file[None]))
    return decode_parsed(file, header, wanted, room)


def decode_parsed(file: HostArray, header: np.void, wanted: PixelFormat, room: HostArray) -> Pixels:
    """Like `decode`, for a file whose `jpeg_header.HEADER` is at hand."""
    if not header["is_plain"]:  # libjpeg does not miss a scan that is absent altogether.
        jpeg_scans.require_all_scans(file)
    is_grey = header["components"] == 1 or wanted.colour is DALIImageType.GRAY  # Grey is the stored luma.
    space = "CMYK" if header["components"] == 4 else "GRAY" if is_grey else "RGB"
    buffer = bytes_in(room, (int(header["height"]), int(header["width"]), _CHANNELS[space]))
    try:
        values = simplejpeg.decode_jpeg(
            file, space, fastdct=False, fastupsample=False, buffer=buffer, strict=True
        )
    except ValueError:
        # libjpeg tells only of the first oddity, and makes up whatever data is missing.
        whole = file[: jpeg_scans.end_of_whole_scans(file)].tobytes() + _END_OF_IMAGE
        with pillow.open_image(whole, "Jpeg") as image:
            if is_grey:
                image.draft("L", None)
            return pillow.load(image, room)
    if space == "CMYK":  # Stored inverted, as Photoshop does it.
        return pillow.pixels_of(
            Image.frombytes("CMYK", values.shape[1::-1], values.data, "raw", "CMYK;I"), room
        )
    return Pixels(values)
