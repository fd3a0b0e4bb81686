"""Takes the least, the middle or the greatest value of a window around each pixel."""

import enum
from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.borders import Border, padded
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled

MOST_MEDIAN_EXTENT = 255
"""So that a window's pixels can be counted in 16 bits."""
_RUN = 2048  # Elements at a time, which stay in the fastest cache.


class Rank(enum.IntEnum):
    LEAST = 0
    MEDIAN = 1
    GREATEST = 2


def flips_of(dtype: np.dtype[Any]) -> tuple[int, int]:
    """The bits to flip where a value's top bit is clear, and set, to make an unsigned key that sorts alike.

    Comparing keys is exact for every type, and leaves no doubt about NaN or the sign of zero.
    """
    top = 1 << (8 * dtype.itemsize - 1)
    return {"f": (top, 2 * top - 1), "i": (top, top)}.get(dtype.kind, (0, 0))


def rank_filter(data: Array, out: Array, jobs: Ints, windows: Ints, rank: Rank, border: Border) -> None:
    """Each job's row of `windows` holds the window's height and width, and its anchor's y and x."""
    bits = np.dtype(f"u{data.itemsize}")
    top, flips = bits.type(1 << (8 * data.itemsize - 1)), np.array(flips_of(data.dtype), bits)

    def work(number: int) -> None:
        start, height, width, channels = jobs[number, 0].tolist()
        rows, columns, above, left = windows[number].tolist()
        place, shape = slice(start, start + height * width * channels), (height, width, channels)
        source, target = data.view(bits)[place].reshape(shape), out.view(bits)[place].reshape(shape)
        if not target.size:
            return
        keys = padded(source, [(above, rows - 1 - above), (left, columns - 1 - left)], border)
        if flips.any():
            keys ^= np.where(keys < top, *flips)
        if rank is Rank.MEDIAN:
            # Rows are taken as one long run, margins and all.
            taps = (np.arange(rows)[:, None] * keys.shape[1] + np.arange(columns)).ravel() * channels
            medians, places = np.zeros_like(keys), top >> np.arange(8 * data.itemsize, dtype=bits)
            _median(
                keys.ravel(), taps, places, np.uint16(len(taps) // 2), medians.ravel()[: -taps[-1] or None]
            )
            target[:] = medians[:height, :width]
        else:
            target[:] = keys[:height, :width]
            extreme = np.minimum if rank is Rank.LEAST else np.maximum
            for y, x in np.ndindex(rows, columns):
                extreme(target, keys[y : y + height, x : x + width], out=target)
        if flips.any():
            target ^= np.where(target >= top, *flips)

    for_each_row(work, range(len(jobs)))


@compiled
def _median(keys: HostArray, taps: Ints, bits: HostArray, half: Any, medians: HostArray) -> None:
    """The median of `keys[i + taps]` for each i, bit by bit. Unlike sorting, that is the same for every i."""
    guesses, smaller = np.empty(_RUN, keys.dtype), np.empty(_RUN, np.uint16)
    for start in range(0, len(medians), _RUN):
        run = medians[start : start + _RUN]
        for bit in bits:
            for i in range(len(run)):
                guesses[i], smaller[i] = run[i] | bit, 0
            for tap in taps:
                shifted = keys[start + tap :]
                for i in range(len(run)):
                    smaller[i] += shifted[i] < guesses[i]
            for i in range(len(run)):
                run[i] |= bit * (smaller[i] <= half)
