"""Takes the least, the middle or the greatest value of a window around each pixel."""

import numpy as np

from raydali.batch import Array, Ints
from raydali.cpu.borders import BORDERS, Border
from raydali.cpu.filters.rank import Rank, flips_of
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch


def rank_filter(data: Array, out: Array, jobs: Ints, windows: Ints, rank: Rank, border: Border) -> None:
    apply = kernel("filters/rank.cu", "rank_filter", BITS=np.dtype(f"u{data.itemsize}"))
    options = *map(np.uint64, flips_of(data.dtype)), np.int32(rank), np.int32(BORDERS.index(border))
    tables = Tables(jobs, windows)
    launch(apply, jobs, data, out, *tables.addresses, *options)
