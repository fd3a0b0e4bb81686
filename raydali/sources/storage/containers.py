"""Samples that lie in several files, one file after another."""

from __future__ import annotations

import copy
import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import BinaryIO, TypeVar

import numpy as np

from raydali.batch import Ints
from raydali.errors import ArgumentError
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.sources.source import Source
from raydali.sources.storage.catalog import IndexFolder, entries_for
from raydali.sources.storage.counts import Count, check_claims, completed, stated_counts, warn_of_counting
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.indexes import Index, column, index_each
from raydali.sources.storage.layouts import Layout, Places
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ragged import starts_of
from raydali.sources.storage.remote import overlapped
from raydali.sources.storage.segments import Segments
from raydali.sources.storage.shards import Containers, build_index, index_of

T = TypeVar("T")
R = TypeVar("R", bound="RecordSource")
_PROBED_WHEN_STREAMED = 64
_PROBED_RANGES = 1024
"""How many samples' bytes enter `contents`. Saved states depend on it."""


class ContainerSource(Source):
    """What all such sources share."""

    _store: Containers

    def _arrange(self, locations: Sequence[Location], counts: Sequence[int]) -> None:
        self._paths = [location.path for location in locations]
        self._firsts = starts_of(np.array(counts, np.int64))

    def is_numbered_like(self, other: Source) -> bool:
        """Whether each number means the same place in the same file, even if the counts are wrong."""
        if not isinstance(other, ContainerSource):
            return False
        return self._paths == other._paths and np.array_equal(self._firsts, other._firsts)

    def require_counts_of(self, other: ContainerSource) -> None:
        """Of two openings of the same files, one may have taken their counts on trust."""
        counts = np.diff([self._firsts, other._firsts])
        for file in np.flatnonzero(counts[0] != counts[1])[:1]:
            found, stated = counts[:, file][:: -1 if self.is_streamed else 1].tolist()
            Count(stated, "a file beside it").require(self._paths[file], found)

    def _digest_of_counts(self) -> str:
        """A fingerprint that needs only the files' names and counts."""
        files = zip(map(os.path.basename, self._paths), np.diff(self._firsts).tolist(), strict=True)
        return digest_of([os.fsencode("".join(f"{name}\0{count}\0" for name, count in files))])

    def _digest_of_sizes(self) -> str:
        """The `contents` of data that is streamed, for which nothing is fetched."""
        return digest_of_numbers(np.array([location.size for location in self._store.locations]))

    def _require_some_bytes(self, locations: Sequence[Location]) -> None:
        """A shard to which no record fell is empty, but a dataset of only those is a failed download."""
        if not any(location.size for location in locations):
            raise FormatError("it is empty").naming(locations[0].path)

    def _contents_of(self, starts: Ints, sizes: Ints, head: int, tail: int) -> str:
        """A digest of all sizes, and of the ends of samples spread evenly. A sample may have several ranges.

        Reading more would undo what index files and a store's ranged requests save.
        """
        some = spread(len(self))
        files = self._files_of(some).repeat(sizes[:1].size)
        ends = self._store.digest(files, starts[some].ravel(), sizes[some].ravel(), head, tail)
        return digest_of([ends.encode(), digest_of_numbers(sizes).encode()])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def file_starts(self) -> tuple[list[str], Ints]:
        """The files' paths, and each one's first sample followed by the length."""
        return self._paths, self._firsts

    def _files_of(self, indices: Ints) -> Ints:
        return self._firsts.searchsorted(indices, side="right") - 1

    def by_file(
        self, indices: Ints, work: Callable[[int, Ints], T], threads: int
    ) -> tuple[list[T], Ints | None]:
        """`work(file, its rows)` of each file that holds any of these samples, with the rows rising.

        Unless the samples rise too, it also returns where each lies among the results laid end to end.
        """
        order = None if (indices[1:] >= indices[:-1]).all() else indices.argsort()
        cuts = (rising := indices if order is None else indices[order]).searchsorted(self._firsts)

        def work_on(file: int) -> T:
            return work(file, rising[cuts[file] : cuts[file + 1]] - self._firsts[file])

        found = overlapped(work_on, np.flatnonzero(np.diff(cuts)).tolist(), threads)
        return found, None if order is None else order.argsort()

    def _place_of(self, index: int) -> tuple[str, int]:
        """The sample's file, and its number there."""
        (file,) = self._files_of(np.array([index]))
        return self._paths[file], int(index - self._firsts[file])

    def describe(self, index: int) -> str:
        return "{}, record {}".format(*self._place_of(index))


class CountedSource(ContainerSource):
    """One that can open on the counts that are stated for its files, and checks them when they matter."""

    _counts: Sequence[Count] = ()
    """Each file's, where the files were not all read to open them."""
    _checked_files = 0

    @abstractmethod
    def _count(self, file: int) -> int:
        """The samples that a file does hold."""

    def require_true_numbers(self, stop: int) -> None:
        files = int(self._firsts.searchsorted(stop, side="right")) - 1
        counts = enumerate(self._counts[self._checked_files : files], self._checked_files)
        check_claims(self._store.locations, {file: it for file, it in counts if it.is_claim}, self._count)
        self._checked_files = max(self._checked_files, files)


class RecordSource(CountedSource):
    """Records that follow one another. All are indexed at the start, or if streamed, as they are reached."""

    _side_indexes: Sequence[Location] | None = None
    _counts_by_file = True
    """Whether a file alone tells which of its records are samples."""

    def _open(
        self, locations: Sequence[Location], layout: Layout, index: IndexFolder, streaming: bool | None
    ) -> None:
        """With `streaming` None, as a dataset has no reader yet, it goes by the counts if all are stated."""
        if index is not None and self._side_indexes is not None:
            raise ArgumentError(
                "`index` and the index files of DALI or MXNet exclude each other. Pass only one."
            )
        self._layout, self._index = layout, index
        self._segments: Segments | None = None
        self._twin: RecordSource | None = None
        self.blocks, self.unpacked_bytes, self.version_1_listing, self._counts = None, 0, None, ()
        self._entries = entries = layout.as_read(entries_for(layout.name, locations, index))
        counts = None
        if streaming is not False and self._side_indexes is None:
            counts = stated_counts(locations, entries) if layout.takes_counts else [None] * len(locations)
        self.is_streamed = counts is not None and all(counts) if streaming is None else streaming
        self._store = store = Containers(locations)
        if self.is_streamed and counts is not None:
            warn_of_counting(
                [it for it, *known in zip(locations, counts, entries, strict=True) if not any(known)]
            )
        if counts is None or not self.is_streamed or not (all(counts) or self._counts_by_file):
            self._index_all()
            if self.is_streamed:
                store.use_pages()
        else:
            store.use_pages()
            self._counts = completed(counts, self._count)
            self._arrange(locations, [found.samples for found in self._counts])
            self._segments = Segments(layout, store, locations, entries, self._counts)
        if self.is_streamed and len(self):
            self.blocks = np.unique(self._firsts)

    def _count(self, file: int) -> int:
        return len(self._layout.places(index_of(self._layout, self._store, file, self._entries[file])).starts)

    def for_reader(self: R, streaming: bool) -> R:
        if streaming == self.is_streamed:
            return self
        if self._twin is None:
            twin = copy.copy(self)
            for name in ("_starts", "_sizes", "_keys"):
                vars(twin).pop(name, None)
            twin._open(self._store.locations, self._layout, self._index, streaming)
            twin.require_counts_of(self)
            self._twin = twin
        assert isinstance(self._twin, type(self))
        return self._twin

    def _index_all(self) -> None:
        """Sets `_starts` and `_sizes`, by `_walk_all` or `_scan`."""
        self._walk_all()

    def _walk_all(self) -> list[Index]:
        return self._take(
            self._layout.key, lambda n: build_index(self._layout, self._store, n, self._entries[n])
        )

    def _scan(self, scan: Callable[[int, BinaryIO, int], Index]) -> list[Index]:
        """Indexes each file with `scan(number, content, size)`, which gives "starts" and "sizes"."""
        return self._take(None, lambda n: self._store.walked(n, lambda file, size: scan(n, file, size)))

    def _take(self, kind: str | None, build: Callable[[int], Index]) -> list[Index]:
        indexes = index_each(self._store.locations, kind, build)
        self._arrange(self._store.locations, [len(index["starts"]) for index in indexes])
        self._starts, self._sizes = column(indexes, "starts"), column(indexes, "sizes")
        if (unpacked := np.array([index["unpacked"] for index in indexes], np.int64)).any():
            self._store.note_compressed(np.flatnonzero(unpacked))
            self.blocks, self.unpacked_bytes = np.unique(self._firsts), int(unpacked.sum())
        return indexes

    def _keep(self, indices: Ints) -> None:
        """Renumbers the samples to these, which rise."""
        self._firsts = indices.searchsorted(self._firsts)
        self._starts, self._sizes = self._starts[indices], self._sizes[indices]
        if self.blocks is not None:
            self.blocks = np.unique(self._firsts)

    def _places(self, indices: Ints) -> tuple[Ints, Places]:
        """The samples' files, and where they lie in those."""
        files = self._files_of(indices)
        if self._segments is None:
            return files, Places(self._starts[indices], self._sizes[indices])
        return files, self._segments.places(files, indices - self._firsts[files])

    def fingerprint(self) -> str:
        return self._digest_of_counts() if self.is_streamed else digest_of_numbers(self._sizes)

    def _contents_by_ends(self, head: int, tail: int) -> str:
        if self.is_streamed:
            return self._digest_of_sizes()
        return self._contents_of(self._starts, self._sizes, head, tail)


def probed(source: Source, most: int) -> Ints:
    """Samples from all over a source, or over as much of it as is cheap to reach."""
    span = len(source) if source.blocks is None else int(source.blocks[1])
    return spread(min(span, _PROBED_WHEN_STREAMED) if source.is_streamed else span, most)


def spread(length: int, most: int = _PROBED_RANGES) -> Ints:
    """Up to `most` numbers below `length`, evenly apart, with the first and the last."""
    count = min(length, most)
    return np.arange(count) * (length - 1) // max(count - 1, 1)


def read_at(file: BinaryIO, start: int, size: int) -> bytes:
    file.seek(start)
    return file.read(size)
