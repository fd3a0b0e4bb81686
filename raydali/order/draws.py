"""Random numbers as a pure function of a key and a position: Philox-4x32-10."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Ints
from raydali.jit import compiled

_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)


def derive_key(*parts: int | str) -> int:
    """Hashes `parts` to 64 bits. Adding them would confuse (seed 1, epoch 1) with (seed 2, epoch 0)."""
    text = "\0".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


@dataclass(frozen=True)
class Draws:
    """One endless sequence of random numbers for each position of a batch."""

    key: int
    positions: Ints

    def uniform(self, count: int, start: int = 0) -> NDArray[np.float64]:
        """Numbers `start` to `start + count` of each sequence, in [0, 1), one row a position."""
        out = np.empty((len(self.positions), count), np.float64)
        _fill_uniform(np.uint64(self.key), np.array(self.positions, np.uint64), start, out)
        return out

    def normal(self, count: int) -> NDArray[np.float64]:
        """Standard normal numbers, one row a position. Each uses two uniform ones (Box-Muller)."""
        uniform = self.uniform(2 * count)
        radius = np.sqrt(-2 * np.log1p(-uniform[:, 0::2]))
        return np.asarray(radius * np.cos(2 * np.pi * uniform[:, 1::2]))

    def words(self, row: int, count: int) -> NDArray[np.uint32]:
        """The first 32-bit words of one position's sequence. Block i of Philox gives words 4i to 4i + 3."""
        blocks = np.empty((-(-count // 4), 2), np.uint64)
        _fill_blocks(np.uint64(self.key), np.uint64(self.positions[row]), blocks)
        return blocks.view(np.uint32).ravel()[:count]


@compiled
def philox(key: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """128 random bits for a 128-bit counter. Everything is a uint64 that holds two of Philox's words."""
    c0, c1, c2, c3 = low & _LOW, low >> _HALF, high & _LOW, high >> _HALF
    k0, k1 = key & _LOW, key >> _HALF
    for _ in range(10):
        first, second = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (second >> _HALF) ^ c1 ^ k0, second & _LOW, (first >> _HALF) ^ c3 ^ k1, first & _LOW
        k0, k1 = (k0 + np.uint64(0x9E3779B9)) & _LOW, (k1 + np.uint64(0xBB67AE85)) & _LOW
    return c0 | c1 << _HALF, c2 | c3 << _HALF


@compiled
def uniform_pair(key: Any, position: Any, pair: int) -> tuple[float, float]:
    """Numbers `2 * pair` and `2 * pair + 1` of a position's sequence, in [0, 1)."""
    even, odd = philox(key, position, np.uint64(pair))
    return (even >> np.uint64(11)) * 2.0**-53, (odd >> np.uint64(11)) * 2.0**-53


@compiled
def _fill_uniform(key: Any, positions: NDArray[np.uint64], start: int, out: NDArray[np.float64]) -> None:
    for row in range(len(positions)):
        even = odd = 0.0
        for column in range(out.shape[1]):
            number = start + column
            if column == 0 or number % 2 == 0:
                even, odd = uniform_pair(key, positions[row], number // 2)
            out[row, column] = odd if number % 2 else even


@compiled
def _fill_blocks(key: Any, position: Any, blocks: NDArray[np.uint64]) -> None:
    for block in range(len(blocks)):
        blocks[block, 0], blocks[block, 1] = philox(key, position, np.uint64(block))
