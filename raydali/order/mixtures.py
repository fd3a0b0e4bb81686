"""Orders that hold a dataset's parts in proportion.

Each is an endless stream of samples, which epochs merely cut into lengths. So a part goes through all its
samples before it repeats one, wherever an epoch ends.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import ArgumentError
from raydali.jit import brief
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.order.draws import derive_key
from raydali.order.permutation import shuffled, subkey
from raydali.order.tracks import Tracks
from raydali.order.windows import Windows

Arrange: TypeAlias = Callable[[int | None, int, Ints | None], Windows | Tracks]
"""Makes an order of blocks, from the samples to mix at a time, the length, and the blocks' starts."""

_LARGEST_DENOMINATOR = 1 << 31  # Its square fits int64.


@dataclass(frozen=True, eq=False)
class Passes:
    """Goes through `size` samples again and again, and under a shuffle, each time in a fresh order."""

    size: int
    windows: Windows | Tracks | None = None

    @property
    def tracks(self) -> int:
        return self.windows.count if isinstance(self.windows, Tracks) else 1

    @property
    def description(self) -> str:
        return f"{self.size}" + ("" if self.windows is None else f" {self.windows.description}")

    def samples(self, key: int, shuffle: bool, times: Ints, draws: HostArray | None = None) -> Ints:
        """The sample at each of these places in the stream.

        With `draws`, which lie in [0, 1), any other sample of the same part stands in for each.
        """
        passes, places = np.divmod(times, self.size)
        if self.windows is None:
            if draws is not None:
                return (draws * self.size).astype(np.int64)
            return _shuffled_passes(passes, places, self.size, np.uint64(key)) if shuffle else places
        for row, draw in enumerate(() if draws is None else draws):
            places[row] = self.windows.neighbour(key, int(passes[row]), int(places[row]), draw)
        for number in np.unique(passes).tolist():
            places[passes == number] = self.windows.indices(key, number, places[passes == number])
        return places

    def narrowed(self, kept: HostArray) -> Passes:
        """The same stream over only the samples that this boolean array keeps."""
        return Passes(int(kept.sum()))

    def windowed(self, arrange: Arrange, samples: int | None, blocks: Ints | None) -> Passes:
        return Passes(self.size, arrange(samples, self.size, blocks))


@dataclass(frozen=True, eq=False)
class Blend:
    """Takes from streams in proportion to their weights. Their samples are numbered part after part.

    Where the parts have tracks, each track is a blend of its own, and so keeps to that track of every part.
    """

    parts: tuple[Stream, ...]
    weights: tuple[float, ...]

    @property
    def size(self) -> int:
        return int(self._firsts[-1])

    @cached_property
    def tracks(self) -> int:
        return max(part.tracks for part in self.parts)

    @property
    def description(self) -> str:
        parts = ", ".join(part.description for part in self.parts)
        return f"blend({parts}; {self._forks.tolist()})"

    def samples(self, key: int, shuffle: bool, times: Ints, draws: HostArray | None = None) -> Ints:
        owners, times = _dealt(self._forks, times, self.tracks, np.uint64(key))
        for number in set(owners.tolist()):
            rows, own_key = owners == number, derive_key("part", key, number)
            own = self.parts[number].samples(
                own_key, shuffle, times[rows], None if draws is None else draws[rows]
            )
            times[rows] = self._firsts[number] + own
        return times

    def narrowed(self, kept: HostArray) -> Blend:
        shares = np.split(kept, self._firsts[1:-1])
        for number, share in enumerate(shares):
            if not share.any():
                raise ArgumentError(f"No sample of the mix's part {number} is left. Mix the others alone.")
        return replace(self, parts=tuple(p.narrowed(own) for p, own in zip(self.parts, shares, strict=True)))

    def windowed(self, arrange: Arrange, samples: int | None, blocks: Ints | None) -> Blend:
        """Gives each part its share of the window."""
        parts, total = [], sum(self.weights)
        for part, weight, first in zip(self.parts, self.weights, self._firsts, strict=False):
            own = None if blocks is None else np.unique((blocks - first).clip(0, part.size))
            share = None if samples is None else max(int(samples * weight / total), 1)
            parts.append(part.windowed(arrange, share, own))
        return replace(self, parts=tuple(parts))

    @cached_property
    def _firsts(self) -> Ints:
        return np.cumsum([0, *(part.size for part in self.parts)])

    @cached_property
    def _forks(self) -> Ints:
        """A Huffman tree, with its root last. Rounding at its forks adds up to a few samples at any depth.

        A row has the lighter branch's share as a fraction, and then both branches. The part k is ~k.
        """
        heap = [(Fraction(weight), ~number) for number, weight in enumerate(self.weights) if weight]
        forks = [(1, 1, heap[0][1], heap[0][1])] if len(heap) == 1 else []
        heapq.heapify(heap)
        while len(heap) > 1:
            (light, first), (heavy, second) = heapq.heappop(heap), heapq.heappop(heap)
            share = (light / (light + heavy)).limit_denominator(_LARGEST_DENOMINATOR)
            heapq.heappush(heap, (light + heavy, len(forks)))
            forks.append((*max(share, Fraction(1, _LARGEST_DENOMINATOR)).as_integer_ratio(), first, second))
        return np.array(forks, np.int64)


@dataclass(frozen=True, eq=False)
class Rounds:
    """Takes one sample of every class in each round, and the classes in a fresh order each time.

    Attributes:
        members: The samples, class after class.
        starts: Where each class starts among them, followed by their number. No class is empty.
    """

    members: Ints
    starts: Ints
    tracks = 1

    @classmethod
    def of(cls, classes: HostArray) -> Rounds:
        members = classes.argsort(kind="stable")
        return cls(members, np.append(np.unique(classes[members], return_index=True)[1], len(members)))

    @property
    def size(self) -> int:
        return len(self.members)

    @cached_property
    def description(self) -> str:
        return f"rounds({digest_of_numbers(self.members)}, {digest_of_numbers(self.starts)})"

    def samples(self, key: int, shuffle: bool, times: Ints, draws: HostArray | None = None) -> Ints:
        classes, places = _in_rounds(self.starts, times, shuffle, np.uint64(key))
        if draws is not None:
            places = (draws * (self.starts[classes + 1] - self.starts[classes])).astype(np.int64)
        return self.members.take(self.starts[classes] + places)

    def narrowed(self, kept: HostArray) -> Rounds:
        classes = np.empty(self.size, np.int64)
        classes[self.members] = np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))
        return Rounds.of(classes[kept])

    def windowed(self, arrange: Arrange, samples: int | None, blocks: Ints | None) -> Rounds:
        raise ArgumentError(
            "A balanced dataset draws each class from all over the data, so it cannot keep to a "
            "`shuffle_window` or be streamed. Use random_shuffle=True."
        )


Stream: TypeAlias = Passes | Blend | Rounds


@dataclass(frozen=True, eq=False)
class Mixture:
    """A stream, cut into epochs of `length` positions."""

    stream: Stream
    length: int

    @property
    def description(self) -> dict[str, Any]:
        return {"mix": digest_of([self.stream.description.encode()])}

    def indices(
        self, seed: int, epoch: int, positions: Ints, shuffle: bool, draws: HostArray | None = None
    ) -> Ints:
        key = derive_key("mix", seed) if shuffle else derive_key("mix")
        return self.stream.samples(key, shuffle, epoch * self.length + positions, draws)


@brief
def _shuffled_passes(passes: Ints, places: Ints, size: int, key: Any) -> Ints:
    for row, number in enumerate(passes):
        places[row] = shuffled(places[row], size, subkey(key, number))
    return places


@brief
def _in_rounds(starts: Ints, times: Ints, shuffle: bool, key: Any) -> tuple[Ints, Ints]:
    """The class at each time, and the sample's place in it."""
    classes, places, count = np.empty_like(times), np.empty_like(times), len(starts) - 1
    for row, time in enumerate(times):
        number = time // count
        classes[row] = owner = shuffled(time % count, count, subkey(subkey(key, count), number))
        size = starts[owner + 1] - starts[owner]
        places[row] = number % size
        if shuffle:
            places[row] = shuffled(places[row], size, subkey(subkey(key, owner), number // size))
    return classes, places


@brief
def _dealt(forks: Ints, times: Ints, tracks: int, key: Any) -> tuple[Ints, Ints]:
    """The part at each time, and how many samples it has given before.

    A fork cuts time into spans, in each of which its lighter branch is due once. That comes at a random
    place: ranks take every W-th position, and a fixed pattern would keep some of them to one part.
    """
    owners, earlier = np.empty_like(times), np.empty_like(times)
    for row, time in enumerate(times):
        fork, track, time = len(forks) - 1, time % tracks, time // tracks
        own = key if tracks == 1 else subkey(key, track)
        while fork >= 0:
            count, period = forks[fork, 0], forks[fork, 1]
            place = time % period
            span = place * count // period
            start, stop = -(-span * period // count), -(-(span + 1) * period // count)
            span += time // period * count
            due = start + int(np.int64(subkey(subkey(own, fork), span) % np.uint64(stop - start)))
            if place == due:
                fork, time = forks[fork, 2], span
            else:
                fork, time = forks[fork, 3], time - span - (place > due)
        owners[row], earlier[row] = ~fork, time * tracks + track
    return owners, earlier
