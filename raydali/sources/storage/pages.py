"""Objects that are fetched a page at a time into the disk cache, so that a node fetches each byte once."""

from __future__ import annotations

import ctypes
import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.sources.storage.cache import require_room
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ragged import runs, starts_of
from raydali.sources.storage.ranges import fetched
from raydali.sources.storage.remote_file import SeekableFile
from raydali.sources.storage.store import Store
from raydali.sources.storage.unpacked import OpenBlock, UnpackedStore

PAGE_BYTES = 2 << 20
"""Each track fetches one before the first batch, and smaller requests would mostly wait."""
AHEAD_BYTES = 8 * PAGE_BYTES
"""What a long walk fetches side by side."""
_IN_FLIGHT = 32
_room = threading.Semaphore(_IN_FLIGHT)


@dataclass(frozen=True)
class _Page:
    location: Location
    start: int
    size: int

    @property
    def key(self) -> str:
        return f"page:{self.location.identity}:{self.start}:{self.size}"

    def unpack(self, out: BinaryIO, limit: int) -> HostArray:
        require_room(f"A page of {self.location.path}", self.size, limit)
        with _room:
            out.write((content := fetched(self.location, self.start, self.size)).data)
        return content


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

    def open(self, file: int, far_to: int) -> BinaryIO:
        """For a walk from header to header. Up to the byte `far_to`, it fetches several pages at a time."""
        return io.BufferedReader(_PagedFile(self._pages, self._cache, file, far_to))


class _PagedFile(SeekableFile):
    """Reads only what is asked for from the page that it has open, as a walk skips most bytes."""

    def __init__(self, pages: _Pages, cache: UnpackedStore, file: int, far_to: int) -> None:
        super().__init__(int(pages.sizes[file]))
        self._pages, self._cache, self._file = pages, cache, file
        self._far_to, self._fetched_to = min(far_to, self._size), 0
        self._block: OpenBlock | None = None
        self._span = range(0)

    def _fill(self, room: memoryview, start: int) -> int:
        block = self._block if self._block and start in self._span else self._turn_to(start)
        size = min(len(room), self._span.stop - start)
        block.copy(ctypes.addressof(ctypes.c_char.from_buffer(room)), size, start - self._span.start)
        return size

    def _turn_to(self, start: int) -> OpenBlock:
        if self._fetched_to <= start < self._far_to:
            self._fetched_to = min(start - start % PAGE_BYTES + AHEAD_BYTES, self._far_to)
            pages = np.arange(self._page_at(start), self._page_at(self._fetched_to - 1) + 1)
            self._cache.read(pages, np.zeros_like(pages), np.ones_like(pages))
        page, block = self._pages[number := self._page_at(start)], self._cache.open(number)
        if self._block:
            self._block.close()
        self._block, self._span = block, range(page.start, page.start + page.size)
        return block

    def _page_at(self, offset: int) -> int:
        return int(self._pages.at(np.array(self._file), np.array(offset)))

    def close(self) -> None:
        if self._block:
            self._block.close()
        super().close()
