"""Learns how the decoders will turn an image, and turns its annotations likewise."""

import contextlib

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.decode import read_header
from raydali.cpu.formats.jpeg_header import parse_headers
from raydali.errors import BadRowsError

# By EXIF orientation, the steps from stored to upright: swap the axes, then mirror x, then mirror y.
_STEPS = np.array([[o > 4, o in (2, 3, 6, 7), o in (3, 4, 7, 8)] for o in range(9)])
INVERSE = np.array([0, 1, 2, 3, 4, 5, 8, 7, 6])


def orientations_of(files: Batch) -> tuple[Ints, Ints]:
    """Each file's EXIF orientation, and its stored height and width."""
    headers = parse_headers(files)
    orientations = headers["orientation"].astype(np.int64)
    sizes = np.column_stack([headers["height"], headers["width"]]).astype(np.int64)
    for row in np.flatnonzero(headers["height"] == 0).tolist():
        orientations[row] = 1
        with contextlib.suppress(BadRowsError):  # What is wrong with it is for the decoder to say.
            header = read_header(files, row)
            orientations[row], sizes[row] = header.orientation, (header.height, header.width)
    return orientations, sizes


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
