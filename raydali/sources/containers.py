"""Files that hold many records each, whether local, remote or compressed."""

from __future__ import annotations

import bz2
import gzip
import hashlib
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import DatasetError
from raydali.sources.cache import require_room
from raydali.sources.faults import FormatError, is_tfrecord
from raydali.sources.indexes import Index, index_each
from raydali.sources.locations import Location
from raydali.sources.ragged import starts_of
from raydali.sources.remote import Remote, RemoteStore
from raydali.sources.source import Source
from raydali.sources.store import LocalStore, Store
from raydali.sources.unpacked import UnpackedStore

_CHUNK_BYTES = 1 << 20
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
}


def compression_of(head: bytes) -> str | None:
    found = next((name for name, start in _COMPRESSIONS.items() if re.match(start, head)), None)
    # A record's length or a member's name can look like any signature.
    return None if found is None or is_tfrecord(head) or head[257:262] == b"ustar" else found


def decompressed(location: Location) -> Iterator[bytes]:
    """A compressed file's content, in pieces of bounded size."""
    compression = compression_of(location.head())
    try:
        with location.open() as file:
            if compression == "zlib":
                yield from _inflated(file)
                return
            opener = {"bzip2": bz2.open, "xz": lzma.open}.get(compression or "", gzip.open)
            with opener(file, "rb") as content:  # type: ignore[operator]
                yield from iter(lambda: content.read(_CHUNK_BYTES), b"")
    except EOFError:
        raise FormatError(f"its {compression} stream is truncated").naming(location.path) from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        raise FormatError(f"its {compression} stream is damaged ({error})").naming(location.path) from None


def _inflated(file: BinaryIO) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof:
        data = stream.unconsumed_tail or file.read(_CHUNK_BYTES)
        piece = stream.decompress(data, _CHUNK_BYTES)
        if not data and not piece and not stream.eof:
            raise EOFError
        yield piece


@dataclass(frozen=True)
class _CompressedFile:
    location: Location

    @property
    def key(self) -> str:
        return f"decompressed:{self.location.identity}"

    def unpack(self, out: BinaryIO, limit: int) -> None:
        for piece in decompressed(self.location):
            require_room(self.location.path, out.tell() + len(piece), limit)
            out.write(piece)


class Containers(Store):
    """Reads ranges of each file's content, by whichever way suits that file."""

    def __init__(self, locations: Sequence[Location], compressed: Sequence[bool] | None = None) -> None:
        paths = [location.path for location in locations]
        remote = next((location.remote for location in locations if location.remote), None)
        self._stores = (
            LocalStore(paths),
            RemoteStore(remote or Remote(), paths) if remote else None,
            UnpackedStore([_CompressedFile(location) for location in locations])
            if any(compressed or ())
            else None,
        )
        self._ways = np.array([location.remote is not None for location in locations], np.int64)
        if compressed is not None:
            self._ways[np.array(compressed, np.bool_)] = 2
        self.is_remote, self._is_plain = bool((self._ways == 1).any()), not self._ways.any()

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        if self._is_plain:
            self._stores[0].fill(files, starts, sizes, addresses)
            return
        ways = self._ways[files]
        for way, store in enumerate(self._stores):
            if store is not None and (rows := ways == way).any():
                store.fill(files[rows], starts[rows], sizes[rows], addresses[rows])

    def fill_summing(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints, sums: Ints) -> Ints:
        if not self._is_plain:
            return super().fill_summing(files, starts, sizes, addresses, sums)
        return self._stores[0].fill_summing(files, starts, sizes, addresses, sums)


class ContainerSource(Source):
    """Samples that lie in several files, one file after another."""

    def _arrange(self, locations: Sequence[Location], counts: Sequence[int]) -> None:
        self._paths = [location.path for location in locations]
        self._firsts = starts_of(np.array(counts, np.int64))

    def _scan(
        self,
        locations: Sequence[Location],
        kind: str | None,
        scan: Callable[[int, BinaryIO, int], Index],
    ) -> list[Index]:
        """Indexes each file with `scan(number, content, size)`, which gives "starts" with a row a sample."""

        def build(number: int) -> Index:
            location = locations[number]
            is_compressed = compression_of(location.head()) is not None
            content = UnpackedStore([_CompressedFile(location)]).open(0) if is_compressed else location.open()
            with content:
                size = content.seek(0, os.SEEK_END)
                content.seek(0)
                try:
                    return {**scan(number, content, size), "unpacked": np.array(size * is_compressed)}
                except OSError as error:
                    raise DatasetError(f"Cannot read {location.path}: {error.strerror}.") from None

        indexes = index_each(locations, kind, build)
        unpacked = np.array([index["unpacked"] for index in indexes], np.int64)
        self._store = Containers(locations, (unpacked > 0).tolist())
        self._arrange(locations, [len(index["starts"]) for index in indexes])
        if unpacked.any():
            self.blocks, self.unpacked_bytes = np.unique(self._firsts), int(unpacked.sum())
        return indexes

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def _files_of(self, indices: Ints) -> Ints:
        return self._firsts.searchsorted(indices, side="right") - 1

    def _place_of(self, index: int) -> tuple[str, int]:
        """The sample's file, and its number there."""
        file = self._firsts.searchsorted(index, side="right") - 1
        return self._paths[file], int(index - self._firsts[file])

    def describe(self, index: int) -> str:
        return "{}, record {}".format(*self._place_of(index))


def digest_of(numbers: HostArray) -> str:
    """The fingerprint of records that have no keys, from their sizes."""
    return hashlib.blake2b(numbers.astype("<i8").tobytes(), digest_size=16).hexdigest()


def read_at(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
