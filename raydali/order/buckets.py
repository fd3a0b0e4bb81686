"""Rearranges any order so that each run of positions holds samples of like value."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import ArgumentError
from raydali.order.digests import digest_of_numbers
from raydali.order.draws import derive_key
from raydali.order.permutation import permute

_MOST_RUNS_A_POOL = 128


class Epoch(NamedTuple):
    """The positions to rearrange: `span` of one epoch of `order(seed, epoch, positions)`."""

    order: Callable[[int, int, Ints], Ints]
    shuffle: bool
    seed: int
    number: int
    span: range


@dataclass(frozen=True, eq=False)
class Buckets:
    """Cuts an epoch into pools, sorts each by value and cuts it into runs. A shuffle then permutes the runs.

    Attributes:
        values: One number a sample.
        size: The positions of a run.
        window: Where the order keeps to so many samples at a time, no pool holds more.
        tracks: Those of the order, where it is streamed.
    """

    values: HostArray
    size: int
    window: int | None = None
    tracks: int = 1

    @property
    def lanes(self) -> int:
        """Samples move only by multiples of this, so each stays with the rank that streams its track."""
        return math.gcd(self.size, self.tracks)

    @property
    def description(self) -> dict[str, Any]:
        return {"bucket_size": self.size, "bucket_by": digest_of_numbers(self.values, "<f8")}

    def require_multiple_of(self, batch: int) -> None:
        if self.size % batch:
            raise ArgumentError(
                f"`bucket_size` is {self.size}, but a step takes {batch} samples, so some steps would hold "
                f"two buckets. Make it a multiple of {batch}."
            )

    def indices(self, epoch: Epoch, positions: Ints) -> Ints:
        """Positions past the end repeat the last run, so that padding is of like value too."""
        offsets, last = positions - epoch.span.start, (len(epoch.span) - 1) // self.size * self.size
        offsets = np.where(offsets < last, offsets, last + (offsets - last) % (len(epoch.span) - last))
        bounds = self._bounds(len(epoch.span))
        pools = bounds.searchsorted(offsets, side="right") - 1
        for pool in set(pools.tolist()):
            arranged = _pool(self, epoch, int(bounds[pool]), int(bounds[pool + 1]))
            offsets[pools == pool] = arranged[offsets[pools == pool] - bounds[pool]]
        return offsets

    def _bounds(self, length: int) -> Ints:
        """Where each pool starts, followed by the length. They are as equal as whole runs can be."""
        runs = -(-length // self.size)
        most = _MOST_RUNS_A_POOL if self.window is None else min(self.window // self.size, _MOST_RUNS_A_POOL)
        count = -(-runs // max(most, 1))
        return (np.arange(count + 1) * runs // count * self.size).clip(max=length)


@functools.lru_cache(maxsize=8)
def _pool(buckets: Buckets, epoch: Epoch, start: int, stop: int) -> Ints:
    """The samples at these offsets into the epoch's span."""
    start, stop = epoch.span.start + start, epoch.span.start + stop
    samples = epoch.order(epoch.seed, epoch.number, np.arange(start, stop))
    count = -(-len(samples) // buckets.size)
    places = np.arange(count)
    if epoch.shuffle:
        places = permute(places, count, derive_key("buckets", epoch.seed, epoch.number, start))
    # The short run comes last, but may hold any values, so that dropping it does not always drop the same.
    size = buckets.size // buckets.lanes
    for lane in range(buckets.lanes):
        own = samples[lane :: buckets.lanes]
        runs = np.empty(len(own), np.int64)
        runs[buckets.values[own].argsort(kind="stable")] = places.repeat(
            (len(own) - places * size).clip(0, size)
        )
        own[:] = own[runs.argsort(kind="stable")]
    return samples
