"""An order for data that is unpacked in blocks: shuffle the blocks, then mix each run of a few."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Ints
from raydali.order.digests import digest_of_numbers
from raydali.order.draws import derive_key
from raydali.order.permutation import permute

_BLOCKS_A_WINDOW = 64


@dataclass(frozen=True, eq=False)
class Windows:
    """How an epoch is cut into windows, each of which holds whole blocks.

    Attributes:
        samples: About how many samples a window holds.
        blocks: Each block's first index, followed by the dataset's length. No block is empty.
    """

    samples: int
    blocks: Ints

    @classmethod
    def over(cls, samples: int, length: int, blocks: Ints | None) -> "Windows":
        """Data without blocks of its own is cut into runs, which are read with fewer seeks."""
        if blocks is None:
            blocks = np.append(np.arange(0, length, max(samples // _BLOCKS_A_WINDOW, 1)), length)
        return cls(samples, blocks)

    @property
    def blocks_each(self) -> int:
        count = len(self.blocks) - 1
        return min(-(-self.samples * count // int(self.blocks[-1])), count)

    @property
    def description(self) -> dict[str, Any]:
        digest = digest_of_numbers(self.blocks)
        return {"shuffle_window": self.samples, "blocks": digest}

    def indices(self, seed: int, epoch: int, positions: Ints) -> Ints:
        order, firsts, bounds = _arrangement(self, seed, epoch)
        windows, mixed = bounds.searchsorted(positions, side="right") - 1, np.empty_like(positions)
        for window in np.unique(windows).tolist():
            rows, start, stop = windows == window, int(bounds[window]), int(bounds[window + 1])
            key = derive_key("window", seed, epoch, window)
            mixed[rows] = start + permute(positions[rows] - start, stop - start, key)
        slots = firsts.searchsorted(mixed, side="right") - 1
        return np.asarray(self.blocks[order[slots]] + mixed - firsts[slots])

    def span(self, seed: int, epoch: int, position: int) -> range:
        """The positions of the window that holds this one."""
        bounds = _arrangement(self, seed, epoch)[2]
        window = bounds.searchsorted(position, side="right") - 1
        return range(bounds[window], bounds[window + 1])

    def neighbour(self, seed: int, epoch: int, position: int, draw: float) -> int:
        """The position that `draw`, in [0, 1), picks in this one's window, whose blocks are unpacked."""
        span = self.span(seed, epoch, position)
        return span.start + int(draw * len(span))


@functools.lru_cache(maxsize=256)  # Each part of a mix has its own.
def _arrangement(windows: Windows, seed: int, epoch: int) -> tuple[Ints, Ints, Ints]:
    """The epoch's order of blocks, and the positions at which those blocks and the windows start."""
    count = len(windows.blocks) - 1
    order = permute(np.arange(count), count, derive_key("blocks", seed, epoch))
    firsts = np.append(0, np.diff(windows.blocks)[order].cumsum())
    return order, firsts, np.append(firsts[: -1 : windows.blocks_each], firsts[-1])
