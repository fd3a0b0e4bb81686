"""The order of an epoch: from positions to the indices of samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Ints
from raydali.order.digests import digest_of_numbers
from raydali.order.draws import Draws, derive_key
from raydali.order.permutation import permute
from raydali.order.windows import Windows


@dataclass(frozen=True, eq=False)
class Ordering:
    """How a dataset's samples are arranged in an epoch.

    Attributes:
        length: The number of samples, which is also the number of positions in an epoch.
        shuffle: Whether each epoch is a fresh permutation, rather than the stored order.
        weights: Where given, each position is drawn with replacement, in proportion to these.
        windows: Where given, a shuffle keeps to a few blocks of the dataset at a time.
    """

    length: int
    shuffle: bool = False
    weights: NDArray[np.float64] | None = None
    windows: Windows | None = None

    def indices(self, seed: int, epoch: int, positions: Ints) -> Ints:
        """The sample at each position. Positions past the end wrap round."""
        positions = positions % self.length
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
        if self.windows is None:
            return int(self._draw(key, np.array([position]))[0])
        span = self.windows.span(seed, epoch, position % self.length)  # Its blocks are already unpacked.
        uniform = Draws(key, np.array([position])).uniform(1)[:, 0]
        return int(self.windows.indices(seed, epoch, span.start + (uniform * len(span)).astype(np.int64))[0])

    @cached_property
    def description(self) -> dict[str, Any]:
        """What a saved state must agree on for this order to resume."""
        weights = None
        if self.weights is not None:
            weights = digest_of_numbers(self.weights, "<f8")
        windows = {} if self.windows is None else self.windows.description
        return {"length": self.length, "shuffle": self.shuffle, "weights": weights, **windows}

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
