"""Unpacks LZ4 blocks. It stays in bounds on any bytes."""

import numpy as np

from raydali.batch import HostArray
from raydali.jit import borrowing, compiled

RATIO = 255
"""The most bytes that one byte of a block stands for."""
DAMAGED, TOO_LONG = -1, -2
_SHORTEST_MATCH = 4


@compiled
def unpack(block: HostArray, out: HostArray) -> int:
    """How many bytes it wrote, or else a fault."""
    at = done = 0
    while at < len(block):
        token = block[at]
        count, at = _length(block, at + 1, token >> 4)
        if count > len(block) - at:
            return DAMAGED
        if count > len(out) - done:
            return TOO_LONG
        for i in range(count):
            out[np.uint64(done + i)] = block[np.uint64(at + i)]
        at, done = at + count, done + count
        if at == len(block):  # The last sequence has no match.
            return done
        distance = block[at] + 256 * block[at + 1] if at + 1 < len(block) else 0
        count, at = _length(block, at + 2, token & 15)
        if not 0 < distance <= done:
            return DAMAGED
        if count + _SHORTEST_MATCH > len(out) - done:
            return TOO_LONG
        for i in range(done, done + count + _SHORTEST_MATCH):
            out[np.uint64(i)] = out[np.uint64(i - distance)]
        done += count + _SHORTEST_MATCH
    return DAMAGED


@borrowing
def _length(block: HostArray, at: int, count: int) -> tuple[int, int]:
    """A token's count with the bytes that continue it, and where those end."""
    goes_on = count == 15
    while goes_on and at < len(block):
        goes_on, count, at = block[at] == 255, count + block[at], at + 1
    return count, at
