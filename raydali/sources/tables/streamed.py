"""Parquet and Arrow files that are opened by their counts, and looked at only when they are reached."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from raydali.batch import Ints
from raydali.order.digests import digest_of
from raydali.sources.files.whole import WholeFiles
from raydali.sources.storage.catalog import IndexFolder, entries_for
from raydali.sources.storage.containers import CountedSource
from raydali.sources.storage.counts import Count, completed, stated_counts, warn_of_counting
from raydali.sources.storage.indexes import cached
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ragged import starts_of
from raydali.sources.storage.remote import overlapped
from raydali.sources.storage.shards import Containers
from raydali.sources.storage.unpacked import UnpackedStore
from raydali.sources.tables.columns import Kind
from raydali.sources.tables.files import Rows, described, explaining, footer_of, index_arrow, schema_of
from raydali.sources.tables.parquet import blocks_of, pieces_of
from raydali.sources.tables.table import Form, TableSource, full_shape

_PIECE_BITS = 32
_KEPT_FILES, _THREADS = 1 << 13, 8


class Counted(NamedTuple):
    """Files, each one's count, and the rows of all their blocks."""

    form: Form
    locations: Sequence[Location]
    counts: Sequence[Count]
    block_rows: Ints


def block_rows(form: Form, location: Location) -> list[int]:
    """The rows of each block of a file. An Arrow file is one, and has to be read through."""
    if form == "Parquet":
        with explaining(location.path):
            return blocks_of(footer_of(location))
    return list(cached(f"Arrow:[]:{location.identity}", lambda: index_arrow(location, ()))["rows"].tolist())


def is_counted(form: Form, locations: Sequence[Location], index: IndexFolder) -> bool:
    """Whether the files' counts are known without opening them."""
    entries = entries_for(form, locations, index)
    return all(stated_counts(locations, entries) if form == "Arrow" else entries)


def counted(form: Form, locations: Sequence[Location], index: IndexFolder) -> Counted:
    """By an index, by what writers left, or else by the files themselves."""
    entries = entries_for(form, locations, index)
    if form == "Arrow":
        stated = stated_counts(locations, entries)
        warn_of_counting([it for it, count in zip(locations, stated, strict=True) if count is None])
        counts = completed(stated, lambda file: sum(block_rows(form, locations[file])))
        return Counted(form, locations, counts, np.array([count.samples for count in counts], np.int64))
    unknown = [location for location, entry in zip(locations, entries, strict=True) if entry is None]
    found = iter(overlapped(functools.partial(block_rows, form), unknown))
    blocks = [next(found) if entry is None else entry.blocks or () for entry in entries]
    counts = [
        Count(sum(own), None if entry is None else entry.folder)
        for own, entry in zip(blocks, entries, strict=True)
    ]
    return Counted(form, locations, counts, np.array([rows for own in blocks for rows in own], np.int64))


class _Pieces:
    """What is unpacked at once: a few row groups, or an Arrow file. Its number has the file and the place."""

    def __init__(
        self, files: Counted, columns: Sequence[str], kinds: Sequence[Kind], classes: Sequence[str]
    ) -> None:
        self._files, self._described = files, (tuple(columns), tuple(kinds), classes)

    def __getstate__(self) -> dict[str, Any]:
        return {"_files": self._files, "_described": self._described}

    def __getitem__(self, number: int) -> Rows:
        file, piece = divmod(number, 1 << _PIECE_BITS)
        location, count = self._files.locations[file], self._files.counts[file]
        if self._files.form == "Arrow":
            return Rows(location, None, count.samples, *self._described, count.origin)
        groups, firsts = self._bounds(file)
        rows = int(firsts[piece + 1] - firsts[piece])
        return Rows(location, range(groups[piece], groups[piece + 1]), rows, *self._described)

    def holding(self, files: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """The piece of each of these rows of these files, and its row there."""
        pieces = files << _PIECE_BITS
        if self._files.form == "Parquet":
            distinct = np.unique(files).tolist()
            for file, (_, firsts) in zip(distinct, self._all_bounds(distinct), strict=True):
                (own,) = (files == file).nonzero()
                places = firsts.searchsorted(rows[own], side="right") - 1
                pieces[own] += places
                rows[own] -= firsts[places]
        return pieces, rows

    def _all_bounds(self, files: list[int]) -> list[tuple[Ints, Ints]]:
        overlapped(self._bounds, [file for file in files if file not in self._known])
        return list(map(self._bounds, files))

    def _bounds(self, file: int) -> tuple[Ints, Ints]:
        if (bounds := self._known.get(file)) is None:
            location = self._files.locations[file]
            with location.unchanged(), explaining(location.path):
                bounds = pieces_of(footer_of(location))
            self._files.counts[file].require(location.path, int(bounds[1][-1]))
            if len(self._known) >= _KEPT_FILES:
                self._known.clear()
            self._known[file] = bounds
        return bounds

    @functools.cached_property
    def _known(self) -> dict[int, tuple[Ints, Ints]]:
        return {}


class StreamedTable(TableSource, CountedSource):
    """The first file settles the columns' types and the class names."""

    is_streamed = True

    def __init__(self, files: Counted, columns: Sequence[str]) -> None:
        locations = files.locations
        self._columns = columns = self._take_partitions(locations, columns)
        self._form, self._counts = files.form, files.counts
        self._arrange(locations, [count.samples for count in files.counts])
        self._store, self._linked = Containers(locations), WholeFiles("/")
        self.blocks, self._tables, self._unpacked = (
            np.unique(starts_of(files.block_rows)),
            {},
            list(range(len(columns))),
        )
        with explaining(locations[0].path):
            first = described(schema_of(locations[0], files.form == "Parquet"), columns)
        self._kinds = kinds = list(map(Kind, first["dtypes"].tolist(), first["ranks"].tolist()))
        self.class_names = first["class_names"].tolist() or None
        self._pieces = _Pieces(files, columns, kinds, self.class_names or ())
        self._cache = UnpackedStore(self._pieces, _THREADS)
        self._full_shapes = {
            number: self._first_full_shape(_Pieces(files, [name], [kind], ()))
            for number, (name, kind) in enumerate(zip(columns, kinds, strict=True))
            if kind.rank > 1
        }

    def contents(self) -> str:
        parts = [self._digest_of_sizes(), *(partition.digest for partition in self._partitions.values())]
        return digest_of(part.encode() for part in parts)

    def _count(self, file: int) -> int:
        return sum(block_rows(self._form, self._store.locations[file]))

    def _in_cache(self, indices: Ints) -> tuple[Ints, Ints]:
        files = self._files_of(indices)
        return self._pieces.holding(files, indices - self._firsts[files])

    def _first_full_shape(self, pieces: _Pieces) -> Ints | None:
        first = 0
        while first < len(self):
            files = self._files_of(np.array([first]))
            rows = pieces[int(pieces.holding(files, first - self._firsts[files])[0][0])]
            if (shape := full_shape([rows])) is not None:
                return shape
            first += rows.count
        return None
