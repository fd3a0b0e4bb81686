"""TIFF and BigTIFF. Pillow decodes ordinary pictures, and tifffile measurements: floats and further bands."""

import io
import math
import re
import struct
from typing import Any

import numpy as np
from PIL import TiffImagePlugin

from raydali.batch import HostArray
from raydali.cpu.formats import pillow
from raydali.cpu.formats.gif import LZW_RATIO
from raydali.cpu.formats.image import (
    BadImageError,
    Header,
    Pixels,
    from_tiff_extra,
    least_bytes_of_blank,
    needs_all_bits,
    white_of,
)
from raydali.cpu.formats.png import DEFLATE_RATIO
from raydali.fusion.plan import PixelFormat
from raydali.graph.enums import DALIImageType

_WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC, _DESCRIPTION = 256, 257, 258, 259, 262, 270
_STRIP_OFFSETS, _SAMPLES, _STRIP_ROWS, _STRIP_BYTES, _PLANAR, _PREDICTOR = 273, 277, 278, 279, 284, 317
_TILE_WIDTH, _TILE_HEIGHT, _TILE_OFFSETS, _TILE_BYTES, _SAMPLE_FORMAT, _XMP = 322, 323, 324, 325, 339, 700
_TYPES = {1: "u1", 2: "u1", 3: "u2", 4: "u4", 6: "i1", 7: "u1", 8: "i2", 9: "i4", 16: "u8"}
_WHITE_IS_ZERO, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 3, 5, 6, 8
_UNSIGNED, _SIGNED = 1, 2
_UNCOMPRESSED, _OLD_JPEG, _JPEG = 1, 6, 7
_RATIOS = {_UNCOMPRESSED: 1, 5: LZW_RATIO, 8: DEFLATE_RATIO, 32946: DEFLATE_RATIO, 32773: 64}
"""By compression, the most bytes that one stands for. The last is PackBits."""
_BUILT_INTO_TIFFFILE = (_UNCOMPRESSED, 8, 32946, 32773)
_ARRAY_SHAPE = re.compile(rb'\{.*"shape": \[(\d+), (\d+), (\d+)\]')


class _Directory:
    """The integer and text tags of a file's first page."""

    def __init__(self, file: HostArray) -> None:
        self._file, self._order = file, "<" if file[0] == ord("I") else ">"
        is_big = 43 in file[2:4]
        offset, entry = ("Q", "HHQ8s") if is_big else ("I", "HHI4s")
        self._offset, count = self._order + offset, self._order + ("Q" if is_big else "H")
        (at,) = struct.unpack_from(self._offset, file.data, struct.calcsize(self._offset))
        size = struct.unpack_from(count, file.data, at)[0] * struct.calcsize(self._order + entry)
        entries = struct.iter_unpack(self._order + entry, file.data[at + struct.calcsize(count) :][:size])
        self._entries = {tag: rest for tag, *rest in entries if rest[0] in _TYPES and rest[1]}
        if _WIDTH not in self._entries or _HEIGHT not in self._entries:
            raise BadImageError("the TIFF file's header is damaged or truncated")
        self.height, self.width = self.number(_HEIGHT), self.number(_WIDTH)
        self.compression, self.bits = self.number(_COMPRESSION), self.number(_BITS)
        self.photometric = self.number(_PHOTOMETRIC, _WHITE_IS_ZERO)
        self.samples = self.number(_SAMPLES)
        self.is_planar = self.samples > 1 and self.number(_PLANAR) == 2

    def array(self, tag: int) -> HostArray:
        if tag not in self._entries:
            return np.empty(0, np.uint8)
        kind, count, field = self._entries[tag]
        dtype = np.dtype(self._order + _TYPES[kind])
        if count * dtype.itemsize > len(field):
            field = self._file.data[struct.unpack(self._offset, field)[0] :]
        return np.frombuffer(field, dtype, min(count, len(field) // dtype.itemsize))

    def number(self, tag: int, default: int = 1) -> int:
        values = self.array(tag)
        return int(values[0]) if len(values) else default

    @property
    def needs_converting(self) -> bool:
        """Whether it is in a colour space that Pillow turns into RGB."""
        return self.photometric in (_CMYK, _YCBCR, _LAB) or self.compression == _OLD_JPEG

    @property
    def stack(self) -> tuple[tuple[int, int, int], int] | None:
        """The HWC shape, and the stored axis of the bands, of a 3-D array that tifffile saved as pages."""
        found = _ARRAY_SHAPE.match(self.array(_DESCRIPTION).tobytes())
        if found is None or self.samples > 1 or self.photometric == _PALETTE:
            return None
        pages, height, width = map(int, found.groups())
        if pages < 2 or (height, width) != (self.height, self.width) or width == 1:
            return None
        return ((pages, height, width), 2) if width < min(pages, height) else ((height, width, pages), 0)


def read_header(file: HostArray) -> Header:
    tags = _Directory(file)
    height, width, channels = tags.height, tags.width, tags.samples
    if (stack := tags.stack) is not None:
        height, width, channels = stack[0]
    stored = channels
    if tags.needs_converting:
        channels, stored = 3, 1  # The chroma may be subsampled.
    elif tags.photometric == _PALETTE:
        with_alpha = (
            tags.samples == 2 and tags.bits == 8 and tags.number(TiffImagePlugin.EXTRASAMPLES, 0) == 2
        )
        channels = 4 if with_alpha else 3
    area = max(height * width, tags.number(_TILE_HEIGHT) * tags.number(_TILE_WIDTH))
    if tags.compression in _RATIOS and _part_sizes(tags).all():
        least_bytes = area * stored * tags.bits // 8 // _RATIOS[tags.compression]
    else:  # A sparse file stores nothing for its blank parts.
        least_bytes = least_bytes_of_blank(area * max(stored * tags.bits // 32, 1))
    orientation = tags.number(pillow.EXIF_ORIENTATION, 0)
    if orientation not in range(1, 9):
        xmp = tags.array(_XMP).tobytes()
        orientation = pillow.orientation_in({"xmp": xmp} if xmp else {})
    return Header(height, width, channels, least_bytes, orientation, tags.compression in (_OLD_JPEG, _JPEG))


def decode(file: HostArray, wanted: PixelFormat, room: HostArray) -> Pixels:
    tags = _Directory(file)
    _require_all_parts(tags, len(file))
    image = _open_with_pillow(file, tags, wanted)
    if image is None:
        return _decode_with_tifffile(file, tags, wanted)
    with image:
        pixels = pillow.load(image, room)
    if not wanted.is_mask or tags.bits > 8 or pixels.palette is not None:
        return pixels
    largest = (1 << tags.bits) - 1  # Pillow stretches grey to 8 bits, and makes 0 black.
    stored = pixels.values // (int(pixels.white) // largest)
    return Pixels(largest - stored if tags.photometric == _WHITE_IS_ZERO else stored)


def _part_sizes(tags: _Directory) -> HostArray:
    return tags.array(_TILE_BYTES if tags.number(_TILE_WIDTH, 0) else _STRIP_BYTES)


def _require_all_parts(tags: _Directory, file_bytes: int) -> None:
    """Both libraries would leave black the strips or tiles that a file does not list."""
    if tags.compression == _OLD_JPEG:  # Its data may be one JPEG file.
        return
    rows = tags.number(_TILE_HEIGHT, 0) or tags.number(_STRIP_ROWS, 0) or tags.height
    columns = tags.number(_TILE_WIDTH, 0) or tags.width
    parts = math.ceil(tags.height / rows) * math.ceil(tags.width / columns)
    offsets = max(tags.array(_TILE_OFFSETS), tags.array(_STRIP_OFFSETS), key=len)
    if len(offsets) < parts * (tags.samples if tags.is_planar else 1) or offsets.max() >= file_bytes:
        raise BadImageError("the TIFF file is truncated: some of its strips or tiles are missing")


def _open_with_pillow(file: HostArray, tags: _Directory, wanted: PixelFormat) -> Any:
    """The opened image, or None where Pillow would lose or misread something that is wanted."""
    if tags.needs_converting:
        return pillow.open_image(file, "Tiff")
    wants_all_bands = wanted.colour is DALIImageType.ANY_DATA
    kind, stack = tags.number(_SAMPLE_FORMAT), tags.stack
    if kind == _SIGNED:
        is_exact = tags.bits > 8 and file[0] == ord("I")
    else:
        keeps_bits = tags.bits <= 8 or (tags.bits == 16 and (tags.samples == 1 or not needs_all_bits(wanted)))
        is_exact = kind == _UNSIGNED and keeps_bits
    if (
        not is_exact
        or (stack is not None and (wants_all_bands or stack[1] == 2))
        or (tags.is_planar and tags.compression == _UNCOMPRESSED and (tags.bits, tags.samples) != (8, 3))
        or not _part_sizes(tags).all()
    ):
        return None
    try:
        image = pillow.open_image(file, "Tiff")
    except SyntaxError:  # How Pillow says that it has no mode for these tags.
        return None
    needed = tags.samples if wants_all_bands or tags.samples < 3 else 3
    return image if len(image.getbands()) >= needed and image.mode != "La" else None  # It cannot convert La.


def _decode_with_tifffile(file: HostArray, tags: _Directory, wanted: PixelFormat) -> Pixels:
    purpose = f"A TIFF file with {tags.samples} band(s) of {tags.bits} bits"
    tifffile = from_tiff_extra("tifffile", purpose)
    is_packed = tags.bits not in (1, 8, 16, 32, 64)
    if tags.compression not in _BUILT_INTO_TIFFFILE or tags.number(_PREDICTOR) > 2 or is_packed:
        from_tiff_extra("imagecodecs", f"{purpose}, so compressed,")
    with tifffile.TiffFile(io.BytesIO(file.data)) as opened:
        page, stack = opened.pages[0], tags.stack
        if stack is not None and (wanted.colour is DALIImageType.ANY_DATA or stack[1] == 2):
            values = np.moveaxis(opened.asarray(maxworkers=1), stack[1], 2)
        else:
            values = page.asarray(maxworkers=1)
            values = np.moveaxis(values, 0, 2) if tags.is_planar else np.atleast_3d(values)
        palette = (page.colormap.T >> 8).astype(np.uint8) if tags.photometric == _PALETTE else None
    if values.dtype.kind not in "buif":
        raise BadImageError(f"its pixels are {values.dtype}, not real numbers")
    if values.dtype.kind == "f":
        return Pixels(values, 1)
    if values.dtype.kind == "b":
        values = values.astype(np.uint8)
    return Pixels(values, white_of(min(tags.bits, 16)), palette)
