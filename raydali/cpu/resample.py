"""Separable resampling, antialiased as DALI's is."""

import math

import numpy as np
from numpy.typing import NDArray

from raydali.batch import HostArray, Ints
from raydali.cpu.simd import TILE, sum_one, sum_three_tiles, sum_tile, transpose
from raydali.graph.enums import DALIInterpType
from raydali.jit import compiled

_NEAREST = int(DALIInterpType.INTERP_NN)
_CUBIC = int(DALIInterpType.INTERP_CUBIC)
_LANCZOS3 = int(DALIInterpType.INTERP_LANCZOS3)
_GAUSSIAN = int(DALIInterpType.INTERP_GAUSSIAN)

Floats = NDArray[np.float32]


@compiled
def _weight(kind: int, distance: float) -> float:
    """The filter's height at `distance` from its centre, where its radius is 1."""
    if kind == _GAUSSIAN:  # It is cut off above zero, so it ends in a short ramp.
        return math.exp(-4 * min(distance * distance, 1.0)) * min(max(33 - 32 * distance, 0.0), 1.0)
    if distance >= 1:
        return 0.0
    if kind == _CUBIC:
        x = 2 * distance
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((-0.5 * x + 2.5) * x - 4) * x + 2
    if kind == _LANCZOS3:
        x = math.pi * distance
        return math.sin(3 * x) * math.sin(x) / (3 * x * x) if x > 1e-6 else 1.0
    return 1 - distance


@compiled
def _taps(
    length: int, first: int, count: int, origin: float, step: float, kind: int, radius: float
) -> tuple[Ints, Floats, int]:
    """For `count` outputs along one axis: the first source pixel of each, and `taps` weights from there."""
    reach = 1 if kind == _NEAREST else math.ceil(2 * radius)
    taps = min(reach, length)
    starts, weights = np.empty(count, np.int64), np.zeros(count * taps, np.float32)
    for i in range(count):
        centre = origin + (first + i + 0.5) * step
        # Rounding to float32 settles a centre that lies on a pixel's edge, and settles it as DALI does.
        lowest = math.floor(np.float32(centre)) if kind == _NEAREST else math.ceil(centre - radius - 0.5)
        starts[i] = min(max(lowest, 0), length - taps)
        total = 0.0
        for pixel in range(lowest, lowest + reach):
            weight = 1.0 if kind == _NEAREST else _weight(kind, abs(pixel + 0.5 - centre) / radius)
            weights[i * taps + min(max(pixel, 0), length - 1) - starts[i]] += weight
            total += weight
        for tap in range(i * taps, (i + 1) * taps):
            weights[tap] /= total
    return starts, weights, taps


@compiled
def resample(
    source: HostArray,
    windows: Ints,
    views: Ints,
    how: tuple[HostArray, HostArray, Ints, HostArray],
    out: HostArray,
) -> None:
    """Resizes windows of HWC images, and lays a rectangle of each result end to end in `out`.

    Args:
        source: The images, flat, as uint8 or float32.
        windows: The regions of `source` to resize, as `cpu.regions` describes them.
        views: The rectangle (y, x, height, width) that is wanted of each result.
        how: The origins, steps, filters and radii of a `Resampling`.
        out: Flat, and float32 or uint8.
    """
    origin, step, kind, radius = how
    written = 0
    for n in range(len(windows)):
        start, pitch, channels = windows[n, 0], windows[n, 1], windows[n, 6]
        height, width = views[n, 2], views[n, 3]
        if height * width * channels == 0:
            continue
        tops, down, tall = _taps(
            windows[n, 4], views[n, 0], height, origin[n, 0], step[n, 0], kind[n, 0], radius[n, 0]
        )
        lefts, across, wide = _taps(
            windows[n, 5], views[n, 1], width, origin[n, 1], step[n, 1], kind[n, 1], radius[n, 1]
        )
        left = min(lefts[0], lefts[-1])
        span, line = (abs(lefts[-1] - lefts[0]) + wide) * channels, width * channels
        # A band of TILE lines is blended, then turned, so that the pass across it also works on vectors.
        tile, blended, result = _scratch(3 * TILE), _scratch(span + TILE), _scratch(line + TILE)
        spare = np.empty(TILE * TILE, out.dtype)
        for top in range(0, height, TILE):
            lines = min(TILE, height - top)
            for y in range(lines):
                tops[top + y] = start + tops[top + y] * pitch + left * channels
            _blend_down(source, tops[top : top + lines], pitch, down[top * tall :], tall, span, tile, blended)
            _blend_across(blended, lefts, left, channels, across, wide, result)
            _write(result, lines, line, spare, out, written)
            written += lines * line


@compiled
def nearest(
    source: HostArray,
    windows: Ints,
    views: Ints,
    how: tuple[HostArray, HostArray, Ints, HostArray],
    out: HostArray,
) -> None:
    """Like `resample` where every filter is the nearest neighbour. It copies values of any one type."""
    origin, step, kind, radius = how
    written = 0
    for n in range(len(windows)):
        start, pitch, channels = windows[n, 0], windows[n, 1], windows[n, 6]
        tops = _taps(
            windows[n, 4], views[n, 0], views[n, 2], origin[n, 0], step[n, 0], kind[n, 0], radius[n, 0]
        )
        lefts = _taps(
            windows[n, 5], views[n, 1], views[n, 3], origin[n, 1], step[n, 1], kind[n, 1], radius[n, 1]
        )
        columns = np.empty(views[n, 3] * channels, np.int64)
        for x, left in enumerate(lefts[0]):
            for c in range(channels):
                columns[x * channels + c] = start + left * channels + c
        for top in tops[0]:
            for i in range(len(columns)):
                out[np.uint64(written + i)] = source[np.uint64(top * pitch + columns[i])]
            written += len(columns)


@compiled
def _scratch(vectors: int) -> Floats:
    """Zeros, aligned so that no vector straddles two cache lines."""
    room = np.zeros((vectors + 1) * TILE, np.float32)
    return room[-np.int64(room.ctypes.data // 4) % TILE :]


@compiled
def _blend_down(
    source: HostArray,
    starts: Ints,
    pitch: int,
    weights: Floats,
    taps: int,
    span: int,
    tile: Floats,
    out: Floats,
) -> None:
    """Filters `span` numbers down from each start, and writes a vector for each number, a lane a start."""
    run = 3 * TILE
    for column in range(0, span, run):
        first = max(min(column, span - run), 0)  # The last run overlaps the one before, to stay in bounds.
        for y in range(len(starts)):
            at, own = starts[y] + first, (weights, y * taps, 1)
            if span >= run:
                sum_three_tiles((source, at, pitch), own, (tile, y * run, 0), taps)
            else:
                for i in range(span):
                    sum_one((source, at + i, pitch), own, (tile, y * run + i, 0), taps)
        for i in range(0, min(run, span), TILE):
            transpose((tile, i, run), (out, (first + i) * TILE, TILE))


@compiled
def _blend_across(
    columns: Floats, starts: Ints, first: int, channels: int, weights: Floats, taps: int, out: Floats
) -> None:
    pixel = channels * TILE
    for x in range(len(starts)):
        at, to, own = (starts[x] - first) * pixel, x * pixel, (weights, x * taps, 1)
        if channels == 3:
            sum_three_tiles((columns, at, pixel), own, (out, to, 0), taps)
        else:
            for i in range(0, pixel, TILE):
                sum_tile((columns, at + i, pixel), own, (out, to + i, 0), taps)


@compiled
def _write(columns: Floats, lines: int, line: int, spare: HostArray, out: HostArray, to: int) -> None:
    """Turns vectors back into `lines` lines of `line` numbers."""
    for column in range(0, line, TILE):
        first = max(min(column, line - TILE), 0)
        fits = lines == TILE and line >= TILE
        transpose((columns, first * TILE, TILE), (out, to + first, line) if fits else (spare, 0, TILE))
        for y in range(0 if fits else lines):
            for i in range(min(line, TILE)):
                out[np.uint64(to + y * line + first + i)] = spare[np.uint64(y * TILE + i)]
