"""An epoch's blocks, shuffled and laid end to end. `shuffle_window` and streaming both start from this."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raydali.batch import Ints
from raydali.order.digests import digest_of_numbers
from raydali.order.draws import derive_key
from raydali.order.permutation import permute


class Shuffled(NamedTuple):
    """Blocks in an epoch's order.

    Attributes:
        samples: Each one's first sample.
        firsts: The place at which each starts, followed by the length.
    """

    samples: Ints
    firsts: Ints

    def blocks_at(self, places: Ints) -> Ints:
        return self.firsts.searchsorted(places, side="right") - 1

    def samples_at(self, places: Ints) -> Ints:
        blocks = self.blocks_at(places)
        return np.asarray(self.samples[blocks] + places - self.firsts[blocks])


@dataclass(frozen=True, eq=False)
class Blocks:
    """Runs of neighbours that are cheap to read together.

    Attributes:
        starts: Each block's first sample, followed by the dataset's length. No block is empty.
    """

    starts: Ints

    @classmethod
    def of(cls, starts: Ints | None, length: int, run: int) -> "Blocks":
        """Data without blocks of its own is cut into runs, which are read with fewer seeks."""
        return cls(np.append(np.arange(0, length, run), length) if starts is None else starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def samples(self) -> int:
        return int(self.starts[-1])

    @property
    def digest(self) -> str:
        return digest_of_numbers(self.starts)

    def shuffled(self, seed: int, epoch: int) -> Shuffled:
        order = permute(np.arange(len(self)), len(self), derive_key("blocks", seed, epoch))
        return Shuffled(self.starts[order], np.append(0, np.diff(self.starts)[order].cumsum()))
