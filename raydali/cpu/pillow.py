"""Opens images with Pillow, unmoved by its global settings and without changing them for the user."""

import functools
import importlib
import io
import struct
from typing import Any

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from raydali.batch import HostArray
from raydali.jit import compiled

_EXIF_ORIENTATION = 0x0112

# Naming the formats keeps data away from Pillow's exotic plugins, one of which runs Ghostscript.
_PLUGINS = ("Jpeg", "Png", "WebP", "Bmp", "Tiff", "Ppm", "Gif", "Jpeg2K")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "GIF", "JPEG2000")
_TIFF_HEIGHT, _TIFF_WIDTH = 257, 256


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


def canvas_of_webp(head: bytes) -> tuple[int, int]:
    """The height and width that an extended WebP file claims, which libwebp allocates on opening it."""
    if head[:4] != b"RIFF" or head[8:16] != b"WEBPVP8X":
        return 0, 0
    return int.from_bytes(head[27:30], "little") + 1, int.from_bytes(head[24:27], "little") + 1


def open_image(data: HostArray) -> Any:
    """Like `Image.open`, but without its limit on pixels, which is lower than ours."""
    file = _File(data.data)
    prefix = data[:16].tobytes()
    for name, (factory, accepts) in _plugins().items():
        if accepts(prefix) is True:
            if name == "WEBP":
                file.most = len(prefix)  # This plugin applies the limit to any size in its first read.
            try:
                return factory(file, "")
            except SyntaxError:
                break
    raise UnidentifiedImageError


def load(image: Any) -> object:
    """Decodes the pixels as they are stored, and returns their EXIF orientation."""
    orientation = None
    if image.format == "TIFF":  # Its plugin would turn the image itself, and check the limit again.
        orientation = image.getexif().pop(_EXIF_ORIENTATION, 1)
        image.im = Image.new(image.mode, (image.tag_v2[_TIFF_WIDTH], image.tag_v2[_TIFF_HEIGHT])).im
        image._size = image.im.size
    # With that setting Pillow makes up the missing pixels, and what is loaded must not depend on it.
    image.fp.must_have_more = ImageFile.LOAD_TRUNCATED_IMAGES
    image.load()
    if orientation is not None:
        return orientation
    try:
        return image.getexif().get(_EXIF_ORIENTATION, 1)
    except (SyntaxError, ValueError, struct.error):  # Damaged metadata does not spoil the pixels.
        return 1


def as_array(image: Any) -> HostArray:
    """Like `np.array(image)`, which copies three times and holds the GIL throughout."""
    if image.mode != "RGB":
        return np.array(image)
    padded = np.empty((image.height, image.width, 4), np.uint8)  # As Pillow stores RGB.
    Image.frombuffer("RGBX", image.size, padded, "raw", "RGBX", 0, 1).im.paste(image.im, (0, 0, *image.size))
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    _drop_padding(padded.ravel(), pixels.ravel())
    return pixels


@compiled
def _drop_padding(padded: HostArray, pixels: HostArray) -> None:
    for pixel in range(len(pixels) // 3):
        for channel in range(3):
            pixels[3 * pixel + channel] = padded[4 * pixel + channel]


@functools.cache
def _plugins() -> dict[str, Any]:
    for plugin in _PLUGINS:
        importlib.import_module(f"PIL.{plugin}ImagePlugin")
    return {name: Image.OPEN[name] for name in _FORMATS if name in Image.OPEN}
