"""Blacks out a grid of squares."""

from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.jobs import for_each_job
from raydali.jit import compiled


def mask_grid(data: Array, out: Array, jobs: Ints, grids: HostArray) -> None:
    """The images are uint8. Each job has six float32 in `grids`.

    They are the cosine and sine of the grid's angle, its shift along x and y, its period and a square's side.
    """
    for_each_job(lambda number, source, target: _mask_grid(source, grids[number], target), data, out, jobs)


@compiled
def _mask_grid(source: HostArray, grid: HostArray, target: HostArray) -> None:
    cos, sin, shift_x, shift_y, period, side = grid
    height, width, channels = source.shape
    kept = np.empty(width, np.uint8)
    for row in range(height):
        for column in range(width):
            x, y = np.float32(column), np.float32(row)
            u, v = x * cos - y * sin - shift_x, x * sin + y * cos - shift_y
            kept[column] = _is_gap(u, period, side) | _is_gap(v, period, side)
        for column in range(width):
            for c in range(channels):
                target[row, column, c] = source[row, column, c] * kept[column]


@compiled
def _is_gap(place: Any, period: Any, side: Any) -> Any:
    return (side < period) & (abs(place - np.floor(place / period) * period) >= side)
