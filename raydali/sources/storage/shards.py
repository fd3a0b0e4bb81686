"""Files that hold many records each, whether local, remote or compressed."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from raydali.batch import Ints
from raydali.errors import DatasetError
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.sources.storage.catalog import Entry
from raydali.sources.storage.compression import CompressedFile, compression_of
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.indexes import Index, cached
from raydali.sources.storage.layouts import Layout
from raydali.sources.storage.locations import Location
from raydali.sources.storage.pages import PagedStore
from raydali.sources.storage.ranges import Coalescing
from raydali.sources.storage.remote import RemoteStore
from raydali.sources.storage.store import LocalStore, Store
from raydali.sources.storage.unpacked import Numbered, UnpackedStore

_LOCAL, _REMOTE, _UNPACKED = range(3)
_PROBES, _PROBE_BYTES = 16, 4096
"""Stored indexes depend on these."""
_COMPRESSED_NAME = re.compile(r"\.(t?gz|gzip|bz2|xz|zlib)$", re.IGNORECASE)


class Containers(Store):
    """Reads ranges of each file's content, by whichever way suits that file.

    `unpacked` gives each compressed file's content, where its signature does not tell how.
    """

    def __init__(self, locations: Sequence[Location], unpacked: Numbered | None = None) -> None:
        paths, self.locations = [location.path for location in locations], locations
        remote = next((location.remote for location in locations if location.remote), None)
        self._local = LocalStore(paths, [location.stamp for location in locations])
        self._pages: PagedStore | None = None
        self._remote: Store | None = None
        if remote:
            objects = RemoteStore(remote, paths, [location.version for location in locations])
            self._remote = Coalescing(objects, np.array([location.size for location in locations], np.int64))
        self._unpacked = UnpackedStore(unpacked or [CompressedFile(location) for location in locations])
        self._ways = np.array([_REMOTE if location.remote else _LOCAL for location in locations], np.int64)
        self._is_plain, self.is_remote = remote is None, remote is not None
        self._has_compressed = False

    def use_pages(self) -> None:
        """From now on, objects are fetched in pages, which suits reading them from front to back."""
        if self._remote is not None:
            self._remote = self._pages = PagedStore(self.locations)
            self.is_remote = False

    def note_compressed(self, files: Ints | int) -> None:
        """From now on, these files' ranges are those of their content."""
        self._ways[files], self._is_plain, self._has_compressed = _UNPACKED, False, True
        self.is_remote = self.is_remote and bool((self._ways == _REMOTE).any())

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        if self._is_plain:
            self._local.fill(files, starts, sizes, addresses)
            return
        ways = self._ways[files]
        for way, store in enumerate((self._local, self._remote, self._unpacked)):
            if store is not None and (rows := ways == way).any():
                store.fill(files[rows], starts[rows], sizes[rows], addresses[rows])

    def fill_summing(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints, sums: Ints) -> Ints:
        if not self._is_plain:
            return super().fill_summing(files, starts, sizes, addresses, sums)
        return self._local.fill_summing(files, starts, sizes, addresses, sums)

    def open_stored(self, file: int, far_to: int = 0) -> BinaryIO:
        """A file as it is stored, for a walk from header to header that is bound for the byte `far_to`."""
        if (location := self.locations[file]).remote is None or self._pages is None:
            return location.open()
        return self._pages.open(file, far_to)

    def is_compressed(self, file: int, stored: BinaryIO) -> bool:
        """Where that is likely, no page is fetched to tell, as unpacking would fetch it again."""
        location = self.locations[file]
        if self._pages is not None and (self._has_compressed or _COMPRESSED_NAME.search(location.path)):
            return compression_of(location.head()) is not None
        stored.seek(0)
        head = stored.read(512)
        stored.seek(0)
        return compression_of(head) is not None

    def walked(self, file: int, walk: Callable[[BinaryIO, int], Index]) -> Index:
        """`walk(content, size)` of a file, with "unpacked": the size of that if it is compressed, or 0."""
        location = self.locations[file]
        with _explaining(location), location.unchanged(), self.open_stored(file) as stored:
            if not self.is_compressed(file, stored):
                return {**walk(stored, location.size), "unpacked": np.array(0)}
            content, size = self._unpacked.open_verified(file)
            with content:
                return {**walk(content, size), "unpacked": np.array(size)}

    def digest(self, files: Ints, starts: Ints, sizes: Ints, head: int, tail: int) -> str:
        """A digest of these ranges' first `head` and last `tail` bytes. It is cached where that is costly."""
        heads = sizes.clip(max=head)
        heads[sizes <= head + tail] = sizes[sizes <= head + tail]
        tails = (sizes - heads).clip(max=tail)
        ranges = np.tile(files, 2), np.append(starts, starts + sizes - tails), np.append(heads, tails)

        def build() -> Index:
            return {"digest": np.array(digest_of([self.read(*ranges).data.data]))}

        identities = digest_of(os.fsencode(location.identity) for location in self.locations)
        key = f"contents:{identities}:{digest_of_numbers(np.concatenate(ranges))}"
        return str((build() if self._is_plain else cached(key, build))["digest"])


def probe_of(location: Location) -> str:
    """A digest of bytes from all over a file. Unlike an object's version, its time can be set at will."""
    if location.remote is not None:
        return ""
    with location.unchanged(), location.open() as file:
        starts = (location.size * number // _PROBES for number in range(_PROBES))
        return digest_of(os.pread(file.fileno(), _PROBE_BYTES, start) for start in starts)


def build_index(layout: Layout, store: Containers, file: int, entry: Entry | None) -> Index:
    """The samples of a whole file, from what `raydali index` stored of it, or else by a walk."""
    listing = None if entry is None else entry.load("records")
    if listing is None or str(listing.pop("probe")) != probe_of(store.locations[file]):
        listing = store.walked(file, layout.walk)
    with _explaining(store.locations[file]):
        return {**layout.index(listing), "unpacked": listing["unpacked"]}


def index_of(layout: Layout, store: Containers, file: int, entry: Entry | None) -> Index:
    """`build_index`, once a node."""
    key = f"{layout.key}:{store.locations[file].identity}"
    index = cached(key, lambda: build_index(layout, store, file, entry))
    if index["unpacked"]:
        store.note_compressed(file)
    return index


@contextlib.contextmanager
def _explaining(location: Location) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise error.naming(location.path) from None
    except OSError as error:
        raise DatasetError(f"Cannot read {location.path}: {error.strerror}.") from None
