"""Affine warps."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints, saturate
from raydali.cpu.jobs import for_each_job, in_bytes, store
from raydali.jit import compiled

_HALF, _ONE = np.float32(0.5), np.float32(1)


def warp(data: Array, out: Array, jobs: Ints, matrices: HostArray, linear: bool, fill: Any) -> None:
    """Each job's float32 2 x 3 matrix takes a point (x, y) of the target to one of the source.

    The point (0, 0) is the first pixel's corner. Outside the source lies `fill`, a scalar of its type, or
    if that is None, the nearest pixel.
    """

    def work(outside: HostArray, number: int, source: HostArray, target: HostArray) -> None:
        _warp(source, matrices[number], linear, fill is not None, outside, target.reshape(len(target), -1))

    for_each_warp(work, data, out, jobs, linear, fill)


def for_each_warp(
    work: Callable[..., None], data: HostArray, out: HostArray, jobs: Ints, linear: bool, fill: Any
) -> None:
    """As `for_each_job`, but `work` first gets the fill as float32, with a value for each channel.

    Where pixels are only moved, and float32 would round them, each of their bytes is a channel.
    """
    outside = np.full(jobs[:, 0, 3].max(initial=0), fill or 0, data.dtype)
    if linear or np.can_cast(data.dtype, np.float32):
        return for_each_job(partial(work, outside.astype(np.float32)), data, out, jobs)
    moved = out if out.dtype == data.dtype else np.empty(len(out), data.dtype)
    as_bytes = data.view(np.uint8), moved.view(np.uint8), in_bytes(jobs, data.dtype)
    for_each_job(partial(work, outside.view(np.uint8).astype(np.float32)), *as_bytes)
    for start, *shape in jobs[:, 1].tolist() if moved is not out else ():
        part = slice(start, start + math.prod(shape))
        out[part] = saturate(moved[part], out.dtype)
    return None


@compiled
def _warp(
    source: HostArray, m: HostArray, linear: bool, fills: bool, fill: HostArray, target: HostArray
) -> None:
    height, width, channels = source.shape
    line = np.empty(target.shape[1], np.float32)
    shift = _HALF if linear else np.float32(0)

    def at(y: int, x: int, c: int) -> Any:
        if fills and not (0 <= y < height and 0 <= x < width):
            return fill[c]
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
