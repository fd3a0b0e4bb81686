"""Kernels that move elements."""

import numpy as np

from raydali.batch import Array, HostArray, Ints, offsets_of, strides_of
from raydali.jit import compiled


def gather(data: Array, starts: Ints, strides: Ints, shapes: Ints) -> Array:
    """A flat buffer of samples with these shapes, each a strided view of `data`.

    Element (i, j, ...) of sample r is `data[starts[r] + i * strides[r, 0] + j * strides[r, 1] + ...]`.
    That covers slices, flips, transposes, broadcasts and any choice of samples.
    """
    offsets = offsets_of(shapes)
    out = np.empty(offsets[-1], data.dtype)
    copy_strided(data, starts, strides, shapes, out, offsets[:-1], strides_of(shapes))
    return out


def copy_strided(
    data: HostArray,
    starts: Ints,
    strides: Ints,
    shapes: Ints,
    out: HostArray,
    out_starts: Ints,
    out_strides: Ints,
) -> None:
    """Copies a strided view of `data` to one of `out`, for each sample."""
    # Numba compiles once for each kind of array, so all are brought to one kind for each element size.
    bits = f"u{data.itemsize}"
    source = np.ascontiguousarray(data).view(bits)
    source.flags.writeable = False
    tables = (
        np.array(table, np.int64, order="C") for table in (starts, strides, out_starts, out_strides, shapes)
    )
    _copy_strided(source, out.view(bits), *tables)


@compiled
def _copy_strided(
    data: HostArray,
    out: HostArray,
    starts: Ints,
    strides: Ints,
    out_starts: Ints,
    out_strides: Ints,
    shapes: Ints,
) -> None:
    rank = shapes.shape[1]
    index = np.zeros(rank, np.int64)
    for row in range(len(shapes)):
        run, step, out_step = (shapes[row, -1], strides[row, -1], out_strides[row, -1]) if rank else (1, 1, 1)
        runs = 1
        for axis in range(rank - 1):
            runs *= shapes[row, axis]
        at, to = starts[row], out_starts[row]
        for _ in range(runs):
            if step == 1 and out_step == 1 and run > 8:
                source, target = data[at : at + run], out[to : to + run]
                for i in range(run):  # Counting from 0 lets the compiler vectorise this.
                    target[i] = source[i]
            else:
                for i in range(run):
                    out[to + i * out_step] = data[at + i * step]
            for axis in range(rank - 2, -1, -1):
                index[axis] += 1
                at, to = at + strides[row, axis], to + out_strides[row, axis]
                if index[axis] < shapes[row, axis]:
                    break
                at, to = at - index[axis] * strides[row, axis], to - index[axis] * out_strides[row, axis]
                index[axis] = 0
