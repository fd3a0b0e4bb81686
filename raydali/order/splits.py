"""Which side of a split each sample falls on. It depends on the sample's own name alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, HostArray, Ints
from raydali.jit import compiled
from raydali.order.draws import Draws, derive_key


def hashes_of(texts: Batch) -> NDArray[np.uint64]:
    """The 64-bit FNV-1a of each sample's bytes."""
    return _hashes(texts.data, texts.offsets)


def hashes_of_rows(files: NDArray[np.uint64], rows: Ints) -> NDArray[np.uint64]:
    """Stands in for the names of records that have none, given the hashes of their files' names."""
    return files + rows.astype(np.uint64)


def sides_of(hashes: NDArray[np.uint64], fractions: Sequence[float], seed: int, depth: int) -> Ints:
    """`depth` counts the splits that made this dataset. With their key, all of it would fall on one side."""
    uniform = Draws(derive_key("split", seed, depth), hashes.view(np.int64)).uniform(1)[:, 0]
    return np.cumsum(fractions[:-1]).searchsorted(uniform, side="right")


@compiled
def _hashes(data: HostArray, offsets: Ints) -> NDArray[np.uint64]:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        value: Any = np.uint64(0xCBF29CE484222325)
        for byte in data[offsets[row] : offsets[row + 1]]:
            value = (value ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[row] = value
    return hashes
