"""Objects that are fetched a page at a time into the disk cache, so that a node fetches each byte once."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.sources.storage.cache import require_room
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ragged import runs, starts_of
from raydali.sources.storage.ranges import SeekableFile, fetched
from raydali.sources.storage.store import Store
from raydali.sources.storage.unpacked import UnpackedStore

PAGE_BYTES = 2 << 20
"""Each track fetches one before the first batch, and smaller requests would mostly wait."""
_IN_FLIGHT = 32
_READ_BYTES = 512 << 10
_room = threading.Semaphore(_IN_FLIGHT)


@dataclass(frozen=True)
class _Page:
    location: Location
    start: int
    size: int

    @property
    def key(self) -> str:
        return f"page:{self.location.identity}:{self.start}:{self.size}"

    def unpack(self, out: BinaryIO, limit: int) -> None:
        require_room(f"A page of {self.location.path}", self.size, limit)
        with _room:
            out.write(fetched(self.location, self.start, self.size).data)


class _Pages:
    """Numbers the pages of all files. A file's last one takes in a remainder of under half a page."""

    def __init__(self, locations: Sequence[Location]) -> None:
        self._locations = locations
        self.sizes = np.array([location.size for location in locations], np.int64)
        self.firsts = starts_of(((self.sizes + PAGE_BYTES // 2) // PAGE_BYTES).clip(1))

    def at(self, files: Ints, offsets: Ints) -> Ints:
        return np.asarray(np.minimum(self.firsts[files] + offsets // PAGE_BYTES, self.firsts[files + 1] - 1))

    def __getitem__(self, page: int) -> _Page:
        file = int(self.firsts.searchsorted(page, side="right")) - 1
        start, is_last = (page - int(self.firsts[file])) * PAGE_BYTES, page + 1 == self.firsts[file + 1]
        return _Page(self._locations[file], start, int(self.sizes[file]) - start if is_last else PAGE_BYTES)


class PagedStore(Store):
    def __init__(self, locations: Sequence[Location]) -> None:
        self._pages = _Pages(locations)
        self._cache = UnpackedStore(self._pages, _IN_FLIGHT)

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        first, last = self._pages.at(files, starts), self._pages.at(files, starts + sizes - 1)
        counts = np.where(sizes > 0, last - first + 1, 0)
        pages, rows = runs(first, counts), np.arange(len(files)).repeat(counts)
        origins = (pages - self._pages.firsts[files[rows]]) * PAGE_BYTES
        begins = np.maximum(starts[rows], origins)
        ends = np.where(pages == last[rows], (starts + sizes)[rows], origins + PAGE_BYTES)
        self._cache.fill(pages, begins - origins, ends - begins, addresses[rows] + begins - starts[rows])

    def prefetch(self, file: int, start: int, stop: int) -> None:
        """Fetches the pages of a range side by side."""
        offsets = np.arange(start - start % PAGE_BYTES, min(stop, self._pages.sizes[file]), PAGE_BYTES)
        self.read(np.full_like(offsets, file), offsets, np.ones_like(offsets))

    def open(self, file: int) -> SeekableFile:
        return _PagedFile(self, file, int(self._pages.sizes[file]))


class _PagedFile(SeekableFile):
    def __init__(self, store: PagedStore, file: int, size: int) -> None:
        super().__init__(size)
        self._store, self._file, self._start, self._held = store, file, 0, np.empty(0, np.uint8)

    def _piece(self, start: int, size: int) -> HostArray:
        if not 0 <= start - self._start < len(self._held):
            ahead = min(_READ_BYTES, PAGE_BYTES - start % PAGE_BYTES, self._size - start)
            ranges = np.array([[self._file], [start], [max(size, ahead)]], np.int64)
            self._start, self._held = start, self._store.read(*ranges).data
        return self._held[start - self._start :]
