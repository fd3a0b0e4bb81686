"""Changes the sampling rate, with a sinc filter under a Hann window."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints, offsets_of
from raydali.counters import timed
from raydali.cpu.audio.vectors import LANES, load, multiply_add, repeated, total
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled

_PHASES = 32
"""How many weights of each lobe are worked out. Those between them are interpolated."""


def filter_for(step: float, length: int, quality: float, antialias: bool) -> HostArray:
    """The weights for outputs that lie `step` inputs apart, in the shape (phases, 2, taps).

    Each phase has its weights, and how those change on the way to the next. Half of the taps lie after the
    output's place.
    """
    lobes = int(0.007 * quality**2 - 0.09 * quality + 3.5)  # DALI's scale: 3, 16 and 64 at 0, 50 and 100.
    stretch = max(step, 1.0) if antialias else 1.0
    # A filter that is wider than the signal is cut short, and the rest would only meet zeros.
    return _filter(lobes, stretch, math.ceil(min(lobes * stretch, length + 1) / (LANES // 2)) * LANES)


@functools.lru_cache(maxsize=16)
def _filter(lobes: int, stretch: float, taps: int) -> HostArray:
    phases = max(_PHASES >> int(math.log2(stretch)), 1)
    places = (np.arange(1 - taps // 2, 1 + taps // 2) - np.arange(phases + 1)[:, None] / phases) / stretch
    window = (1 + np.cos(np.pi * places / (lobes + 0.5 / _PHASES))) / 2 * (abs(places) < lobes)
    weights = (np.sinc(places) * window).round(13) / stretch  # Rounding makes the zeros exact.
    return np.stack([weights[:-1], np.diff(weights, axis=0)], axis=1).astype(np.float32)


@timed("audio")
def resample(signals: Batch, lengths: Ints, steps: HostArray, filters: Sequence[HostArray]) -> Array:
    """Resamples float32 samples of the shape (length, channels) to `lengths`."""
    shapes = np.column_stack([lengths, signals.shapes[:, 1]])
    out = Batch(np.empty(offsets_of(shapes)[-1], np.float32), shapes)
    for_each_row(
        lambda row: resample_one(signals.sample(row), out.sample(row), steps[row], filters[row]),
        range(len(signals)),
    )
    return out.data


@compiled
def resample_one(signal: HostArray, out: HostArray, step: float, weights: HostArray) -> None:
    (length, channels), (phases, _, taps) = signal.shape, weights.shape
    padded = np.zeros(length + taps, np.float32)
    for channel in range(channels):
        for i in range(length):
            padded[np.uint64(taps // 2 - 1 + i)] = signal[i, channel]
        for i in range(len(out)):
            place = min(i * step, length)
            whole = int(place)
            phase = (place - whole) * phases
            row, fraction = int(phase) * 2 * taps, np.float32(phase - int(phase))
            sums = repeated(0)
            for tap in range(0, taps, LANES):
                weight = multiply_add(load(weights, row + taps + tap), fraction, load(weights, row + tap))
                sums = multiply_add(load(padded, whole + tap), weight, sums)
            out[i, channel] = total(sums)
