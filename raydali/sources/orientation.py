"""Learns how the decoders will turn an image, and turns its annotations likewise."""

import re
import struct
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu import pillow
from raydali.cpu.decode import MAX_PIXELS
from raydali.cpu.jpeg_header import parse_headers

# By EXIF orientation, the steps from stored to upright: swap the axes, then mirror x, then mirror y.
_STEPS = np.array([[o > 4, o in (2, 3, 6, 7), o in (3, 4, 7, 8)] for o in range(9)])
INVERSE = np.array([0, 1, 2, 3, 4, 5, 8, 7, 6])
_PNG_CHUNK = struct.Struct(">I4s")
_METADATA = re.compile(rb"eXIf|(tEXt|zTXt|iTXt)[^\0]*(?i:exif|xmp)")


def orientations_of(files: Batch) -> tuple[Ints, Ints]:
    """Each file's EXIF orientation, and where that is not 1, its stored height and width."""
    headers = parse_headers(files)
    orientations = headers["orientation"].astype(np.int64)
    sizes = np.column_stack([headers["height"], headers["width"]]).astype(np.int64)
    for row in np.flatnonzero(headers["height"] == 0).tolist():
        orientations[row], *sizes[row] = _by_pillow(files.sample(row))
    return orientations, sizes


def _by_pillow(file: HostArray) -> tuple[int, int, int]:
    if file[:4].tobytes() == b"\x89PNG" and not _has_metadata(file.data):
        return 1, 0, 0  # Pillow would decode it to find that out.
    try:
        with pillow.open_image(file) as image:
            if image.height * image.width > MAX_PIXELS or image.getexif().get(0x0112, 1) == 1:
                return 1, 0, 0
            orientation: Any = pillow.load(image)
            return orientation if orientation in range(1, 9) else 1, image.height, image.width
    except (OSError, SyntaxError, ValueError, EOFError, struct.error):
        return 1, 0, 0  # What is wrong with it is for the decoder to say.


def _has_metadata(png: memoryview) -> bool:
    at = 8
    while at + _PNG_CHUNK.size <= len(png):
        if _METADATA.match(png[at + 4 : at + 88]):
            return True
        at += _PNG_CHUNK.unpack_from(png, at)[0] + 12
    return False


def turn_points(points: Batch, orientations: Ints, extents: HostArray) -> Batch:
    """Each image's (x, y) rows, in an image of this (width, height) before it is turned."""
    values, mirrors, limits = _swapped(points, orientations, extents)
    return points.with_data(np.where(mirrors, limits - values[:, 0], values[:, 0]).ravel())


def turn_boxes(boxes: Batch, orientations: Ints, extents: HostArray, ltrb: bool) -> Batch:
    """The same for boxes."""
    values, mirrors, limits = _swapped(boxes, orientations, extents)
    first, second = values[:, 0], values[:, 1]
    mirrored = (limits - second, limits - first) if ltrb else (limits - first - second, second)
    return boxes.with_data(np.where(mirrors[:, None], np.stack(mirrored, axis=1), values).ravel())


def _swapped(rows: Batch, orientations: Ints, extents: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Each row's pairs once the axes are swapped, whether x and y are then mirrored, and their limits."""
    counts = rows.shapes[:, 0]
    steps, limits = (
        _STEPS[orientations].repeat(counts, axis=0),
        extents.astype(rows.dtype).repeat(counts, axis=0),
    )
    values, swaps = rows.data.reshape(len(steps), int(rows.shapes[0, 1]) // 2, 2), steps[:, :1]
    return (
        np.where(swaps[:, None], values[..., ::-1], values),
        steps[:, 1:],
        np.where(swaps, limits[:, ::-1], limits),
    )


def turn_mask(mask: HostArray, orientation: int) -> HostArray:
    swaps, mirrors_x, mirrors_y = _STEPS[orientation]
    return (mask.swapaxes(0, 1) if swaps else mask)[:: -1 if mirrors_y else 1, :: -1 if mirrors_x else 1]
