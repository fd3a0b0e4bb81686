"""The order of `streaming=True`, in which each rank reads its own part of the data from front to back.

An epoch's shuffled blocks are cut into T tracks of equal length, and position p belongs to track p mod T.
Ranks take every W-th position, so where W divides T each track has one rank. A global batch still draws on
as many places in the data as it has rows, up to T.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Ints
from raydali.jit import brief, compiled
from raydali.order.blocks import Blocks, Shuffled
from raydali.order.draws import derive_key
from raydali.order.permutation import shuffled, subkey

WINDOW = 32
"""The neighbours that a track mixes by default, and the fewest samples that are given a track."""
_USUAL_TRACKS, _MOST_TRACKS = 384, 3072
_BLOCKS_A_TRACK = 4
"""Tracks multiply only while each has so many, since a block that two ranks share is partly read twice."""


@dataclass(frozen=True, eq=False)
class Tracks:
    """How an epoch is cut into tracks.

    Attributes:
        count: Their number.
        window: How many neighbours each mixes at a time.
        blocks: What is dealt to them.
    """

    count: int
    window: int
    blocks: Blocks

    @classmethod
    def over(cls, count: int | None, mixed: int | None, length: int, starts: Ints | None) -> "Tracks":
        """`mixed` is the samples that all tracks together mix at a time."""
        blocks = Blocks.of(starts, length, WINDOW)
        if count is None:
            count, most = 3, min(max(len(blocks) // _BLOCKS_A_TRACK, _USUAL_TRACKS), _MOST_TRACKS)
            while 2 * count <= min(most, length // WINDOW):
                count *= 2
        return cls(count, WINDOW if mixed is None else min(-(-mixed // count), length), blocks)

    @property
    def description(self) -> dict[str, Any]:
        return {"tracks": self.count, "track_window": self.window, "blocks": self.blocks.digest}

    def indices(self, seed: int, epoch: int, positions: Ints) -> Ints:
        blocks, starts, stops = _arrangement(self, seed, epoch)
        offsets, tracks = np.divmod(positions, self.count)
        start, stop = starts[tracks], stops[tracks]
        key = np.uint64(derive_key("track windows", seed, epoch))
        # A track takes its blocks last to first, though each from its front. So it begins at the start of a
        # block, and reaches the one that it enters midway when another track has read up to there.
        mirrored = stop - 1 - _mixed(tracks, offsets, stop - start, self.window, key)
        own = blocks.blocks_at(mirrored)
        first, last = np.maximum(blocks.firsts[own], start), np.minimum(blocks.firsts[own + 1], stop) - 1
        return blocks.samples_at(first + last - mirrored)

    def neighbour(self, seed: int, epoch: int, position: int, draw: float) -> int:
        """The position that `draw`, in [0, 1), picks among the last that its track has had to fetch."""
        offset, track = divmod(position, self.count)
        length = -(-(self.blocks.samples - track) // self.count)
        last = min(max(offset + 1, self.window), length)
        first = max(last - self.window, 0)
        return track + (first + int(draw * (last - first))) * self.count


@functools.lru_cache(maxsize=64)  # Each part of a mix has its own.
def _arrangement(tracks: Tracks, seed: int, epoch: int) -> tuple[Shuffled, Ints, Ints]:
    """The epoch's blocks, and where among them each track starts and stops.

    Tracks lie in the order of their numbers' reversed bits. Those of one rank among 2, 4, 8... then lie side
    by side, so ranks share hardly any block, even where a block holds many tracks.
    """
    numbers = np.arange(tracks.count)
    turned = (numbers + derive_key("tracks", seed, epoch) % tracks.count) % tracks.count
    bits = (tracks.count & -tracks.count).bit_length() - 1
    order = np.lexsort([turned % (tracks.count >> bits), *(turned >> bit & 1 for bit in range(bits)[::-1])])
    lengths = -(-(tracks.blocks.samples - numbers) // tracks.count)
    stops = np.empty_like(numbers)
    stops[order] = lengths[order].cumsum()
    return tracks.blocks.shuffled(seed, epoch), stops - lengths, stops


@compiled
def _mixed_offset(offset: int, length: int, window: int, key: Any) -> int:
    """Each track's first window is cut short at random, so that tracks do not all fetch at the same step."""
    cut = int(np.int64(key % np.uint64(window)))
    number = (offset + cut) // window
    first, stop = max(number * window - cut, 0), min((number + 1) * window - cut, length)
    return first + shuffled(offset - first, stop - first, subkey(key, number))


@brief
def _mixed(tracks: Ints, offsets: Ints, lengths: Ints, window: int, key: Any) -> Ints:
    for row, track in enumerate(tracks):
        offsets[row] = _mixed_offset(offsets[row], lengths[row], window, subkey(key, track))
    return offsets
