"""Reads protobuf records so that the image in each is copied once, straight to where it is wanted.

A short read of each record's head tells where its bulk lies. The bulk then goes to the batch's buffer, and
the rest to a scratch buffer, in which the record is parsed as if that field were empty.

The steps between the reads are compiled. In NumPy, each small operation would hand over the GIL, which slows
the thread that keeps the GPU busy.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.buffers import HostBuffers
from raydali.jit import compiled
from raydali.sources.records.protobuf import Messages, cut_bulk
from raydali.sources.source import Allocate
from raydali.sources.storage import crc32c
from raydali.sources.storage.ragged import copy_bytes, gather, starts_of
from raydali.sources.storage.store import Store

_HEAD_BYTES = 1024
_SMALL_RECORD_BYTES = 16384  # Up to here, a second copy is cheaper than two more system calls.
_scratch = HostBuffers()

_START, _HOLE, _END, _BULK_SIZE, _HEAD_SUM = range(5)
"""The lines of the table of cuts. The first three are places in the scratch buffer."""
_FILES, _STARTS, _SIZES, _ADDRESSES, _SUMS = range(5)
"""The lines of the table of what is unread, in the order of `Store.fill_summing`'s arguments."""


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
        is_bulk, all_are = _at_holes(values.starts, values.ends, self.holes)
        if all_are and len(self.bulk.data):
            return self.bulk
        sizes, addresses = values.sizes, self.messages.data.ctypes.data + values.starts
        if len(self.bulk.data):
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
        places = starts_of(sizes)
        messages = _room_for(int(places[-1]), places[:-1] + framing[0], places[1:] - framing[1])
        store.fill(files, starts, sizes, messages.data.ctypes.data + places[:-1])
        whole = messages.data.ctypes.data + messages.starts, messages.sizes
        checksums = crc32c.masked_checksums(*whole) if checksummed else None
        no_bulk = Batch(messages.data[:0], np.zeros((len(sizes), 1), np.int64))
        return Records(messages, messages.ends, no_bulk, allocate, checksums)

    heads = np.empty((len(sizes), _HEAD_BYTES), np.uint8)
    head_sizes, addresses = _head_ranges(heads, sizes)
    store.fill(files, starts, head_sizes, addresses)
    cuts, scratch_bytes, bulk_bytes = _cut(heads, addresses, sizes, *framing, path, checksummed)
    messages = _room_for(scratch_bytes, cuts[_START], cuts[_END])
    bulk = Batch(allocate(bulk_bytes), cuts[_BULK_SIZE, :, None])
    rest = _divide(heads, files, starts, sizes, cuts, bulk.data, messages.data)
    if not checksummed:
        store.fill(*rest[:_SUMS])
        return Records(messages, cuts[_HOLE], bulk, allocate)
    checksums = _finish_sums(store.fill_summing(*rest), rest, framing[1])
    return Records(messages, cuts[_HOLE], bulk, allocate, checksums)


def _room_for(size: int, starts: Ints, ends: Ints) -> Messages:
    """Messages over so many bytes of scratch memory."""
    return Messages(_scratch.empty(size, np.dtype(np.uint8)), starts, ends, np.zeros(len(starts), np.bool_))


@compiled
def _at_holes(starts: Ints, ends: Ints, holes: Ints) -> tuple[HostArray, bool]:
    """Which values are the ones that were cut out, and whether all are."""
    found = (starts == holes) & (ends == holes)
    return found, found.all()


@compiled
def _head_ranges(heads: HostArray, sizes: Ints) -> tuple[Ints, Ints]:
    """Each head's size and address."""
    head_sizes, addresses = np.empty_like(sizes), np.empty_like(sizes)
    for row, size in enumerate(sizes):
        head_sizes[row] = min(size, _HEAD_BYTES)
        addresses[row] = np.int64(heads.ctypes.data) + row * _HEAD_BYTES
    return head_sizes, addresses


@compiled
def _cut(
    heads: HostArray, addresses: Ints, sizes: Ints, before: int, after: int, path: Ints, checksummed: bool
) -> tuple[Ints, int, int]:
    """Finds each record's bulk. Returns the table of cuts, and the bytes of scratch and of bulk in all."""
    cuts, levels = np.empty((_HEAD_SUM + 1, len(sizes)), np.int64), np.empty((len(path), 3), np.int64)
    scratch_bytes = bulk_bytes = 0
    for row, size in enumerate(sizes):
        head, known = heads[row], min(size, _HEAD_BYTES)
        summed = min(known, size - after) - before if checksummed else 0  # Before its lengths are rewritten.
        cuts[_HEAD_SUM, row] = crc32c.extended(crc32c.EMPTY, addresses[row] + before, summed)
        first, last = cut_bulk(head, before, known, size - after, path, levels)
        cuts[_START, row], cuts[_HOLE, row] = scratch_bytes + before, scratch_bytes + first
        scratch_bytes, bulk_bytes = scratch_bytes + size - (last - first), bulk_bytes + last - first
        cuts[_END, row], cuts[_BULK_SIZE, row] = scratch_bytes - after, last - first
    return cuts, scratch_bytes, bulk_bytes


@compiled
def _divide(
    heads: HostArray, files: Ints, starts: Ints, sizes: Ints, cuts: Ints, bulk: HostArray, scratch: HostArray
) -> Ints:
    """Moves the heads' bytes to their places, and returns the table of what is unread.

    The rest of each bulk is followed by the rest of its tail, so that a cold disk sees one forward pass.
    """
    rest = np.empty((_SUMS + 1, 2 * len(sizes)), np.int64)
    kept, to_bulk = np.int64(scratch.ctypes.data), np.int64(bulk.ctypes.data)
    for row, size in enumerate(sizes):
        hole, bulk_size = np.int64(scratch.ctypes.data) + cuts[_HOLE, row], cuts[_BULK_SIZE, row]
        head, first = np.int64(heads.ctypes.data) + row * _HEAD_BYTES, hole - kept
        copy_bytes(kept, head, first)
        parts = (first, first + bulk_size, to_bulk), (first + bulk_size, size, hole)
        for part, (start, stop, target) in enumerate(parts):
            at, seen = 2 * row + part, max(min(_HEAD_BYTES, stop) - start, 0)
            copy_bytes(target, head + start, seen)
            rest[_FILES, at], rest[_STARTS, at] = files[row], starts[row] + start + seen
            rest[_SIZES, at], rest[_ADDRESSES, at] = stop - start - seen, target + seen
            rest[_SUMS, at] = cuts[_HEAD_SUM, row]
        kept, to_bulk = kept + size - bulk_size, to_bulk + bulk_size
    return rest


@compiled
def _finish_sums(sums: Ints, rest: Ints, after: int) -> Ints:
    """Each message's checksum, from its running sum after its bulk, and from its tail."""
    checksums = np.empty(len(sums) // 2, np.int64)
    for row in range(len(checksums)):
        tail = 2 * row + 1
        crc = crc32c.extended(sums[2 * row], rest[_ADDRESSES, tail], rest[_SIZES, tail] - after)
        checksums[row] = crc32c.finished(crc)
    return checksums
