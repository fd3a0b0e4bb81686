"""Blocks whose records are costly to reach one by one, and so are unpacked into the disk cache."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, BinaryIO, Protocol

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import DatasetError
from raydali.printable import log
from raydali.sources.storage import posix, seals, transfers
from raydali.sources.storage.cache import Cache
from raydali.sources.storage.locations import Location
from raydali.sources.storage.names import Names
from raydali.sources.storage.remote import overlapped
from raydali.sources.storage.store import Store

_THREADS = 4
_TOUCH_SECONDS = 5.0
_THRASHING_RATIO = 200
THRASHING_ADVICE = "Give the reader a `shuffle_window` that fits, or raise RAYDALI_CACHE_LIMIT."


class Block(Protocol):
    @property
    def location(self) -> Location:
        """The file that it comes from."""

    @property
    def key(self) -> str:
        """Changes when the unpacked bytes may have."""

    def unpack(self, out: BinaryIO, limit: int) -> None:
        """Writes the block, in bounded memory, and stops with an error past `limit` bytes."""


class UnpackedStore(Store):
    """Blocks that are unpacked on first touch, once a node, and again wherever their checksums fail."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks, self._cache = blocks, Cache("blocks", is_checksummed=True)

    def __getstate__(self) -> dict[str, Any]:
        return {"_blocks": self._blocks, "_cache": self._cache}

    def open_verified(self, block: int) -> tuple[BinaryIO, int]:
        """The block's file and the size of its content, which the file's checksums follow."""
        tries = self._tries(block)
        while (size := seals.verified_size(file := next(tries), int(self._seeds[block]))) is None:
            file.close()
        file.seek(0)
        return file, size

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        seeds = self._seeds[files]
        errors = posix.read_ranges(self._paths, files, starts, sizes, addresses, seeds, transfers.COPY_SEALED)
        for block in self._usage.note_reading(files, int(sizes.sum())):
            with contextlib.suppress(OSError):
                os.utime(self._paths[block])
        if not errors.any():
            return

        def fetch(block: int) -> None:
            rows, scratch = (files == block) & (errors > 0), np.empty(transfers.SCRATCH_WORDS, np.int64)
            table = np.column_stack([addresses[rows], sizes[rows], starts[rows], seeds[rows]])
            ranges: list[Any] = [(*row, scratch) for row in table.tolist()]
            for file in self._tries(block):
                with file:
                    if not any(transfers.read_sealed(file.fileno(), *one) for one in ranges):
                        return

        overlapped(fetch, np.unique(files[errors > 0]).tolist(), _THREADS)

    def _tries(self, block: int) -> Iterator[BinaryIO]:
        """The block's entry, then a fresh one for a caller that found it damaged, and then an error."""

        def unpack(out: BinaryIO, limit: int) -> None:
            with self._blocks[block].location.unchanged():
                self._blocks[block].unpack(out, limit)
            self._usage.note_unpacking(block, out.seek(0, os.SEEK_END))
            seals.seal(out, int(self._seeds[block]))

        for _ in range(2):
            yield self._cache.open(self._blocks[block].key, unpack)
            self._cache.discard(self._blocks[block].key)
        raise DatasetError(
            f"The cache's {self._paths[block]} is damaged as soon as it is written. Set RAYDALI_CACHE to a "
            "folder on a sound disk."
        )

    @cached_property
    def _seeds(self) -> Ints:
        return np.array([seals.seed_of(block.key) for block in self._blocks], np.int64)

    @cached_property
    def _paths(self) -> Names:
        folder = self._cache.folder()
        return Names.of(os.fsencode(os.path.join(folder, Cache.name(block.key))) for block in self._blocks)

    @cached_property
    def _usage(self) -> _Usage:
        return _Usage(len(self._blocks))


class _Usage:
    """What this process has read and unpacked. Races between threads only blur the figures."""

    def __init__(self, blocks: int) -> None:
        self._touched: HostArray = np.full(blocks, -np.inf)
        self._unpacked: set[int] = set()
        self._read_bytes = self._repeated_bytes = self._repeats = 0
        self._has_warned = False

    def note_reading(self, blocks: Ints, size: int) -> list[int]:
        """Returns the blocks whose entries are due to be marked as used."""
        self._read_bytes += size
        now = time.monotonic()
        due = np.unique(blocks[self._touched[blocks] < now - _TOUCH_SECONDS])
        self._touched[due] = now
        return list(due.tolist())

    def note_unpacking(self, block: int, size: int) -> None:
        if block in self._unpacked:
            self._repeated_bytes, self._repeats = self._repeated_bytes + size, self._repeats + 1
        self._unpacked.add(block)
        is_wasteful = self._repeats > 2 and self._repeated_bytes > _THRASHING_RATIO * self._read_bytes
        if is_wasteful and not self._has_warned:
            self._has_warned = True
            message = "The disk cache is thrashing: %d bytes were unpacked again in order to read %d. %s"
            log.warning(message, self._repeated_bytes, self._read_bytes, THRASHING_ADVICE)
