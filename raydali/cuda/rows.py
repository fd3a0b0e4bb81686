"""Launches the kernels that give each sample of a batch the same number of blocks."""

from typing import Any

import numpy as np

from raydali.batch import Array, Ints
from raydali.cuda.compiler import blocks_for

_THREADS = 256


def launch_over_rows(
    launch: Any, sizes: Ints, arguments: tuple[Any, ...], out: Array, items_a_thread: int = 8
) -> None:
    """Calls `launch(*arguments, blocks_per_row, out)` for samples with these amounts of work."""
    if sizes.any():
        # Going by the mean keeps one huge sample from multiplying the blocks of all the others.
        blocks_per_row = blocks_for(int(sizes.mean()), _THREADS * items_a_thread)
        launch((len(sizes) * blocks_per_row,), (_THREADS,), (*arguments, np.int32(blocks_per_row), out))
