"""Decodes images: JPEG with simplejpeg, plain PNG directly, and whatever those leave with Pillow."""

from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from raydali.batch import Batch, HostArray, Ints
from raydali.counters import count
from raydali.cpu import pillow, png
from raydali.cpu.jpeg_header import parse_headers
from raydali.cpu.threads import for_each_row
from raydali.errors import BadRowsError
from raydali.graph.enums import DALIImageType
from raydali.jit import compiled
from raydali.plan import EncodedImages

MAX_PIXELS = 256_000_000

_GREY_MODES = ("1", "L", "LA", "I", "F")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# DALI leaves grey to each format's library, and they round differently: weights, bias and fraction bits.
_FIXED_POINT_LUMA = {
    "PNG": ((9797, 19234, 3737), 0, 15),
    "BMP": ((4899, 9617, 1868), 1 << 13, 14),
    "PPM": ((4899, 9617, 1868), 1 << 13, 14),
    "WEBP": ((9798, 19235, 3735), 1 << 14, 15),
}
# ITU-R BT.601 with head and foot room, in 16-bit fixed point so that the GPU can match it exactly.
_YCBCR = np.array([[16829, 33039, 6416], [-9714, -19071, 28784], [28784, -24103, -4681]], np.int32)
_YCBCR_BIAS = np.array([16, 128, 128], np.int32) * 65536 + 32768


def open_images(files: Batch, colour: DALIImageType, upright: bool, decoder: str) -> EncodedImages:
    """Learns each image's size: a JPEG's from its header, and any other's by decoding it."""
    headers = parse_headers(files)
    shapes = np.empty((len(files), 3), np.int64)
    channels = {DALIImageType.GRAY: 1, DALIImageType.ANY_DATA: 0}.get(colour, 3)
    unknown = _upright_shapes(headers, upright, channels, MAX_PIXELS, shapes)
    decoded: dict[int, HostArray] = {}

    def decode_now(row: int) -> None:
        _check_size(row, int(headers["height"][row]), int(headers["width"][row]))
        decoded[row] = _decode_any_format(row, files.sample(row), colour, None if upright else 1)
        shapes[row] = decoded[row].shape

    if len(unknown):
        for_each_row(decode_now, unknown.tolist())
    count("images.cpu", len(decoded))
    return EncodedImages(files, headers, shapes, decoded, colour, decoder)


@compiled
def _upright_shapes(headers: Any, upright: bool, channels: int, most_pixels: int, shapes: Ints) -> Ints:
    """Fills `shapes`, where 0 `channels` means each file's own. Returns the rows that are unsettled."""
    for row, header in enumerate(headers):
        if not upright:
            header["orientation"] = 1
        sideways = int(header["orientation"] > 4)
        shapes[row, sideways], shapes[row, 1 - sideways] = header["height"], header["width"]
        shapes[row, 2] = channels if channels else 1 if header["components"] == 1 else 3
    return np.flatnonzero(
        (shapes[:, 0] == 0) | (shapes[:, 1] == 0) | (shapes[:, 0] * shapes[:, 1] > most_pixels)
    )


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
    pixels = _decode_any_format(row, file, images.colour, orientation)
    if pixels.shape != tuple(images.shapes[row]):
        raise BadRowsError({row: "the JPEG file's header contradicts its data"})
    return pixels


def _check_size(row: int, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise BadRowsError({row: f"its {width} x {height} pixels pass the limit of {MAX_PIXELS:,}"})


def _decode_any_format(
    row: int, file: HostArray, colour: DALIImageType, orientation: int | None
) -> HostArray:
    if not len(file):
        raise BadRowsError({row: "it is empty"})
    head = file[:32].tobytes()
    _check_size(row, *pillow.canvas_of_webp(head))
    try:
        if (plain := png.decode_plain(file, MAX_PIXELS)) is not None:
            if plain.shape[2] != 3:  # Pillow adds and drops channels, and RGB needs neither.
                plain = _pixels_of(Image.fromarray(plain[..., 0] if plain.shape[2] == 1 else plain), colour)
            return np.ascontiguousarray(_in_colour(plain, colour, "PNG"))
        with pillow.open_image(file) as image:
            _check_size(row, image.height, image.width)
            if colour is DALIImageType.GRAY:
                image.draft("L", None)  # A JPEG's grey is its stored luma.
            stored = pillow.load(image)
            if image.format == "PNG":
                png.require_all_rows(file, image)
            pixels = _in_colour(_pixels_of(image, colour), colour, image.format)
    except (BadRowsError, MemoryError):
        raise
    except UnidentifiedImageError:
        reason = f"it is not an image, or its header is damaged (it starts with {head[:16]!r})"
        if head.startswith(b"version https://git-lfs"):
            reason = "it is a Git LFS pointer, not an image (`git lfs pull` fetches the data)"
        raise BadRowsError({row: reason}) from None
    except Exception as error:  # Pillow's plugins raise many kinds of error on damaged files.
        raise BadRowsError({row: f"the image is damaged: {error}"}) from None
    return _turn_upright(pixels, stored if orientation is None else orientation)


def _pixels_of(image: Image.Image, colour: DALIImageType) -> HostArray:
    """HWC pixels, with the channels that `colour` is made from."""
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, where DALI scales it.
        wide = np.asarray(image).astype(np.int64).clip(0, 65535)
        image = Image.fromarray(((wide + 128) // 257).astype(np.uint8))
    is_grey = image.mode in _GREY_MODES
    if colour is DALIImageType.ANY_DATA:
        mode = ("L" if is_grey else "RGB") + ("A" if image.mode in ("LA", "RGBA", "PA") else "")
    else:
        mode = "L" if is_grey and colour is DALIImageType.GRAY else "RGB"
    image.info.pop("transparency", None)
    pixels = pillow.as_array(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(*pixels.shape[:2], -1)


def _in_colour(pixels: HostArray, colour: DALIImageType, form: str) -> HostArray:
    if colour is DALIImageType.GRAY and pixels.shape[2] == 3:
        return _grey(pixels, form)
    return _from_rgb(pixels, colour)


def _grey(pixels: HostArray, form: str) -> HostArray:
    if form in _FIXED_POINT_LUMA:
        weights, bias, bits = _FIXED_POINT_LUMA[form]
        luma = (pixels @ np.array(weights, np.int32) + bias) >> bits
    else:
        weighted = pixels * _LUMA
        luma = weighted[..., 0] + weighted[..., 1] + weighted[..., 2] + np.float32(0.5)
    return np.asarray(luma).astype(np.uint8)[..., None]


def _from_rgb(pixels: HostArray, colour: DALIImageType) -> HostArray:
    if colour is DALIImageType.BGR:
        return pixels[..., ::-1]
    if colour is DALIImageType.YCbCr:
        return np.asarray((pixels.astype(np.int32) @ _YCBCR.T + _YCBCR_BIAS) >> 16).astype(np.uint8)
    return pixels


def _turn_upright(pixels: HostArray, orientation: object) -> HostArray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
