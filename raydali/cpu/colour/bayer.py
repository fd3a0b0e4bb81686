"""Fills in the two colours that each pixel of a Bayer sensor lacks.

Kernels see a pixel as its own colour, then the two others. For a green pixel those are the colours of its row
and of its column. For any other they are green and the colour at its corners.
"""

import enum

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
        _demosaic(mosaic, red_y, red_x, int(method), np.iinfo(out.dtype).max, target)

    for_each_row(work, range(len(jobs)))


@compiled
def _demosaic(
    mosaic: HostArray, red_y: int, red_x: int, method: int, highest: int, target: HostArray
) -> None:
    height, width, _ = target.shape
    inset, gradients = int(method <= Method.ALONG_GREEN and min(height, width) > 2), np.empty(8, np.int64)
    for row in range(height):
        for column in range(width):
            y, x = min(max(row, inset), height - 1 - inset), min(max(column, inset), width - 1 - inset)
            in_red_row, is_green = y % 2 == red_y, (y + x) % 2 != (red_y + red_x) % 2
            y, x = y + _MARGIN, x + _MARGIN
            if method == Method.GRADIENTS:
                first, second = _by_gradients(mosaic, y, x, is_green, gradients)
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


@borrowing
def _by_gradients(mosaic: HostArray, y: int, x: int, is_green: bool, gradients: Ints) -> tuple[int, int]:
    """Likewise, from how they differ from the pixel's own colour in the directions that are smoothest."""
    least, most = 1 << 30, 0
    for number, (v, u) in enumerate(_DIRECTIONS):
        gradients[number] = _gradient(mosaic, y, x, v, u, is_green)
        least, most = min(least, gradients[number]), max(most, gradients[number])
    first = second = count = 0
    for number, (v, u) in enumerate(_DIRECTIONS):
        if gradients[number] < least + max(most // 2, 1):
            own, one, other = _colours_towards(mosaic, y, x, v, u, is_green)
            first, second, count = first + one - own, second + other - own, count + 1
    level = _at(mosaic, y, x)
    return 4 * (level + int(np.rint(first / (2 * count)))), 4 * (level + int(np.rint(second / (2 * count))))


@borrowing
def _change(mosaic: HostArray, y: int, x: int, v: int, u: int, length: int) -> int:
    """How much the level changes over `length` steps of (v, u), from one step before (y, x)."""
    return abs(_at(mosaic, y - v, x - u) - _at(mosaic, y + (length - 1) * v, x + (length - 1) * u))


@borrowing
def _gradient(mosaic: HostArray, y: int, x: int, v: int, u: int, is_green: bool) -> int:
    total = 0
    for step in range(2):
        row, column = y + step * v, x + step * u
        total += 2 * _change(mosaic, row, column, v, u, 2)
        if v * u == 0:
            total += _change(mosaic, row + u, column + v, v, u, 2) + _change(
                mosaic, row - u, column - v, v, u, 2
            )
        elif is_green:
            total += 2 * _change(mosaic, y + step * v, x + (1 - step) * u, v, u, 2)
        else:
            total += _change(mosaic, row + v, column, v, u, 1) + _change(mosaic, row, column + u, v, u, 1)
    return total


@borrowing
def _colours_towards(
    mosaic: HostArray, y: int, x: int, v: int, u: int, is_green: bool
) -> tuple[int, int, int]:
    """Twice the three colours, one step of (v, u) away."""

    def pair(down: int, across: int) -> int:
        return _at(mosaic, y + v + down, x + u + across) + _at(mosaic, y + v - down, x + u - across)

    if v * u:
        if is_green:
            return pair(0, 0), pair(1, 0), pair(0, 1)
        return pair(v, u), (pair(1, 0) + pair(0, 1)) // 2, pair(0, 0)
    if not is_green:
        return pair(v, u), pair(0, 0), pair(u, v)
    beyond = _at(mosaic, y + 2 * v + u, x + 2 * u + v) + _at(mosaic, y + 2 * v - u, x + 2 * u - v)
    return (pair(v, u), pair(0, 0), beyond) if u else (pair(v, u), beyond, pair(0, 0))
