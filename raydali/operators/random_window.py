"""Draws the crop windows of Inception-style augmentation."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import ArgumentError
from raydali.jit import brief
from raydali.operators.base import RandomOp
from raydali.operators.context import Context
from raydali.order.draws import uniform_pair


class RandomWindow(RandomOp):
    """An operator that crops a random window.

    Args:
        random_area: The range of the window's share of the image's area.
        random_aspect_ratio: The range of its width over its height, drawn on a logarithmic scale.
        num_attempts: How many windows to try before taking the largest that fits the ranges.
    """

    _: KW_ONLY
    random_area: Sequence[float] = (0.08, 1.0)
    random_aspect_ratio: Sequence[float] = (3 / 4, 4 / 3)
    num_attempts: int = 10

    def check(self) -> None:
        super().check()
        self.require_within("num_attempts", 1)
        for name in ("random_area", "random_aspect_ratio"):
            self.require_length(name, 2)
            low, high = getattr(self, name)
            if not 0 < low <= high:
                raise ArgumentError(f"`{name}` must be (low, high) with 0 < low <= high, not {(low, high)}.")

    def windows(self, context: Context, sizes: Ints) -> Ints:
        """A rectangle (y, x, height, width) inside each image of these heights and widths."""
        draws, ranges = context.draws(self.seed), np.array([self.random_area, self.random_aspect_ratio])
        windows = np.empty((len(sizes), 4), np.int64)
        key, positions = np.uint64(draws.key), np.array(draws.positions, np.uint64)
        _draw_windows(np.ascontiguousarray(sizes), ranges, self.num_attempts, key, positions, windows)
        return windows


@brief
def _draw_windows(
    sizes: Ints, ranges: HostArray, attempts: int, key: Any, positions: HostArray, windows: Ints
) -> None:
    """A sample's first pair of numbers places its window, and each later pair is one attempt at a size."""
    (least_area, most_area), (narrowest, widest) = ranges[0], ranges[1]
    for row in range(len(sizes)):
        rows, columns = sizes[row]
        for attempt in range(attempts):
            share, stretch = uniform_pair(key, positions[row], 1 + attempt)
            area = rows * columns * (least_area + (most_area - least_area) * share)
            ratio = narrowest * (widest / narrowest) ** stretch
            height, width = int(math.sqrt(area / ratio) + 0.5), int(math.sqrt(area * ratio) + 0.5)
            if 0 < height <= rows and 0 < width <= columns:
                break
        else:
            height, width = min(rows, int(columns / narrowest)), min(columns, int(rows * widest))
            shrink = min(1.0, math.sqrt(most_area * rows * columns / max(height * width, 1)))
            height, width = min(max(int(height * shrink), 1), rows), min(max(int(width * shrink), 1), columns)
        down, across = uniform_pair(key, positions[row], 0)
        windows[row, 0] = int(down * (rows - height + 1))
        windows[row, 1] = int(across * (columns - width + 1))
        windows[row, 2], windows[row, 3] = height, width
