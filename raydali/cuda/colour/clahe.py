"""Equalises histograms tile by tile, with a limit on the contrast."""

import cupy
import numpy as np

from raydali.batch import Array, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import THREADS, Tables, launch


def equalise_tiles(out: Array, jobs: Ints, tilings: Ints, grid: tuple[int, int], bins: int) -> None:
    channels = int(tilings[:, 3].max(initial=0))
    if count := len(jobs) * channels * grid[0] * grid[1]:
        levels, tables = cupy.empty(count * 256, np.uint8), Tables(jobs, tilings)
        arguments = (out, levels, *tables.addresses, *map(np.int32, (channels, *grid)))
        kernel("colour/clahe.cu", "make_tables")((count,), (THREADS,), (*arguments, np.int32(bins)))
        launch(kernel("colour/clahe.cu", "blend_tables"), jobs, *arguments)
