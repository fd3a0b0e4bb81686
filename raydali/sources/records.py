"""Reads protobuf records so that the image in each is copied once, straight to where it is wanted.

A short read of each record's head tells where its bulk lies. The bulk then goes to the batch's buffer, and
the rest to a scratch buffer, in which the record is parsed with a hole where its bulk would be.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.buffers import HostBuffers
from raydali.errors import BadRowsError
from raydali.sources import crc32c
from raydali.sources.protobuf import Messages, find_bulk
from raydali.sources.ragged import copy_ranges, gather, starts_of
from raydali.sources.source import Allocate
from raydali.sources.store import Store

_HEAD_BYTES = 1024
_SMALL_RECORD_BYTES = 16384  # Up to here, a second copy is cheaper than two more system calls.
# Fresh memory for each batch would cost a page fault or two for each record. Each lane may hold one buffer.
_scratch = HostBuffers(most_spare=8)


def path_of(*levels: Sequence[int]) -> Ints:
    """The way to a record's bulk, from the field numbers that lead there at each level of nesting."""
    return np.array([sum(1 << number for number in level) for level in levels], np.int64)


@dataclass(frozen=True, eq=False)
class Records:
    """A batch of records.

    Attributes:
        messages: The records, in the scratch buffer.
        holes: Where each one's bulk belongs in the scratch buffer.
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
        sizes, bulk_sizes = values.sizes, self.bulk.shapes[:, 0]
        addresses = self.messages.data.ctypes.data + values.starts
        if len(self.bulk.data):
            is_bulk = (values.starts == self.holes) & (sizes == bulk_sizes)
            if is_bulk.all():
                return self.bulk
            addresses = np.where(is_bulk, self.bulk.data.ctypes.data + self.bulk.offsets[:-1], addresses)
        return gather(addresses, sizes, self.allocate)


class Faults:
    """Gathers what is wrong with the rows of a batch. A row keeps the first reason given."""

    def __init__(self) -> None:
        self._reasons: dict[int, str] = {}

    def add(self, rows: HostArray, reason: str) -> None:
        if rows.any():
            self._reasons = {**dict.fromkeys(np.flatnonzero(rows).tolist(), reason), **self._reasons}

    def overrule(self, rows: HostArray, reason: str) -> None:
        """Like `add`, for a fault that is the cause of any other."""
        if rows.any():
            self._reasons.update(dict.fromkeys(np.flatnonzero(rows).tolist(), reason))

    def raise_any(self) -> None:
        if self._reasons:
            raise BadRowsError(self._reasons)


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
    places = starts_of(sizes)
    scratch, begins, ends = _scratch.empty(int(places[-1]), np.dtype(np.uint8)), places[:-1], places[1:]
    base = scratch.ctypes.data
    messages = Messages(scratch, begins + framing[0], ends - framing[1], np.zeros(len(sizes), np.bool_))
    if store.is_remote or places[-1] <= _SMALL_RECORD_BYTES * len(sizes):
        store.fill(files, starts, sizes, base + begins)
        whole = (base + messages.starts)[:, None], messages.sizes[:, None]
        checksums = crc32c.masked_checksums(*whole) if checksummed else None
        no_bulk = Batch(scratch[:0], np.zeros((len(sizes), 1), np.int64))
        return Records(messages, ends, no_bulk, allocate, checksums)

    heads = np.minimum(sizes, _HEAD_BYTES)
    store.fill(files, starts, heads, base + begins)
    known = begins + heads
    firsts, lasts = known.copy(), known.copy()
    find_bulk(scratch, messages.starts, known, messages.ends, path, firsts, lasts)
    bulk_sizes = lasts - firsts
    bulk_places = starts_of(bulk_sizes)
    bulk = allocate(int(bulk_places[-1]))
    targets = bulk.ctypes.data + bulk_places[:-1]
    seen = np.minimum(known, lasts) - firsts
    copy_ranges(base + firsts, seen, targets)
    # Each tail follows its bulk, so that a cold disk sees one forward pass over each record.
    rest = (
        files.repeat(2),
        np.column_stack([starts + firsts + seen - begins, starts + lasts - begins]).ravel(),
        np.column_stack([bulk_sizes - seen, ends - lasts]).ravel(),
        np.column_stack([targets + seen, base + lasts]).ravel(),
    )
    checksums = None
    if checksummed:
        sums = crc32c.begin(len(sizes))
        crc32c.update(
            sums, base + messages.starts, np.minimum(firsts + seen, messages.ends) - messages.starts
        )
        sums = store.fill_summing(*rest, sums.repeat(2))[::2].copy()
        crc32c.update(sums, base + lasts, np.maximum(messages.ends - lasts, 0))
        checksums = crc32c.finish(sums)
    else:
        store.fill(*rest)
    return Records(messages, firsts, Batch(bulk, bulk_sizes[:, None]), allocate, checksums)
