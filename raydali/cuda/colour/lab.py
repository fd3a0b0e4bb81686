"""Converts uint8 images between sRGB and CIELAB, in place."""

from raydali.batch import Array, Ints
from raydali.cpu.colour.lab import backward_tables, forward_tables
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch


def to_lab(out: Array, jobs: Ints) -> None:
    tables = Tables(jobs, *forward_tables())
    launch(kernel("colour/lab.cu", "to_lab"), jobs, out, *tables.addresses)


def from_lab(out: Array, jobs: Ints) -> None:
    tables = Tables(jobs, *backward_tables())
    launch(kernel("colour/lab.cu", "from_lab"), jobs, out, *tables.addresses)
