"""Moves many ranges of bytes at once."""

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.jit import c_function, compiled
from raydali.sources.source import Allocate

copy_bytes = c_function("memcpy", "intp(intp, intp, int64)")


def host_bytes(size: int) -> HostArray:
    return np.empty(size, np.uint8)


def starts_of(sizes: Ints) -> Ints:
    """Where runs of these sizes start when laid end to end, followed by their total size."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=starts[1:])
    return starts


def runs(starts: Ints, counts: Ints) -> Ints:
    """The ranges `start, start + 1, ...` of `count` numbers each, end to end."""
    places = starts_of(counts)
    return np.asarray(np.arange(places[-1]) + (starts - places[:-1]).repeat(counts))


def gather(addresses: Ints, sizes: Ints, allocate: Allocate = host_bytes) -> Batch:
    """The bytes at each address, as a batch. The caller has checked that they lie in its buffers."""
    places = starts_of(sizes)
    buffer = allocate(int(places[-1]))
    copy_ranges(addresses, sizes, buffer.ctypes.data + places[:-1])
    return Batch(buffer, sizes[:, None])


def copy_ranges(sources: Ints, sizes: Ints, targets: Ints) -> None:
    _copy_ranges(sources, np.array(sizes, np.int64), targets)


@compiled
def _copy_ranges(sources: Ints, sizes: Ints, targets: Ints) -> None:
    for row in range(len(sizes)):
        if sizes[row] > 0:
            copy_bytes(targets[row], sources[row], sizes[row])
