"""Fills in the two colours that each pixel of a Bayer sensor lacks.

Kernels see a pixel as its own colour, then the two others. For a green pixel those are the colours of its row
and of its column. For any other they are green and the colour at its corners.
"""

import enum
import functools

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.borders import padded
from raydali.cpu.threads import for_each_row
from raydali.jit import borrowing, compiled

_MARGIN = 2
_DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1))


class Method(enum.IntEnum):
    """The first three repeat the second row and column from each edge outwards, as OpenCV does."""

    BILINEAR = 0
    GRAY = 1  # The luma of that, in one channel.
    ALONG_GREEN = 2  # Takes green along the axis in which green changes less.
    ALONG_OWN = 3  # Takes green along the axis in which the pixel's own colour bends less.
    GRADIENTS = 4  # Chang, Cheung and Pang's variable number of gradients.


def demosaic(data: Array, out: Array, jobs: Ints, reds: Ints, method: Method) -> None:
    """The images are uint8 or uint16, and at least 2 x 2. `reds` has the y and x of each one's first red."""

    def work(number: int) -> None:
        (start, height, width, _), (to, _, _, channels) = jobs[number].tolist()
        source = data[start : start + height * width].reshape(height, width)
        target = out[to : to + height * width * channels].reshape(height, width, channels)
        mosaic = padded(source, [(_MARGIN, _MARGIN)] * 2, "reflect_101", dtype=np.uint16)
        red_y, red_x = reds[number].tolist()
        others = np.empty((2, height, width if method is Method.GRADIENTS else 0), np.int32)
        if others.size:
            changes, colours = (taps[..., 0] * mosaic.shape[1] + taps[..., 1] for taps in _taps())
            _by_gradients(mosaic, (red_y + red_x) % 2, changes, colours, others)
        _demosaic(mosaic, others, red_y, red_x, int(method), np.iinfo(out.dtype).max, target)

    for_each_row(work, range(len(jobs)))


@compiled
def _demosaic(
    mosaic: HostArray, others: HostArray, red_y: int, red_x: int, method: int, highest: int, target: HostArray
) -> None:
    height, width, _ = target.shape
    inset = int(method <= Method.ALONG_GREEN and min(height, width) > 2)
    for row in range(height):
        for column in range(width):
            y, x = min(max(row, inset), height - 1 - inset), min(max(column, inset), width - 1 - inset)
            in_red_row, is_green = y % 2 == red_y, (y + x) % 2 != (red_y + red_x) % 2
            y, x = y + _MARGIN, x + _MARGIN
            if method == Method.GRADIENTS:
                first, second = others[0, row, column], others[1, row, column]
            else:
                first, second = _by_neighbours(mosaic, y, x, is_green, method)
            own = 4 * np.int64(mosaic[y, x])
            green, of_row = (own, first) if is_green else (first, own)
            red, blue = (of_row, second) if in_red_row else (second, of_row)
            if method == Method.GRAY:
                target[row, column, 0] = (4899 * red + 9617 * green + 1868 * blue + (1 << 15)) >> 16
                continue
            half = 0 if method == Method.ALONG_OWN else 2  # NPP rounds down.
            for c, quarters in enumerate((red, green, blue)):
                target[row, column, c] = min(max((quarters + half) >> 2, 0), highest)


@borrowing
def _at(mosaic: HostArray, y: int, x: int) -> int:
    return np.int64(mosaic[np.uint64(y), np.uint64(x)])  # type: ignore[return-value]


@borrowing
def _by_neighbours(mosaic: HostArray, y: int, x: int, is_green: bool, method: int) -> tuple[int, int]:
    """The two other colours, in quarters of a level."""

    def at(down: int, across: int) -> int:
        return _at(mosaic, y + down, x + across)

    across, down = at(0, -1) + at(0, 1), at(-1, 0) + at(1, 0)
    if is_green:
        return 2 * across, 2 * down
    green = across + down
    if method == Method.ALONG_GREEN:
        green = 2 * down if abs(at(0, -1) - at(0, 1)) > abs(at(-1, 0) - at(1, 0)) else 2 * across
    elif method == Method.ALONG_OWN:
        lead = abs((at(0, -2) + at(0, 2)) // 2 - at(0, 0)) - abs((at(-2, 0) + at(2, 0)) // 2 - at(0, 0))
        green = 2 * down if lead > 0 else 2 * across if lead < 0 else green
    return green, at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1)


@compiled
def _by_gradients(mosaic: HostArray, red_parity: int, changes: Ints, colours: Ints, out: HostArray) -> None:
    """Likewise for every pixel, from how the colours differ from its own in the smoothest directions.

    Every other pixel of a row has the same taps, so the innermost loops run over those, and are vectorised.
    """
    levels, (_, height, width) = mosaic.ravel(), out.shape
    gradients, sums = np.empty((8, width), np.int32), np.empty((3, width), np.int32)
    totals, limits = np.empty((3, width), np.int32), np.empty(width, np.int32)
    for half_row in range(2 * height):
        row, first = divmod(half_row, 2)
        is_green, count = (row + first + red_parity) % 2, (width - first + 1) // 2
        at = (row + _MARGIN) * mosaic.shape[1] + first + _MARGIN
        gradients[:], totals[:] = 0, 0
        for way in range(8):
            for pair in range(8):
                one, other = at + changes[is_green, way, pair, 0], at + changes[is_green, way, pair, 1]
                for i in range(count):
                    change = np.int32(levels[np.uint64(one + 2 * i)]) - np.int32(
                        levels[np.uint64(other + 2 * i)]
                    )
                    gradients[way, i] += abs(np.int32(change))
        for i in range(count):
            least = most = gradients[0, i]
            for way in range(1, 8):
                least, most = min(least, gradients[way, i]), max(most, gradients[way, i])
            limits[i] = least + max(most // 2, 1)
        for way in range(8):
            sums[:] = 0
            for colour in range(3):
                for tap in colours[is_green, way, colour]:
                    for i in range(count):
                        sums[colour, i] += levels[np.uint64(at + tap + 2 * i)]
            for i in range(count):
                totals[2, i] += gradients[way, i] < limits[i]
            for colour in range(2):
                for i in range(count):
                    difference = np.int32((sums[1 + colour, i] >> 1) - (sums[0, i] >> 1))
                    totals[colour, i] += difference if gradients[way, i] < limits[i] else np.int32(0)
        for colour in range(2):
            for i in range(count):
                shift = np.int32(np.rint(totals[colour, i] / (2 * totals[2, i])))
                out[colour, row, np.uint64(first + 2 * i)] = 4 * (levels[np.uint64(at + 2 * i)] + shift)


@functools.cache
def _taps() -> tuple[Ints, Ints]:
    """`_changes` and `_colours`, by whether the pixel is green and by direction. The last axis is (y, x)."""
    changes, colours = (
        np.array([[taps(v, u, is_green) for v, u in _DIRECTIONS] for is_green in (False, True)], np.int64)
        for taps in (_changes, _colours)
    )
    return changes, colours


def _changes(v: int, u: int, is_green: bool) -> list[list[tuple[int, int]]]:
    """Eight pairs of pixels, whose differences add up to the gradient towards (v, u)."""

    def pair(y: int, x: int, length: int) -> list[tuple[int, int]]:
        return [(y - v, x - u), (y + (length - 1) * v, x + (length - 1) * u)]

    pairs = []
    for y, x in (0, 0), (v, u):
        pairs += [pair(y, x, 2)] * 2
        if v * u == 0:
            pairs += [pair(y + u, x + v, 2), pair(y - u, x - v, 2)]
        elif is_green:
            pairs += [pair(y, u - x, 2)] * 2
        else:
            pairs += [pair(y + v, x, 1), pair(y, x + u, 1)]
    return pairs


def _colours(v: int, u: int, is_green: bool) -> list[list[tuple[int, int]]]:
    """For each of the three colours, four pixels whose mean it is, one step of (v, u) away."""

    def pair(down: int, across: int) -> list[tuple[int, int]]:
        return [(v + down, u + across), (v - down, u - across)]

    if v * u and not is_green:
        return [pair(v, u) * 2, pair(1, 0) + pair(0, 1), pair(0, 0) * 2]
    beyond = [(2 * v + u, 2 * u + v), (2 * v - u, 2 * u - v)]
    if v * u:
        pairs = [pair(0, 0), pair(1, 0), pair(0, 1)]
    elif not is_green:
        pairs = [pair(v, u), pair(0, 0), pair(u, v)]
    else:
        pairs = [pair(v, u), pair(0, 0), beyond] if u else [pair(v, u), beyond, pair(0, 0)]
    return [pixels * 2 for pixels in pairs]
