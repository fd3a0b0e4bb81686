"""Blacks out a grid of squares."""

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch


def mask_grid(data: Array, out: Array, jobs: Ints, grids: HostArray) -> None:
    tables = Tables(jobs, grids)
    launch(kernel("geometry/grid.cu", "mask_grid"), jobs, data, out, *tables.addresses)
