"""Kernels that put samples together: from runs of elements, from strided parts, or with borders."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from raydali.batch import Array, Batch, Ints, offsets_of
from raydali.cpu.borders import BORDERS, Border
from raydali.cuda.compiler import kernel
from raydali.cuda.lane import upload
from raydali.cuda.rows import launch_over_rows


def allocate(size: int, dtype: np.dtype[Any]) -> Array:
    return cupy.empty(size, dtype)


def assemble(buffers: Sequence[Array], which: Ints, starts: Ints, sizes: Ints, out: Array | None) -> Array:
    offsets, width = offsets_of(sizes[:, None]), buffers[0].itemsize
    out = cupy.empty(int(offsets[-1]), buffers[0].dtype) if out is None else out
    addresses = np.array([buffer.data.ptr for buffer in buffers], np.int64)[which]
    runs = upload(np.column_stack([addresses + starts * width, offsets[:-1] * width, sizes * width]))
    launch_over_rows(kernel("arrange.cu", "assemble"), (sizes * width + 3) // 4, (runs,), out)
    return out


def place(
    data: Array, starts: Ints, strides: Ints, shapes: Ints, out: Array, out_starts: Ints, out_strides: Ints
) -> None:
    sizes = shapes.prod(axis=1)
    table = upload(np.column_stack([sizes, starts, out_starts, shapes, strides, out_strides]))
    launch = kernel("arrange.cu", "place", BITS=np.dtype(f"u{data.itemsize}"))
    launch_over_rows(launch, sizes, (data, table, np.int32(shapes.shape[1])), out)


def gather_bordered(batch: Batch, starts: Ints, shapes: Ints, border: Border) -> Array:
    offsets = offsets_of(shapes)
    sizes, out = np.diff(offsets), cupy.empty(int(offsets[-1]), batch.dtype)
    table = upload(np.column_stack([sizes, batch.offsets[:-1], offsets[:-1], shapes, starts, batch.shapes]))
    launch = kernel("arrange.cu", "gather_bordered", BITS=np.dtype(f"u{batch.dtype.itemsize}"))
    arguments = (batch.data, table, np.int32(batch.ndim), np.int32(BORDERS.index(border)))
    launch_over_rows(launch, sizes, arguments, out)
    return out
