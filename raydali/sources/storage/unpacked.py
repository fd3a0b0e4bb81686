"""Blocks whose records are costly to reach one by one, and so are unpacked into the disk cache."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, BinaryIO, Protocol

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import DatasetError
from raydali.printable import log
from raydali.sources.storage import posix, seals, transfers
from raydali.sources.storage.cache import Cache
from raydali.sources.storage.locations import Location
from raydali.sources.storage.names import Names
from raydali.sources.storage.patience import Patience
from raydali.sources.storage.remote import overlapped
from raydali.sources.storage.store import Store

_KEPT_ENTRIES = 1 << 16
_TOUCH_SECONDS = 5.0
_THRASHING_RATIO = 200
THRASHING_ADVICE = (
    "Give the reader a `shuffle_window` that fits or fewer `tracks`, or raise RAYDALI_CACHE_LIMIT."
)


class Block(Protocol):
    @property
    def location(self) -> Location:
        """The file that it comes from."""

    @property
    def key(self) -> str:
        """Changes when the unpacked bytes may have."""

    def unpack(self, out: BinaryIO, limit: int) -> HostArray | None:
        """Writes the block, in bounded memory, and stops with an error past `limit` bytes.

        One that has all its bytes at hand returns them, so that they are not read back to be summed.
        """


class Numbered(Protocol):
    """Blocks by number. There may be too many to list, so each is made when it is first wanted."""

    def __getitem__(self, number: int, /) -> Block: ...


class _Entry:
    """A block, its file in the cache, and what this process has done with it."""

    __slots__ = ("path", "seed", "touched", "was_unpacked")

    def __init__(self, blocks: Numbered, folder: str, number: int) -> None:
        key = blocks[number].key
        self.path, self.seed = os.fsencode(os.path.join(folder, Cache.name(key))), seals.seed_of(key)
        self.touched, self.was_unpacked = -math.inf, False


class OpenBlock:
    """A block from which one thread reads range after range."""

    def __init__(self, tries: Iterator[BinaryIO], seed: int) -> None:
        self._tries, self._file = tries, next(tries)
        self._seed, self._scratch = seed, np.empty(transfers.SCRATCH_WORDS, np.int64)

    def copy(self, address: int, size: int, start: int) -> None:
        while transfers.read_sealed(self._file.fileno(), address, size, start, self._seed, self._scratch):
            self._file.close()
            self._file = next(self._tries)

    def close(self) -> None:
        self._file.close()


class UnpackedStore(Store):
    """Blocks that are unpacked on first touch, once a node, and again wherever their checksums fail."""

    def __init__(self, blocks: Numbered, threads: int = 4) -> None:
        self._blocks, self._threads, self._cache = blocks, threads, Cache("blocks", is_checksummed=True)

    def __getstate__(self) -> dict[str, Any]:
        return {"_blocks": self._blocks, "_threads": self._threads, "_cache": self._cache}

    def open_verified(self, block: int) -> tuple[BinaryIO, int]:
        """The block's file and the size of its content, which the file's checksums follow."""
        tries = self._tries(block)
        while (size := seals.verified_size(file := next(tries), self._entry(block).seed)) is None:
            file.close()
        file.seek(0)
        return file, size

    def open(self, block: int) -> OpenBlock:
        return OpenBlock(self._tries(block), self._entry(block).seed)

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        blocks, owners = np.unique(files, return_inverse=True)
        entries = list(map(self._entry, blocks.tolist()))
        paths = Names.of([entry.path for entry in entries])
        seeds = np.array([entry.seed for entry in entries], np.int64)[owners]
        errors = posix.read_ranges(paths, owners, starts, sizes, addresses, seeds, transfers.COPY_SEALED)
        self._usage.note_reading(entries, int(sizes.sum()))
        if not errors.any():
            return

        def fetch(block: int) -> None:
            rows = (files == block) & (errors > 0)
            with contextlib.closing(self.open(block)) as opened:
                for one in np.column_stack([addresses[rows], sizes[rows], starts[rows]]).tolist():
                    opened.copy(*one)

        if len(missing := np.unique(files[errors > 0]).tolist()) == 1:
            fetch(missing[0])
        else:
            overlapped(fetch, missing, self._threads)

    def _tries(self, number: int) -> Iterator[BinaryIO]:
        """The block's entry, then a fresh one for a caller that found it damaged, and then an error."""
        block, entry = self._blocks[number], self._entry(number)

        def unpack(out: BinaryIO, limit: int) -> None:
            Patience.current().pause(0)  # An iterator that is closed need not wait for all its blocks.
            with block.location.unchanged():
                content = block.unpack(out, limit)
            self._usage.note_unpacking(entry, out.seek(0, os.SEEK_END))
            seals.seal(out, entry.seed, content)

        for _ in range(2):
            yield self._cache.open(block.key, unpack)
            self._cache.discard(block.key)
        raise DatasetError(
            f"The cache's {os.fsdecode(entry.path)} is damaged as soon as it is written. Set RAYDALI_CACHE "
            "to a folder on a sound disk."
        )

    @cached_property
    def _entry(self) -> Callable[[int], _Entry]:
        return lru_cache(_KEPT_ENTRIES)(partial(_Entry, self._blocks, self._cache.folder()))

    @cached_property
    def _usage(self) -> _Usage:
        return _Usage()


class _Usage:
    """What this process has read and unpacked. Races between threads only blur the figures."""

    def __init__(self) -> None:
        self._read_bytes = self._repeated_bytes = self._repeats = 0
        self._has_warned = False

    def note_reading(self, entries: Sequence[_Entry], size: int) -> None:
        """Marks their files as used, now and then, so that the cache keeps them."""
        self._read_bytes, now = self._read_bytes + size, time.monotonic()
        for entry in [entry for entry in entries if entry.touched < now - _TOUCH_SECONDS]:
            entry.touched = now
            with contextlib.suppress(OSError):
                os.utime(entry.path)

    def note_unpacking(self, entry: _Entry, size: int) -> None:
        if entry.was_unpacked:
            self._repeated_bytes, self._repeats = self._repeated_bytes + size, self._repeats + 1
        entry.was_unpacked = True
        is_wasteful = self._repeats > 2 and self._repeated_bytes > _THRASHING_RATIO * self._read_bytes
        if is_wasteful and not self._has_warned:
            self._has_warned = True
            message = "The disk cache is thrashing: %d bytes were unpacked again in order to read %d. %s"
            log.warning(message, self._repeated_bytes, self._read_bytes, THRASHING_ADVICE)
