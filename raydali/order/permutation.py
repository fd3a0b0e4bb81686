"""A keyed permutation that is computed for each position and never stored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Ints
from raydali.jit import brief, compiled

_ROUNDS, _SWAPS = 12, 32
_MIN_BITS = 8  # A Feistel network over fewer bits is visibly uneven.


def permute(positions: Ints, length: int, key: int) -> Ints:
    """Where the permutation of range(length) under `key` sends `positions`, which lie in that range."""
    values = np.array(positions, np.uint64)
    bits = max((length - 1).bit_length(), _MIN_BITS)
    _walk(values, np.uint64(length), np.uint64(bits // 2), np.uint64(bits - bits // 2), np.uint64(key))
    return values.view(np.int64)


@compiled
def scrambled(value: Any) -> Any:
    """SplitMix64's finaliser."""
    value = (value ^ value >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> np.uint64(31)


@compiled
def subkey(key: Any, number: int) -> Any:
    return scrambled(key + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15))


@compiled
def shuffled(place: int, size: int, key: Any) -> int:
    """The swap-or-not shuffle. Unlike a Feistel network, it is as even and as quick for two as for many."""
    for turn in range(_SWAPS):
        own = subkey(key, turn)
        partner = int(np.int64(own % np.uint64(size))) - place
        partner += size * (partner < 0)
        place += (partner - place) * int(np.int64(subkey(own, max(place, partner)) >> np.uint64(63)))
    return place


@brief
def _walk(values: NDArray[np.uint64], length: Any, low_bits: Any, high_bits: Any, key: Any) -> None:
    """Enciphers each value with a Feistel network, again and again until it lands inside the range."""
    one = np.uint64(1)
    low_mask, high_mask = (one << low_bits) - one, (one << high_bits) - one
    keys = np.empty(_ROUNDS, np.uint64)
    for turn in range(_ROUNDS):
        keys[turn] = subkey(key, turn)
    for row in range(len(values)):
        if values[row] >= length:  # Its cycle might never enter the range.
            raise ValueError("A position lies outside the permutation.")
        while True:
            low, high = values[row] & low_mask, values[row] >> low_bits
            for turn in range(0, _ROUNDS, 2):
                high ^= scrambled(low ^ keys[turn]) & high_mask
                low ^= scrambled(high ^ keys[turn + 1]) & low_mask
            values[row] = high << low_bits | low
            if values[row] < length:
                break
