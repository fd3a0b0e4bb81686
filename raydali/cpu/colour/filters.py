"""Convolutions. Past an edge, an image is mirrored about its outermost pixels."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.jobs import for_each_job, store
from raydali.jit import compiled


def blur(data: Array, out: Array, jobs: Ints, radii: Ints, weights: HostArray) -> None:
    """A separable, symmetric filter.

    For each job and axis (y, x), `radii` says how far it reaches and `weights` holds its float32 weights
    from the centre outwards.
    """

    def work(number: int, source: HostArray, target: HostArray) -> None:
        down, across = (weights[number, axis, : radii[number, axis] + 1] for axis in (0, 1))
        _blur(_rows(source), source.shape[2], down, across, _rows(target))

    for_each_job(work, data, out, jobs)


def filter_3x3(data: Array, out: Array, jobs: Ints, weights: HostArray) -> None:
    """`weights` has nine float32 a job, row by row."""

    def work(number: int, source: HostArray, target: HostArray) -> None:
        _filter_3x3(_rows(source), source.shape[2], weights[number], _rows(target))

    for_each_job(work, data, out, jobs)


def _rows(image: HostArray) -> HostArray:
    return image.reshape(len(image), -1)


@compiled
def _mirrored(index: int, size: int) -> int:
    period = max(2 * size - 2, 1)
    index = abs(index) % period
    return index if index < size else period - index


@compiled
def _mirror_margins(line: HostArray, radius: int, channels: int) -> None:
    """Fills the `radius` pixels at each end of `line` from those between."""
    width = len(line) // channels - 2 * radius
    for distance in range(1, radius + 1):
        for x in (-distance, width - 1 + distance):
            for c in range(channels):
                line[(radius + x) * channels + c] = line[(radius + _mirrored(x, width)) * channels + c]


@compiled
def _blur(source: HostArray, channels: int, down: HostArray, across: HostArray, target: HostArray) -> None:
    height, length = source.shape
    margin = (len(across) - 1) * channels
    line, sums = np.empty(length + 2 * margin, np.float32), np.empty(length, np.float32)
    middle = line[margin:]
    for y in range(height):
        for i in range(length):
            middle[i] = down[0] * np.float32(source[y, i])
        for tap in range(1, len(down)):
            above, below = source[_mirrored(y - tap, height)], source[_mirrored(y + tap, height)]
            for i in range(length):
                middle[i] += down[tap] * (np.float32(above[i]) + np.float32(below[i]))
        _mirror_margins(line, len(across) - 1, channels)
        for i in range(length):
            sums[i] = across[0] * middle[i]
        for tap in range(1, len(across)):
            left, right = line[margin - tap * channels :], line[margin + tap * channels :]
            for i in range(length):
                sums[i] += across[tap] * (left[i] + right[i])
        store(sums, target[y])


@compiled
def _filter_3x3(source: HostArray, channels: int, weights: HostArray, target: HostArray) -> None:
    height, length = source.shape
    line, sums = np.empty(length + 2 * channels, np.float32), np.empty(length, np.float32)
    middle = line[channels:]
    for y in range(height):
        sums[:] = 0
        for down in range(3):
            row = source[_mirrored(y + down - 1, height)]
            for i in range(length):
                middle[i] = row[i]
            _mirror_margins(line, 1, channels)
            for across in range(3):
                weight, shifted = weights[3 * down + across], line[across * channels :]
                for i in range(length):
                    sums[i] += weight * shifted[i]
        store(sums, target[y])
