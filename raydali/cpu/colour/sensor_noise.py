"""A camera sensor's noise, keyed by each sample's position. How it uses its draws is a stored format."""

import math
from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints, saturate
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled
from raydali.order.draws import Draws, uniform_pair

_ATTEMPTS = 64  # At most one in four fails.
_SEARCHED_BELOW = 10
_NORMAL_FROM = 2.0**20


def add_salt_and_pepper(out: Array, jobs: Ints, draws: Draws, limits: Ints, values: HostArray) -> None:
    """Works in place. Each job's sample has the shape (height, channels, width), in that order.

    Pixel i takes word i of the sample's sequence. Below `limits[job, 0]` it becomes `values[job, 0]`, and
    otherwise below `limits[job, 1]` it becomes `values[job, 1]`. The values have the samples' type.
    """

    def add(row: int) -> None:
        start, height, width, channels = jobs[row, 0].tolist()
        sample = out[start : start + height * width * channels].reshape(height, channels, width)
        words = draws.words(row, height * width)
        hit = np.flatnonzero(words < limits[row, 1:])
        sample[hit // width, :, hit % width] = np.where(words[hit] < limits[row, :1], *values[row])[:, None]

    for_each_row(add, range(len(jobs)))


def add_shot_noise(data: Array, out: Array, jobs: Ints, draws: Draws, factors: HostArray) -> None:
    """Counts the events behind each element, in float64. Each job has one channel and one float64 factor.

    Element i takes its draws from the pairs of uniform numbers that start at pair 64i.
    """

    def add(row: int) -> None:
        start, height, width, _ = jobs[row, 0].tolist()
        place = slice(start, start + height * width)
        if factors[row] == 0:
            out[place] = data[place]
            return
        levels = data[place].astype(np.float64)
        _count_events(np.uint64(draws.key), np.uint64(draws.positions[row]), factors[row], levels)
        out[place] = saturate(levels, out.dtype)

    for_each_row(add, range(len(jobs)))


@compiled
def _count_events(key: Any, position: Any, factor: float, levels: HostArray) -> None:
    for i in range(len(levels)):
        mean = levels[i] / factor
        if mean < _SEARCHED_BELOW:
            levels[i] = _searched(max(mean, 0.0), uniform_pair(key, position, i * _ATTEMPTS)[0]) * factor
        elif mean < np.inf:
            levels[i] = _accepted(mean, key, position, i * _ATTEMPTS) * factor


@compiled
def _searched(mean: float, uniform: float) -> float:
    """Inverts Poisson's distribution by adding up its terms."""
    count, chance = 0.0, math.exp(-mean)
    while uniform > chance > 0:
        uniform, count = uniform - chance, count + 1
        chance *= mean / count
    return count


@compiled
def _accepted(mean: float, key: Any, position: Any, first: int) -> float:
    """Hörmann's transformed rejection (PTRS), whose time does not grow with the mean."""
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = 0.02483 * b - 0.059
    for attempt in range(_ATTEMPTS):
        u, v = uniform_pair(key, position, first + attempt)
        margin = 0.5 - abs(u - 0.5)
        count: float = np.floor((2 * a / margin + b) * (u - 0.5) + mean + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return count
        if count < 0 or (margin < 0.013 and v > margin):
            continue
        if mean < _NORMAL_FROM:
            chance = count * math.log(mean) - mean - math.lgamma(count + 1)
        else:  # Those terms would cancel to noise.
            chance = -0.5 * ((count - mean) / mean * (count - mean) + math.log(2 * math.pi * mean))
        if math.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)) <= chance:
            return count
    return float(np.floor(mean))
