"""Equalises histograms tile by tile, with a limit on the contrast, as OpenCV does."""

from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.borders import padded
from raydali.cpu.jobs import for_each_job
from raydali.jit import compiled

_HALF, _ONE = np.float32(0.5), np.float32(1)


def equalise_tiles(out: Array, jobs: Ints, tilings: Ints, grid: tuple[int, int], bins: int) -> None:
    """Works in place, on uint8 images that each have `grid` tiles down and across.

    A job's row of `tilings` holds a tile's height and width, the most that a bin may count, and how many of
    the first channels are equalised. Tiles that overhang see the image mirrored.
    """

    def work(number: int, _: HostArray, image: HostArray) -> None:
        height, width, limit, channels = tilings[number].tolist()
        margins = [(0, grid[0] * height - image.shape[0]), (0, grid[1] * width - image.shape[1])]
        tables = np.empty((*grid, 256), np.uint8)
        for channel in range(channels):
            _make_tables(
                padded(image[..., channel], margins, "reflect_101"), height, width, limit, bins, tables
            )
            _blend_tables(tables, height, width, channel, image)

    for_each_job(work, out, out, jobs)


@compiled
def _make_tables(plane: HostArray, height: int, width: int, limit: int, bins: int, tables: HostArray) -> None:
    span = 256 // bins
    levels, counts = np.empty(256, np.int64), np.empty(bins, np.int64)
    scale = np.float32(255) / np.float32(height * width * span)
    for down in range(tables.shape[0]):
        for across in range(tables.shape[1]):
            levels[:], counts[:] = 0, 0
            for y in range(down * height, (down + 1) * height):
                row = plane[y][across * width :]
                for x in range(width):
                    levels[row[x]] += 1
            for level in range(256):
                counts[level // span] += levels[level]
            excess = total = 0
            for count in counts:
                excess += max(int(count) - limit, 0)
            # What was cut off is shared among all bins, and the remainder among evenly spaced ones.
            share, remainder = excess // bins, excess % bins
            gap = bins // max(remainder, 1)
            for level in range(256):
                at = level // span
                total += min(counts[at], limit) + share + (at % gap == 0 and at // gap < remainder)
                tables[down, across, level] = min(np.rint(np.float32(total) * scale), 255)


@compiled
def _neighbours(place: int, extent: int, count: int) -> tuple[int, int, Any]:
    """The two tiles whose middles a pixel lies between, and the second one's weight."""
    position = np.float32(place) * (_ONE / np.float32(extent)) - _HALF
    whole = np.floor(position)
    return min(max(int(whole), 0), count - 1), min(int(whole) + 1, count - 1), position - whole


@compiled
def _blend_tables(tables: HostArray, height: int, width: int, channel: int, image: HostArray) -> None:
    for y in range(image.shape[0]):
        top, bottom, down = _neighbours(y, height, tables.shape[0])
        for x in range(image.shape[1]):
            left, right, across = _neighbours(x, width, tables.shape[1])
            level, back = image[y, x, channel], _ONE - across
            upper = (
                np.float32(tables[top, left, level]) * back + np.float32(tables[top, right, level]) * across
            )
            lower = (
                np.float32(tables[bottom, left, level]) * back
                + np.float32(tables[bottom, right, level]) * across
            )
            image[y, x, channel] = np.rint(upper * (_ONE - down) + lower * down)
