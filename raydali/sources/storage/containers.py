"""Files that hold many records each, whether local, remote or compressed."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import BinaryIO

import numpy as np

from raydali.batch import Ints
from raydali.errors import DatasetError
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.sources.source import Source
from raydali.sources.storage.compression import CompressedFile, compression_of
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.indexes import Index, cached, index_each
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ragged import starts_of
from raydali.sources.storage.remote import RemoteStore
from raydali.sources.storage.store import LocalStore, Store
from raydali.sources.storage.unpacked import UnpackedStore

_LOCAL, _REMOTE, _UNPACKED = range(3)
_PROBED_RANGES = 1024
"""How many samples' bytes enter `contents`. Saved states depend on it."""


class Containers(Store):
    """Reads ranges of each file's content, by whichever way suits that file."""

    def __init__(self, locations: Sequence[Location], compressed: Sequence[bool] | None = None) -> None:
        paths = [location.path for location in locations]
        remote = next((location.remote for location in locations if location.remote), None)
        self._local = LocalStore(paths, [location.stamp for location in locations])
        self._stores = (
            self._local,
            RemoteStore(remote, paths, [location.version for location in locations]) if remote else None,
            UnpackedStore([CompressedFile(location) for location in locations])
            if any(compressed or ())
            else None,
        )
        self._ways = np.array([_REMOTE if location.remote else _LOCAL for location in locations], np.int64)
        if compressed is not None:
            self._ways[np.array(compressed, np.bool_)] = _UNPACKED
        self.is_remote = bool((self._ways == _REMOTE).any())
        self._identities = digest_of(os.fsencode(location.identity) for location in locations)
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

    def digest(self, files: Ints, starts: Ints, sizes: Ints, head: int, tail: int) -> str:
        """A digest of these ranges' first `head` and last `tail` bytes. It is cached where that is costly."""
        heads = sizes.clip(max=head)
        heads[sizes <= head + tail] = sizes[sizes <= head + tail]
        tails = (sizes - heads).clip(max=tail)
        ranges = np.tile(files, 2), np.append(starts, starts + sizes - tails), np.append(heads, tails)

        def build() -> Index:
            return {"digest": np.array(digest_of([self.read(*ranges).data.data]))}

        key = f"contents:{self._identities}:{digest_of_numbers(np.concatenate(ranges))}"
        return str((build() if self._is_plain else cached(key, build))["digest"])


class ContainerSource(Source):
    """Samples that lie in several files, one file after another."""

    _store: Containers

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
            if is_compressed:
                content, size = UnpackedStore([CompressedFile(location)]).open_verified(0)
            else:
                content, size = location.open(), location.size
            with content:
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

    def _require_some_bytes(self, locations: Sequence[Location]) -> None:
        """A shard to which no record fell is empty, but a dataset of only those is a failed download."""
        if not any(location.size for location in locations):
            raise FormatError("it is empty").naming(locations[0].path)

    def _keep(self, indices: Ints) -> None:
        """Renumbers the samples to these, which rise. The subclass does the same to its own arrays."""
        self._firsts = indices.searchsorted(self._firsts)
        if self.blocks is not None:
            self.blocks = np.unique(self._firsts)

    def _contents_of(self, starts: Ints, sizes: Ints, head: int, tail: int) -> str:
        """A digest of all sizes, and of the ends of samples spread evenly. A sample may have several ranges.

        Reading more would undo what index files and a store's ranged requests save.
        """
        probed = spread(len(self))
        files = self._files_of(probed).repeat(sizes[:1].size)
        ends = self._store.digest(files, starts[probed].ravel(), sizes[probed].ravel(), head, tail)
        return digest_of([ends.encode(), digest_of_numbers(sizes).encode()])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def file_starts(self) -> tuple[list[str], Ints]:
        """The files' paths, and each one's first sample followed by the length."""
        return self._paths, self._firsts

    def _files_of(self, indices: Ints) -> Ints:
        return self._firsts.searchsorted(indices, side="right") - 1

    def _place_of(self, index: int) -> tuple[str, int]:
        """The sample's file, and its number there."""
        (file,) = self._files_of(np.array([index]))
        return self._paths[file], int(index - self._firsts[file])

    def describe(self, index: int) -> str:
        return "{}, record {}".format(*self._place_of(index))


def spread(length: int, most: int = _PROBED_RANGES) -> Ints:
    """Up to `most` numbers below `length`, evenly apart, with the first and the last."""
    count = min(length, most)
    return np.arange(count) * (length - 1) // max(count - 1, 1)


def read_at(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
