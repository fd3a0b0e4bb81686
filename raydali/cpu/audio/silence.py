"""Finds where a signal is loud."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.counters import timed
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled


@timed("audio")
def loud_regions(
    data: Array, offsets: Ints, window: int, ratios: HostArray, references: HostArray
) -> tuple[Array, Array]:
    """The int32 start and length of what each signal's loud windows span.

    A window is loud if its mean square is at least the ratio times the reference, both float64. A reference
    of 0 stands for the loudest window's.
    """
    regions = np.empty((2, len(ratios)), np.int32)

    def find(row: int) -> None:
        signal = data[offsets[row] : offsets[row + 1]]
        regions[:, row] = _loud_region(signal, max(min(window, len(signal)), 1), ratios[row], references[row])

    for_each_row(find, range(len(ratios)))
    return regions[0], regions[1]


@compiled
def _loud_region(signal: HostArray, window: int, ratio: float, reference: float) -> tuple[int, int]:
    """A window is the end of one stretch and the start of the next. Nothing is subtracted, so none drifts."""
    energies, peak = np.zeros(len(signal) + window, np.float32), np.float32(0)
    for start in range(0, len(signal), window):
        end, energy = min(start + window, len(signal)), 0.0
        for i in range(start, end):
            at = np.uint64(i)
            energy += np.float64(signal[at]) * np.float64(signal[at])
            energies[at] += np.float32(energy)
            peak = energies[at] if energies[at] > peak else peak
        energy = 0.0
        for i in range(end - 1, start, -1):
            energy += np.float64(signal[np.uint64(i)]) * np.float64(signal[np.uint64(i)])
            energies[np.uint64(i + window - 1)] = energy
    threshold = ratio * (reference * window if reference else np.float64(peak))
    first, end = 0, len(signal)
    while first < end and not energies[first] >= threshold:
        first += 1
    if first == end:
        return 0, 0
    while not energies[end - 1] >= threshold:
        end -= 1
    start = max(first + 1 - window, 0)
    return start, end - start
