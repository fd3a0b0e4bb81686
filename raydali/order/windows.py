"""An order for data that is unpacked in blocks: shuffle the blocks, then mix each run of a few."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Ints
from raydali.order.blocks import Blocks, Shuffled
from raydali.order.draws import derive_key
from raydali.order.permutation import permute

_BLOCKS_A_WINDOW = 64


@dataclass(frozen=True, eq=False)
class Windows:
    """How an epoch is cut into windows, each of which holds whole blocks.

    Attributes:
        samples: About how many samples a window holds.
        blocks: What is shuffled first.
    """

    samples: int
    blocks: Blocks

    @classmethod
    def over(cls, samples: int, length: int, starts: Ints | None) -> "Windows":
        return cls(samples, Blocks.of(starts, length, max(samples // _BLOCKS_A_WINDOW, 1)))

    @property
    def blocks_each(self) -> int:
        return min(-(-self.samples * len(self.blocks) // self.blocks.samples), len(self.blocks))

    @property
    def description(self) -> dict[str, Any]:
        return {"shuffle_window": self.samples, "blocks": self.blocks.digest}

    def indices(self, seed: int, epoch: int, positions: Ints) -> Ints:
        blocks, bounds = _arrangement(self, seed, epoch)
        windows, mixed = bounds.searchsorted(positions, side="right") - 1, np.empty_like(positions)
        for window in np.unique(windows).tolist():
            rows, start, stop = windows == window, int(bounds[window]), int(bounds[window + 1])
            key = derive_key("window", seed, epoch, window)
            mixed[rows] = start + permute(positions[rows] - start, stop - start, key)
        return blocks.samples_at(mixed)

    def span(self, seed: int, epoch: int, position: int) -> range:
        """The positions of the window that holds this one."""
        bounds = _arrangement(self, seed, epoch)[1]
        window = bounds.searchsorted(position, side="right") - 1
        return range(bounds[window], bounds[window + 1])

    def neighbour(self, seed: int, epoch: int, position: int, draw: float) -> int:
        """The position that `draw`, in [0, 1), picks in this one's window, whose blocks are unpacked."""
        span = self.span(seed, epoch, position)
        return span.start + int(draw * len(span))


@functools.lru_cache(maxsize=256)  # Each part of a mix has its own.
def _arrangement(windows: Windows, seed: int, epoch: int) -> tuple[Shuffled, Ints]:
    """The epoch's blocks, and the positions at which the windows start."""
    blocks = windows.blocks.shuffled(seed, epoch)
    return blocks, np.append(blocks.firsts[: -1 : windows.blocks_each], blocks.firsts[-1])
