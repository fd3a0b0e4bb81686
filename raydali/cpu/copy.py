"""Kernels that move elements."""

import numpy as np

from raydali.batch import Array, HostArray, Ints, offsets_of, strides_of
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled

_CHUNK = 1 << 20  # The bytes that make a thread worth its cost.
_BLOCK = 2048  # Elements at a time, so that lines which interleave share the cache.
_SHORT = 8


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
    tables = [
        np.array(table, np.int64, order="C") for table in (starts, strides, out_starts, out_strides, shapes)
    ]
    target, chunks = out.view(bits), min(len(shapes), out.nbytes // _CHUNK + 1)

    def copy_chunk(number: int) -> None:
        rows = slice(number * len(shapes) // chunks, (number + 1) * len(shapes) // chunks)
        _copy_strided(source, target, *(table[rows] for table in tables))

    for_each_row(copy_chunk, range(chunks))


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
        shape, steps, out_steps = shapes[row], strides[row], out_strides[row]
        run, step, out_step = (shape[-1], steps[-1], out_steps[-1]) if rank else (1, 1, 1)
        lines, pitch, out_pitch = (shape[-2], steps[-2], out_steps[-2]) if rank > 1 else (1, 0, 0)
        if run < min(lines, _SHORT):  # Such as a pixel's channels. The longer loop belongs inside.
            run, step, out_step, lines, pitch, out_pitch = lines, pitch, out_pitch, run, step, out_step
        planes = 1
        for axis in range(rank - 2):
            planes *= shape[axis]
        at, to = starts[row], out_starts[row]
        for _ in range(planes):
            for first in range(0, run, _BLOCK):
                count = min(run - first, _BLOCK)
                for line in range(lines):
                    here, there = at + line * pitch + first * step, to + line * out_pitch + first * out_step
                    # Only with constant strides are these loops vectorised.
                    if step == 1 and out_step == 1:
                        for i in range(count):
                            out[np.uint64(there + i)] = data[np.uint64(here + i)]
                    elif step == -1 and out_step == 1:
                        for i in range(count):
                            out[np.uint64(there + i)] = data[np.uint64(here - i)]
                    else:
                        for i in range(count):
                            out[np.uint64(there + i * out_step)] = data[np.uint64(here + i * step)]
            for axis in range(rank - 3, -1, -1):
                index[axis] += 1
                at, to = at + steps[axis], to + out_steps[axis]
                if index[axis] < shape[axis]:
                    break
                at, to = at - index[axis] * steps[axis], to - index[axis] * out_steps[axis]
                index[axis] = 0
