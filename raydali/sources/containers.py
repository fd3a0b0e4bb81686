"""Files that hold many records each, whether local, remote or compressed."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import BinaryIO

import numpy as np

from raydali.batch import Ints
from raydali.errors import DatasetError
from raydali.sources.compression import CompressedFile, compression_of
from raydali.sources.indexes import Index, index_each
from raydali.sources.locations import Location
from raydali.sources.ragged import starts_of
from raydali.sources.remote import RemoteStore
from raydali.sources.source import Source
from raydali.sources.store import LocalStore, Store
from raydali.sources.unpacked import UnpackedStore

_LOCAL, _REMOTE, _UNPACKED = range(3)


class Containers(Store):
    """Reads ranges of each file's content, by whichever way suits that file."""

    def __init__(self, locations: Sequence[Location], compressed: Sequence[bool] | None = None) -> None:
        paths = [location.path for location in locations]
        remote = next((location.remote for location in locations if location.remote), None)
        self._local = LocalStore(paths)
        self._stores = (
            self._local,
            RemoteStore(remote, paths) if remote else None,
            UnpackedStore([CompressedFile(location) for location in locations])
            if any(compressed or ())
            else None,
        )
        self._ways = np.array([_REMOTE if location.remote else _LOCAL for location in locations], np.int64)
        if compressed is not None:
            self._ways[np.array(compressed, np.bool_)] = _UNPACKED
        self.is_remote = bool((self._ways == _REMOTE).any())
        self._is_plain = bool((self._ways == _LOCAL).all())

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        if self._is_plain:
            self._local.fill(files, starts, sizes, addresses)
            return
        ways = self._ways[files]
        for way, store in enumerate(self._stores):
            if store is not None and (rows := ways == way).any():
                store.fill(files[rows], starts[rows], sizes[rows], addresses[rows])

    def fill_summing(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints, sums: Ints) -> Ints:
        if not self._is_plain:
            return super().fill_summing(files, starts, sizes, addresses, sums)
        return self._local.fill_summing(files, starts, sizes, addresses, sums)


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
            content = UnpackedStore([CompressedFile(location)]).open(0) if is_compressed else location.open()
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
        (file,) = self._files_of(np.array([index]))
        return self._paths[file], int(index - self._firsts[file])

    def describe(self, index: int) -> str:
        return "{}, record {}".format(*self._place_of(index))


def read_at(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
