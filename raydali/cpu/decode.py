"""Decodes images: JPEG with simplejpeg, and everything else, or whatever that refuses, with Pillow."""

import io

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from raydali.batch import Batch, HostArray
from raydali.counters import count
from raydali.cpu.jpeg_header import parse_headers
from raydali.cpu.threads import for_each_row
from raydali.errors import BadRowsError
from raydali.graph.enums import DALIImageType
from raydali.plan import EncodedImages

MAX_PIXELS = 256_000_000

# Naming the formats keeps data away from Pillow's exotic plugins, one of which runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "JPEG2000")
_EXIF_ORIENTATION = 0x0112
_GREY_MODES = ("1", "L", "LA", "I", "F")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# ITU-R BT.601 with head and foot room, in 16-bit fixed point so that the GPU can match it exactly.
_YCBCR = np.array([[16829, 33039, 6416], [-9714, -19071, 28784], [28784, -24103, -4681]], np.int32)
_YCBCR_BIAS = np.array([16, 128, 128], np.int32) * 65536 + 32768


def open_images(files: Batch, colour: DALIImageType, upright: bool, decoder: str) -> EncodedImages:
    """Learns each image's size: a JPEG's from its header, and any other's by decoding it."""
    headers = parse_headers(files)
    if not upright:
        headers["orientation"] = 1
    height, width, components = headers["height"], headers["width"], headers["components"]
    sideways = headers["orientation"] > 4
    shapes = np.empty((len(files), 3), np.int64)
    shapes[:, 0], shapes[:, 1] = np.where(sideways, width, height), np.where(sideways, height, width)
    shapes[:, 2] = 1 if colour is DALIImageType.GRAY else 3
    if colour is DALIImageType.ANY_DATA:
        shapes[components == 1, 2] = 1
    decoded: dict[int, HostArray] = {}

    def decode_now(row: int) -> None:
        _check_size(row, int(height[row]), int(width[row]))
        decoded[row] = _decode_with_pillow(row, files.sample(row), colour, None if upright else 1)
        shapes[row] = decoded[row].shape

    unknown = (height == 0) | (shapes[:, 0] * shapes[:, 1] > MAX_PIXELS)
    for_each_row(decode_now, np.flatnonzero(unknown).tolist())
    count("images.cpu", len(decoded))
    return EncodedImages(files, headers, shapes, decoded, colour, decoder)


def decode(images: EncodedImages, row: int) -> HostArray:
    """One whole image, upright, in HWC order."""
    if row in images.decoded:
        return images.decoded[row]
    file, header = images.files.sample(row), images.headers[row]
    orientation = int(header["orientation"])
    if header["components"] in (1, 3):
        space = "GRAY" if images.shapes[row, 2] == 1 else "RGB"
        try:
            pixels = simplejpeg.decode_jpeg(file, space, fastdct=False, fastupsample=False, strict=True)
            return _turn_upright(_from_rgb(pixels, images.colour), orientation)
        except ValueError as error:
            # Pillow would accept this too wherever someone has set its LOAD_TRUNCATED_IMAGES.
            if "Premature end of JPEG file" in str(error):
                raise BadRowsError({row: "the JPEG file is truncated"}) from None
    pixels = _decode_with_pillow(row, file, images.colour, orientation)
    if pixels.shape != tuple(images.shapes[row]):
        raise BadRowsError({row: "the JPEG file's header contradicts its data"})
    return pixels


def _check_size(row: int, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise BadRowsError({row: f"its {width} x {height} pixels pass the limit of {MAX_PIXELS:,}"})


def _decode_with_pillow(
    row: int, file: HostArray, colour: DALIImageType, orientation: int | None
) -> HostArray:
    if not len(file):
        raise BadRowsError({row: "it is empty"})
    try:
        with Image.open(io.BytesIO(file.data), formats=_FORMATS) as image:
            _check_size(row, image.height, image.width)
            if colour is DALIImageType.GRAY:
                image.draft("L", None)  # A JPEG's grey is its stored luma.
            pixels = _pixels_of(image, colour)
            if orientation is None:
                orientation = image.getexif().get(_EXIF_ORIENTATION, 1)
    except (BadRowsError, MemoryError):
        raise
    except UnidentifiedImageError:
        reason = f"it is not an image, or its header is damaged (it starts with {file[:16].tobytes()!r})"
        raise BadRowsError({row: reason}) from None
    except Exception as error:  # Pillow's plugins raise many kinds of error on damaged files.
        raise BadRowsError({row: f"the image is damaged: {error}"}) from None
    return _turn_upright(pixels, orientation)


def _pixels_of(image: Image.Image, colour: DALIImageType) -> HostArray:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, where DALI scales it.
        wide = np.asarray(image).astype(np.int64).clip(0, 65535)
        image = Image.fromarray(((wide + 128) // 257).astype(np.uint8))
    is_grey = image.mode in _GREY_MODES
    if colour is DALIImageType.ANY_DATA:
        mode = ("L" if is_grey else "RGB") + ("A" if image.mode in ("LA", "RGBA", "PA") else "")
    else:
        mode = "L" if is_grey and colour is DALIImageType.GRAY else "RGB"
    image.load()
    image.info.pop("transparency", None)
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    return _from_rgb(pixels.reshape(*pixels.shape[:2], -1), colour)


def _from_rgb(pixels: HostArray, colour: DALIImageType) -> HostArray:
    if colour is DALIImageType.BGR:
        return pixels[..., ::-1]
    if colour is DALIImageType.YCbCr:
        return np.asarray((pixels.astype(np.int32) @ _YCBCR.T + _YCBCR_BIAS) >> 16).astype(np.uint8)
    if colour is DALIImageType.GRAY and pixels.shape[2] == 3:
        weighted = pixels * _LUMA
        return np.asarray(weighted[..., :1] + weighted[..., 1:2] + weighted[..., 2:]).astype(np.uint8)
    return pixels


def _turn_upright(pixels: HostArray, orientation: object) -> HostArray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
