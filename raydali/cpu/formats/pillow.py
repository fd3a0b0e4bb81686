"""Opens images with Pillow, unmoved by its global settings and without changing them for the user."""

import importlib
import io
import struct
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from raydali.batch import HostArray
from raydali.cpu.formats.image import Pixels, bytes_in, palette_of
from raydali.jit import compiled

EXIF_ORIENTATION = 0x0112
_TIFF_HEIGHT, _TIFF_WIDTH = 257, 256
_WEBP_SIGNATURE_BYTES = 16
_GREY_MODES = ("1", "L", "I", "I;16", "I;16B", "I;16L", "I;16N", "F")
_WHITES = {"1": 1, "F": 1, "I": 65535}  # By a mode's first letter.


class _File(io.BytesIO):
    """An image's bytes.

    Attributes:
        most: Cuts the next read of a given size short.
        must_have_more: Makes reading past the end an error.
    """

    most: int | None = None
    must_have_more = False

    def read(self, size: int | None = -1, /) -> bytes:
        if self.most is not None and size is not None and size > 0:
            size, self.most = min(size, self.most), None
        data = super().read(size)
        if self.must_have_more and size and not data:
            raise OSError("image file is truncated")
        return data


def open_image(data: HostArray | bytes, plugin: str) -> Any:
    """Reads a header as `Image.open` does, but without its limit on pixels, which is lower than ours.

    Naming the plugin keeps data away from the exotic ones, one of which runs Ghostscript.
    """
    file = _File(data if isinstance(data, bytes) else data.data)
    if plugin == "WebP":
        file.most = _WEBP_SIGNATURE_BYTES  # This plugin applies the limit to any size in its first read.
    module = importlib.import_module(f"PIL.{plugin}ImagePlugin")
    return getattr(module, f"{plugin}ImageFile")(file, "")


def orientation_in(metadata: dict[str, Any]) -> int:
    """The orientation in EXIF or XMP data, which is keyed as in an image's `info`."""
    if not metadata:
        return 1
    holder = Image.Image()
    holder.info.update(metadata)
    try:
        orientation = holder.getexif().get(EXIF_ORIENTATION, 1)
    except (SyntaxError, ValueError, struct.error):  # Damaged metadata does not spoil the pixels.
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def channels_of(image: Any) -> int:
    return 1 if image.mode in _GREY_MODES else {"LA": 2, "PA": 4, "RGBA": 4}.get(image.mode, 3)


def load(image: Any, room: HostArray) -> Pixels:
    """Decodes the pixels as they are stored."""
    if image.format == "TIFF":  # Its plugin would turn the image itself, and check the limit again.
        image.getexif().pop(EXIF_ORIENTATION, None)
        image.im = Image.new(image.mode, (image.tag_v2[_TIFF_WIDTH], image.tag_v2[_TIFF_HEIGHT]), None).im
        image._size = image.im.size
    # With that setting Pillow makes up the missing pixels, and what is loaded must not depend on it.
    image.fp.must_have_more = ImageFile.LOAD_TRUNCATED_IMAGES
    image.load()
    return pixels_of(image, room)


def pixels_of(image: Any, room: HostArray) -> Pixels:
    image.info.pop("transparency", None)
    if image.mode == "P":
        return Pixels(np.asarray(image)[..., None], palette=palette_of(bytes(image.getpalette() or ())))
    if image.mode in _GREY_MODES:
        values = np.asarray(image)[..., None]
        values = values.astype(np.uint8 if image.mode == "1" else values.dtype.newbyteorder("="), copy=False)
        return Pixels(values, _WHITES.get(image.mode[0], 255))
    mode = {2: "LA", 3: "RGB", 4: "RGBA"}[channels_of(image)]
    return Pixels(_as_array(image if image.mode == mode else image.convert(mode), room))


def _as_array(image: Any, room: HostArray) -> HostArray:
    """Like `np.array(image)`, which copies three times and holds the GIL throughout."""
    if image.mode != "RGB":
        return np.array(image)
    padded = np.empty((image.height, image.width, 4), np.uint8)  # As Pillow stores RGB.
    Image.frombuffer("RGBX", image.size, padded, "raw", "RGBX", 0, 1).im.paste(image.im, (0, 0, *image.size))
    pixels = bytes_in(room, (image.height, image.width, 3))
    _drop_padding(padded.ravel(), pixels.ravel())
    return pixels


@compiled
def _drop_padding(padded: HostArray, pixels: HostArray) -> None:
    for pixel in range(len(pixels) // 3):
        for channel in range(3):
            pixels[3 * pixel + channel] = padded[4 * pixel + channel]
