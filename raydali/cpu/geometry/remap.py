"""One sampler, and the ways in which each pixel of a target finds its point in the source."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.borders import BORDERS, Outside
from raydali.cpu.jobs import for_each_job, store
from raydali.jit import borrowing, compiled
from raydali.order.draws import Draws

_EDGE, _REFLECT, _REFLECT_101, _WRAP, _CONSTANT = range(len(BORDERS))
_FARTHEST = np.float32(2**30)
_HALF, _ONE, _THREE = np.float32(0.5), np.float32(1), np.float32(3)
_SHARPNESS = np.float32(-0.75)  # OpenCV's cubic.
# sin(pi x) / s as a polynomial in s = x (1 - x).
_SINE = tuple(map(np.float32, (0.217501, 1.113248, 3.141729, 3.141591)))


class Taps(enum.IntEnum):
    """An interpolation, by how many pixels it reads along each axis."""

    NEAREST = 1
    LINEAR = 2
    CUBIC = 4
    LANCZOS = 6


@dataclass(frozen=True)
class Sampling:
    """How a source is read at a point.

    Attributes:
        taps: The interpolation.
        centred: Whether (0, 0) is the first pixel's centre, as in OpenCV, and not its corner. The nearest
            pixel is then found by rounding halves to even, and otherwise by rounding down.
        border: What lies outside the source.
        fills: For the constant border, float32 with a row a job and a column a channel.
    """

    taps: Taps
    centred: bool
    border: Outside
    fills: HostArray


def remap(
    data: Array, out: Array, jobs: Ints, sampling: Sampling, xs: Array, ys: Array, starts: Ints
) -> None:
    """Reads the points from two flat float32 maps. `starts` says where each job's lie in the two."""

    def points(number: int, x: HostArray, y: HostArray) -> tuple[HostArray, HostArray]:
        (x_start, y_start), size = starts[number], x.size * y.size
        return xs[x_start:][:size].reshape(len(y), -1), ys[y_start:][:size].reshape(len(y), -1)

    _resample(data, out, jobs, sampling, points)


def project(data: Array, out: Array, jobs: Ints, sampling: Sampling, matrices: HostArray) -> None:
    """Each job's float32 3 x 3 matrix takes a pixel's (column, row, 1) to its point, up to a factor."""
    _resample(data, out, jobs, sampling, lambda number, x, y: _projected(matrices[number], x, y.ravel()))


def ripple(
    data: Array, out: Array, jobs: Ints, sampling: Sampling, across: HostArray, down: HostArray
) -> None:
    """A pixel's point is (column + across[row], row + down[column]). Both tables are float32."""
    _resample(data, out, jobs, sampling, lambda _, x, y: (x + across[: len(y), None], y + down[: len(x)]))


def bulge(data: Array, out: Array, jobs: Ints, sampling: Sampling) -> None:
    """Squares each pixel's distance from the middle, in units of half the longer side."""
    _resample(data, out, jobs, sampling, lambda _, x, y: _bulged(x, y.ravel()))


def scatter(data: Array, out: Array, jobs: Ints, sampling: Sampling, draws: Draws, reach: int) -> None:
    """A pixel's point lies up to `reach` whole pixels away along each axis. `draws` has a position a job.

    Pixel i takes words 2i and 2i + 1 of the sequence for x and y. This is a stored format.
    """

    def points(number: int, x: HostArray, y: HostArray) -> tuple[HostArray, HostArray]:
        words = draws.words(number, 2 * x.size * y.size).reshape(len(y), len(x), 2)
        steps = ((words.astype(np.int64) * (2 * reach + 1) >> 32) - reach).astype(np.float32)
        return x + steps[..., 0], y + steps[..., 1]

    _resample(data, out, jobs, sampling, points)


def _resample(
    data: HostArray,
    out: HostArray,
    jobs: Ints,
    sampling: Sampling,
    points: Callable[[int, HostArray, HostArray], tuple[HostArray, HostArray]],
) -> None:
    """`points(number, x, y)` gets a target's columns and rows, which broadcast to its shape."""
    how = int(sampling.taps), sampling.centred, BORDERS.index(sampling.border)

    def work(number: int, source: HostArray, target: HostArray) -> None:
        rows, columns = (np.arange(size, dtype=np.float32) for size in target.shape[:2])
        xs, ys = points(number, columns, rows[:, None])
        _sample(source, xs, ys, *how, sampling.fills[number], target.reshape(len(target), -1))

    for_each_job(work, data, out, jobs)


@compiled
def _projected(m: HostArray, columns: HostArray, rows: HostArray) -> tuple[HostArray, HostArray]:
    xs, ys = np.empty((len(rows), len(columns)), np.float32), np.empty((len(rows), len(columns)), np.float32)
    for row, y in enumerate(rows):
        u, v, w = m[0, 1] * y + m[0, 2], m[1, 1] * y + m[1, 2], m[2, 1] * y + m[2, 2]
        du, dv, dw = m[0, 0], m[1, 0], m[2, 0]
        for column in range(len(columns)):
            x = columns[column]
            xs[row, column], ys[row, column] = (du * x + u) / (dw * x + w), (dv * x + v) / (dw * x + w)
    return xs, ys


@compiled
def _bulged(columns: HostArray, rows: HostArray) -> tuple[HostArray, HostArray]:
    xs, ys = np.empty((len(rows), len(columns)), np.float32), np.empty((len(rows), len(columns)), np.float32)
    middle_x, middle_y = np.float32(len(columns) / 2), np.float32(len(rows) / 2)
    unit = np.float32(max(len(columns), len(rows), 2) // 2)
    for row, y in enumerate(rows):
        for column in range(len(columns)):
            u, v = columns[column] + _HALF - middle_x, y + _HALF - middle_y
            factor = np.sqrt(u * u + v * v) / unit
            xs[row, column], ys[row, column] = middle_x + factor * u, middle_y + factor * v
    return xs, ys


@compiled
def _sample(
    source: HostArray,
    xs: HostArray,
    ys: HostArray,
    taps: int,
    centred: bool,
    border: int,
    fills: HostArray,
    target: HostArray,
) -> None:
    (height, width, channels), count = source.shape, xs.shape[1]
    flat, line = source.reshape(-1), np.empty(target.shape[1], np.float32)
    places, weights = np.empty((2, taps, count), np.int64), np.empty((2, taps, count), np.float32)
    starts, products = np.empty(count, np.int64), np.empty(count, np.float32)
    for row in range(len(target)):
        _find_taps(xs[row], width, centred, border, places[0], weights[0])
        _find_taps(ys[row], height, centred, border, places[1], weights[1])
        line[:] = 0
        for down in range(taps):
            for across in range(taps):
                for i in range(count):
                    x, y = places[0, across, i], places[1, down, i]
                    starts[i] = -1 if x < 0 or y < 0 else (y * width + x) * channels
                    products[i] = weights[0, across, i] * weights[1, down, i]
                for c in range(channels):
                    fill = fills[c]
                    for i in range(count):
                        value = fill if starts[i] < 0 else np.float32(flat[np.uint64(starts[i] + c)])
                        line[np.uint64(i * channels + c)] += products[i] * value
        store(line, target[row])


@borrowing
def _find_taps(
    points: HostArray, size: int, centred: bool, border: int, places: Ints, weights: HostArray
) -> None:
    """For each tap and point on one axis, the pixel, or -1 for the constant, and its weight.

    Each step has a loop of its own, so that most are vectorised.
    """
    taps, count = places.shape
    shift, rounds = np.float32(0) if centred or taps == 1 else _HALF, centred and taps == 1
    for i in range(count):
        point = min(points[i], _FARTHEST) if points[i] > -_FARTHEST else -_FARTHEST  # NaN is far away too.
        whole = np.rint(point) if rounds else np.floor(point - shift)
        places[0, i], weights[0, i] = np.int32(whole) - (taps - 1) // 2, point - shift - whole
    for tap in range(taps - 1, -1, -1):
        for i in range(count):
            places[tap, i] = places[0, i] + tap
        for i in range(count):
            if np.uint64(places[tap, i]) >= np.uint64(size):
                places[tap, i] = _locate(places[tap, i], size, border)
    if taps == 1:
        weights[0, :] = _ONE
    elif taps == 2:
        for i in range(count):
            weights[0, i], weights[1, i] = _ONE - weights[0, i], weights[0, i]
    else:
        for i in range(count):
            fraction, total = weights[0, i], np.float32(0)
            for tap in range(taps):
                distance = abs(np.float32(tap - (taps - 1) // 2) - fraction)
                weights[tap, i] = _cubic(distance) if taps == 4 else _lanczos(distance)
                total += weights[tap, i]
            for tap in range(taps):
                weights[tap, i] /= total


@compiled
def _locate(place: int, size: int, border: int) -> int:
    """What the border shows at a place outside."""
    if border == _CONSTANT:
        return -1
    if border == _EDGE or size == 1:
        return min(max(place, 0), size - 1)
    period = size if border == _WRAP else 2 * size - 2 * (border == _REFLECT_101)
    phase = place % period
    return phase if phase < size else period - phase - (border == _REFLECT)


@compiled
def _cubic(distance: Any) -> Any:
    beyond = distance - _ONE
    if beyond > 0:
        return _SHARPNESS * beyond * (beyond - _ONE) * (beyond - _ONE)
    return beyond * (((_SHARPNESS + _ONE + _ONE) * distance - _ONE) * distance - _ONE)


@compiled
def _lanczos(distance: Any) -> Any:
    return _sinc(distance) * _sinc(distance / _THREE)


@compiled
def _sinc(x: Any) -> Any:
    """sin(pi x) / x. A polynomial, since the CPU's sine and the GPU's differ in their last bits."""
    whole = np.floor(x)
    arch, series = (x - whole) * (_ONE - (x - whole)), np.float32(0)
    for coefficient in _SINE:
        series = series * arch + coefficient
    return series * (_ONE - x if whole == 0 else (-arch if int(whole) % 2 else arch) / x)
