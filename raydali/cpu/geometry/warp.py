"""Affine warps."""

from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.jobs import for_each_job, store
from raydali.jit import compiled

_HALF, _ONE = np.float32(0.5), np.float32(1)


def warp(data: Array, out: Array, jobs: Ints, matrices: HostArray, linear: bool, fill: float | None) -> None:
    """Each job's float32 2 x 3 matrix takes a point (x, y) of the target to one of the source.

    The point (0, 0) is the first pixel's corner. Outside the source lies `fill`, or if that is None, the
    nearest pixel.
    """

    def work(number: int, source: HostArray, target: HostArray) -> None:
        rows = target.reshape(len(target), -1)
        _warp(source, matrices[number], linear, fill is not None, np.float32(fill or 0), rows)

    for_each_job(work, data, out, jobs)


@compiled
def _warp(source: HostArray, m: HostArray, linear: bool, fills: bool, fill: Any, target: HostArray) -> None:
    height, width, channels = source.shape
    line = np.empty(target.shape[1], np.float32)
    shift = _HALF if linear else np.float32(0)

    def at(y: int, x: int, c: int) -> Any:
        if fills and not (0 <= y < height and 0 <= x < width):
            return fill
        return np.float32(
            source[np.uint64(min(max(y, 0), height - 1)), np.uint64(min(max(x, 0), width - 1)), c]
        )

    for row in range(len(target)):
        for column in range(len(line) // channels):
            u, v = np.float32(column) + _HALF, np.float32(row) + _HALF
            x, right = split(m[0, 0] * u + m[0, 1] * v + m[0, 2] - shift, width)
            y, down = split(m[1, 0] * u + m[1, 1] * v + m[1, 2] - shift, height)
            for c in range(channels):
                value = at(y, x, c)
                if linear:
                    upper = value * (_ONE - right) + at(y, x + 1, c) * right
                    lower = at(y + 1, x, c) * (_ONE - right) + at(y + 1, x + 1, c) * right
                    value = upper + (lower - upper) * down
                line[np.uint64(column * channels + c)] = value
        store(line, target[row])


@compiled
def split(coordinate: Any, size: int) -> tuple[int, Any]:
    """A coordinate's pixel and fraction. Far outside the image it is drawn in, to fit an integer."""
    near = min(coordinate, np.float32(size + 1)) if coordinate > -2 else np.float32(-2)
    whole = np.floor(near)
    return int(whole), near - whole
