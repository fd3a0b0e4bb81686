"""Reads protobuf records so that the image in each is copied once, straight to where it is wanted.

A short read of each record's head tells where its bulk lies. The bulk then goes to the batch's buffer, and
the rest to a scratch buffer, in which the record is parsed as if that field were empty.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.buffers import HostBuffers
from raydali.jit import compiled
from raydali.sources import crc32c
from raydali.sources.protobuf import Messages, cut_bulk
from raydali.sources.ragged import copy_bytes, gather, starts_of
from raydali.sources.source import Allocate
from raydali.sources.store import Store

_HEAD_BYTES = 1024
_SMALL_RECORD_BYTES = 16384  # Up to here, a second copy is cheaper than two more system calls.
_scratch = HostBuffers()


def path_of(*levels: Sequence[int]) -> Ints:
    """The way to a record's bulk, from the field numbers that lead there at each level of nesting."""
    return np.array([sum(1 << number for number in level) for level in levels], np.int64)


@dataclass(frozen=True, eq=False)
class Records:
    """A batch of records.

    Attributes:
        messages: The records, in the scratch buffer.
        holes: Where in the scratch buffer each one's bulk was cut out.
        bulk: What belongs there, which is nothing for a record that was read whole.
        allocate: Makes the buffers of outputs.
        checksums: Each message's masked CRC-32C, where that was asked for.
    """

    messages: Messages
    holes: Ints
    bulk: Batch
    allocate: Allocate
    checksums: Ints | None = None

    def bytes_of(self, values: Messages) -> Batch:
        """A bytes field of each record, as a batch that outlives the records."""
        sizes, addresses = values.sizes, self.messages.data.ctypes.data + values.starts
        if len(self.bulk.data):
            is_bulk = (values.starts == self.holes) & (sizes == 0)
            if is_bulk.all():
                return self.bulk
            addresses = np.where(is_bulk, self.bulk.data.ctypes.data + self.bulk.offsets[:-1], addresses)
            sizes = np.where(is_bulk, self.bulk.shapes[:, 0], sizes)
        return gather(addresses, sizes, self.allocate)


def read_records(
    store: Store,
    files: Ints,
    starts: Ints,
    sizes: Ints,
    path: Ints,
    allocate: Allocate,
    framing: tuple[int, int] = (0, 0),
    checksummed: bool = False,
) -> Records:
    """Reads these ranges, in each of which `framing` bytes come before and after the message."""
    if store.is_remote or sizes.sum() <= _SMALL_RECORD_BYTES * len(sizes):
        messages, begins = _room_for(sizes, framing)
        store.fill(files, starts, sizes, messages.data.ctypes.data + begins)
        whole = messages.data.ctypes.data + messages.starts, messages.sizes
        checksums = crc32c.masked_checksums(*whole) if checksummed else None
        no_bulk = Batch(messages.data[:0], np.zeros((len(sizes), 1), np.int64))
        return Records(messages, messages.ends, no_bulk, allocate, checksums)

    heads, head_sizes = np.empty((len(sizes), _HEAD_BYTES), np.uint8), np.minimum(sizes, _HEAD_BYTES)
    head_addresses = heads.ctypes.data + np.arange(0, heads.size, _HEAD_BYTES)
    store.fill(files, starts, head_sizes, head_addresses)
    sums = crc32c.begin(len(sizes))
    if checksummed:  # Before the lengths in the heads are rewritten.
        summed = np.minimum(head_sizes, sizes - framing[1]) - framing[0]
        crc32c.update(sums, head_addresses + framing[0], summed)
    firsts, bulk_sizes = _cut(heads, sizes, *framing, path)
    messages, begins = _room_for(sizes - bulk_sizes, framing)
    bulk = Batch(allocate(int(bulk_sizes.sum())), bulk_sizes[:, None])
    unread = _divide(heads, starts, sizes, firsts, bulk.offsets, bulk.data, begins, messages.data)
    rest = files.repeat(2), unread[0], unread[1], unread[2]
    if not checksummed:
        store.fill(*rest)
        return Records(messages, begins + firsts, bulk, allocate)
    sums = store.fill_summing(*rest, sums.repeat(2))[::2].copy()
    crc32c.update(sums, unread[2, 1::2], np.maximum(unread[1, 1::2] - framing[1], 0))
    return Records(messages, begins + firsts, bulk, allocate, crc32c.finish(sums))


def _room_for(sizes: Ints, framing: tuple[int, int]) -> tuple[Messages, Ints]:
    """Messages over scratch memory for records of these sizes, and where each record begins."""
    places = starts_of(sizes)
    scratch, broken = _scratch.empty(int(places[-1]), np.dtype(np.uint8)), np.zeros(len(sizes), np.bool_)
    return Messages(scratch, places[:-1] + framing[0], places[1:] - framing[1], broken), places[:-1]


@compiled
def _cut(heads: HostArray, sizes: Ints, before: int, after: int, path: Ints) -> tuple[Ints, Ints]:
    """Where in each record its bulk starts, and its size."""
    firsts, bulk_sizes = np.empty_like(sizes), np.empty_like(sizes)
    levels = np.empty((len(path), 3), np.int64)
    for row, size in enumerate(sizes):
        firsts[row], last = cut_bulk(heads[row], before, min(size, _HEAD_BYTES), size - after, path, levels)
        bulk_sizes[row] = last - firsts[row]
    return firsts, bulk_sizes


@compiled
def _divide(
    heads: HostArray,
    starts: Ints,
    sizes: Ints,
    firsts: Ints,
    bulk_places: Ints,
    bulk: HostArray,
    begins: Ints,
    scratch: HostArray,
) -> Ints:
    """Moves the heads' bytes to their places, and returns the starts, sizes and addresses of what is unread.

    The rest of each bulk is followed by the rest of its tail, so that a cold disk sees one forward pass.
    """
    rest = np.empty((3, 2 * len(sizes)), np.int64)
    for row, size in enumerate(sizes):
        first, known = firsts[row], min(size, _HEAD_BYTES)
        last, head = first + bulk_places[row + 1] - bulk_places[row], np.int64(heads[row].ctypes.data)
        kept = np.int64(scratch.ctypes.data) + begins[row]
        copy_bytes(kept, head, first)
        parts = (first, last, np.int64(bulk.ctypes.data) + bulk_places[row]), (last, size, kept + first)
        for part, (start, stop, target) in enumerate(parts):
            seen = max(min(known, stop) - start, 0)
            copy_bytes(target, head + start, seen)
            rest[:, 2 * row + part] = starts[row] + start + seen, stop - start - seen, target + seen
    return rest
