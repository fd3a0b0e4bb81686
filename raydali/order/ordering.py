"""The order of an epoch: from positions to the indices of samples."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import HostArray, Ints
from raydali.order.buckets import Buckets, Epoch
from raydali.order.digests import digest_of_numbers
from raydali.order.draws import Draws, derive_key
from raydali.order.mixtures import Mixture
from raydali.order.permutation import permute
from raydali.order.tracks import Tracks
from raydali.order.windows import Windows

_TRIES_AT_LIKE_SAMPLES = 8
"""After these, any sample may stand in for a bad one, since its class or bucket may hold no other."""


@dataclass(frozen=True, eq=False)
class Ordering:
    """How a dataset's samples are arranged in an epoch.

    Attributes:
        length: The number of positions in an epoch, which but for a mixture is the number of samples.
        shuffle: Whether each epoch is a fresh permutation, rather than the stored order.
        weights: Where given, each position is drawn with replacement, in proportion to these.
        windows: Where given, a shuffle keeps to a few blocks of the dataset, or of each track, at a time.
        mixture: Where given, it says which sample each position takes.
        buckets: Where given, they rearrange the order that the rest gives.
        shards: Into how many of DALI's shards the positions of a streamed order are cut.
    """

    length: int
    shuffle: bool = False
    weights: NDArray[np.float64] | None = None
    windows: Windows | Tracks | None = None
    mixture: Mixture | None = None
    buckets: Buckets | None = None
    shards: int = 1

    @property
    def tracks(self) -> int:
        """Their number, where the order is streamed, and otherwise 1."""
        if self.mixture is not None:
            return self.mixture.stream.tracks
        return self.windows.count if isinstance(self.windows, Tracks) else 1

    @property
    def is_arranged(self) -> bool:
        """Whether neighbouring positions belong together, so that no further shuffle may part them."""
        return any(way is not None for way in (self.windows, self.mixture, self.buckets))

    def indices(self, seed: int, epoch: int, positions: Ints, span: range | None = None) -> Ints:
        """The sample at each position. Positions past the end wrap round.

        `span` is the positions of a shard that is read on its own, and so has buckets of its own.
        """
        if self.buckets is None:
            return self._unbucketed(seed, epoch, positions % self.length)
        whole = Epoch(self._unbucketed, self.shuffle, seed, epoch, span or range(self.length))
        return self.buckets.indices(whole, positions)

    def bucket_values(
        self, seed: int, epoch: int, position: int, rows: int, span: range | None = None
    ) -> HostArray | None:
        """For each row of the step at this position, the lower median of its run. None without buckets."""
        if self.buckets is None:
            return None
        span, size = span or range(self.length), self.buckets.size
        start = min(position - span.start, len(span) - 1) // size * size
        values = self.buckets.values[self.indices(seed, epoch, np.array(span[start : start + size]), span)]
        return np.full(rows, np.sort(values)[(len(values) - 1) // 2])

    def _strided(self, positions: Ints) -> Ints:
        """Turns each shard's run of positions into every n-th, as a rank has them, which keeps to tracks."""
        shard, smallest = ((positions + 1) * self.shards - 1) // self.length, self.length // self.shards
        start = shard * self.length // self.shards
        offsets = positions - start
        return offsets * self.shards + np.where(offsets < smallest, shard, start - shard * smallest)

    def _unbucketed(self, seed: int, epoch: int, positions: Ints) -> Ints:
        if self.shards > 1:
            positions = self._strided(positions)
        if self.mixture is not None:
            return self.mixture.indices(seed, epoch, positions, self.shuffle)
        if self.weights is not None:
            return self._draw(derive_key("weights", seed, epoch), positions)
        if self.windows is not None:
            return self.windows.indices(seed, epoch, positions)
        if self.shuffle:
            return permute(positions, self.length, derive_key("order", seed, epoch))
        return positions

    def substitute(self, seed: int, epoch: int, position: int, attempt: int) -> int:
        """The sample that stands in for a bad one."""
        key = derive_key("substitute", seed, epoch, attempt)
        if not self.is_arranged:
            return int(self._draw(key, np.array([position]))[0])
        draws, is_like = Draws(key, np.array([position])).uniform(1)[0], attempt <= _TRIES_AT_LIKE_SAMPLES
        if self.buckets is not None and is_like:
            size, lanes = self.buckets.size, self.buckets.lanes
            if lanes == size:  # Its own lane holds only the bad sample.
                lanes = math.gcd(size // 2, size)
            other = position - position % size + int(draws[0] * (size // lanes)) * lanes + position % lanes
        elif self.mixture is not None and is_like:
            place = np.array([position % self.length])
            return int(self.mixture.indices(seed, epoch, place, self.shuffle, draws)[0])
        elif self.windows is not None and (is_like or self.tracks == 1):
            other = self.windows.neighbour(seed, epoch, position % self.length, draws[0])
        else:
            other = int(draws[0] * self.length)
        return int(self.indices(seed, epoch, np.array([other]))[0])

    @cached_property
    def description(self) -> dict[str, Any]:
        """What a saved state must agree on for this order to resume."""
        weights = None
        if self.weights is not None:
            weights = digest_of_numbers(self.weights, "<f8")
        found = {"length": self.length, "shuffle": self.shuffle, "weights": weights}
        for way in (self.windows, self.mixture, self.buckets):
            found.update({} if way is None else way.description)
        return found

    @cached_property
    def _cumulative_weights(self) -> NDArray[np.float64]:
        assert self.weights is not None
        return self.weights.cumsum()

    def _draw(self, key: int, positions: Ints) -> Ints:
        uniform = Draws(key, positions).uniform(1)[:, 0]
        if self.weights is None:
            return (uniform * self.length).astype(np.int64)
        cumulative = self._cumulative_weights
        return np.asarray(cumulative.searchsorted(uniform * cumulative[-1], side="right"), np.int64)
