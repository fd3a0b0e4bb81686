"""Affine warps of volumes."""

from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.geometry.warp import for_each_warp, split
from raydali.cpu.jobs import store
from raydali.jit import compiled

_HALF, _ONE = np.float32(0.5), np.float32(1)


def warp_volumes(
    data: Array, out: Array, jobs: Ints, heights: Ints, matrices: HostArray, linear: bool, fill: Any
) -> None:
    """Like `warp`, with 3 x 4 matrices for points (x, y, z).

    A job's images hold a volume's slices one below another, and its row of `heights` says how tall one slice
    of the source is, and one of the target.
    """

    def work(outside: HostArray, number: int, source: HostArray, target: HostArray) -> None:
        height, out_height = heights[number].tolist()
        volume = source.reshape(len(source) // max(height, 1), height, *source.shape[1:])
        rows = target.reshape(len(target), -1)
        _warp(volume, matrices[number], linear, fill is not None, outside, out_height, rows)

    for_each_warp(work, data, out, jobs, linear, fill)


@compiled
def _warp(
    source: HostArray,
    m: HostArray,
    linear: bool,
    fills: bool,
    fill: HostArray,
    out_height: int,
    target: HostArray,
) -> None:
    depth, height, width, channels = source.shape
    line = np.empty(target.shape[1], np.float32)
    shift = _HALF if linear else np.float32(0)

    def at(z: int, y: int, x: int, c: int) -> Any:
        if fills and not (0 <= z < depth and 0 <= y < height and 0 <= x < width):
            return fill[c]
        return np.float32(source[_inside(z, depth), _inside(y, height), _inside(x, width), c])

    def in_slice(z: int, y: int, x: int, c: int, down: Any, right: Any) -> Any:
        upper = at(z, y, x, c) * (_ONE - right) + at(z, y, x + 1, c) * right
        lower = at(z, y + 1, x, c) * (_ONE - right) + at(z, y + 1, x + 1, c) * right
        return upper + (lower - upper) * down

    for row in range(len(target)):
        v, w = np.float32(row % out_height) + _HALF, np.float32(row // out_height) + _HALF
        for column in range(len(line) // channels):
            u = np.float32(column) + _HALF
            x, right = split(m[0, 0] * u + m[0, 1] * v + m[0, 2] * w + m[0, 3] - shift, width)
            y, down = split(m[1, 0] * u + m[1, 1] * v + m[1, 2] * w + m[1, 3] - shift, height)
            z, back = split(m[2, 0] * u + m[2, 1] * v + m[2, 2] * w + m[2, 3] - shift, depth)
            for c in range(channels):
                if linear:
                    front = in_slice(z, y, x, c, down, right)
                    value = front + (in_slice(z + 1, y, x, c, down, right) - front) * back
                else:
                    value = at(z, y, x, c)
                line[np.uint64(column * channels + c)] = value
        store(line, target[row])


@compiled
def _inside(index: int, size: int) -> Any:
    return np.uint64(min(max(index, 0), size - 1))
