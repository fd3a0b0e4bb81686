"""Parquet and Arrow files, with one output a column."""

import os
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.sources.files.whole import WholeFiles
from raydali.sources.source import Allocate, Unread, filled
from raydali.sources.storage.containers import ContainerSource, spread
from raydali.sources.storage.indexes import Index, cached, column, index_each
from raydali.sources.storage.locations import Location, locate
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import gather, host_bytes, starts_of
from raydali.sources.storage.row_faults import Faults
from raydali.sources.storage.shards import Containers
from raydali.sources.storage.store import Store
from raydali.sources.storage.transfers import MAX_RECORD_BYTES
from raydali.sources.storage.unpacked import UnpackedStore
from raydali.sources.tables.columns import FAULTS, MISSING, Kind
from raydali.sources.tables.files import PROBED_BYTES, Rows, index_arrow, index_parquet, schema_of
from raydali.sources.tables.partitions import PartitionColumn, partitions_of

Form = Literal["Parquet", "Arrow"]
_FILE_NAMES = {
    "Parquet": re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE),
    # Hugging Face keeps the results of `map` beside the data, as cache-*.arrow.
    "Arrow": re.compile(r"^(?!cache-).*\.(arrows?|feather|ipc)$", re.IGNORECASE),
}


def locate_tables(form: Form, paths: Sequence[str]) -> list[Location]:
    return locate(paths, _FILE_NAMES[form].search, f"{form} files")


class TableSource(ContainerSource):
    """Plain columns of local Arrow files are read where they lie, and all others through the disk cache."""

    def __init__(self, form: Form, locations: Sequence[Location], columns: Sequence[str]) -> None:
        columns = self._take_partitions(locations, columns)
        build = index_parquet if form == "Parquet" else index_arrow
        indexes = index_each(locations, f"{form}:{columns!r}", lambda file: build(locations[file], columns))
        self._arrange(locations, [index["rows"].sum() for index in indexes])
        self._columns, self._kinds = columns, _common_kinds(locations, indexes, columns)
        self.class_names = _common_class_names(locations, indexes)
        self._store, self._linked = Containers(locations), WholeFiles("/")
        if form == "Parquet":
            files = np.arange(len(indexes)).repeat([len(index["chunks"]) for index in indexes])
            self._chunks, self._digests = np.column_stack([files, column(indexes, "chunks")]), ""
        else:
            self._chunks = np.zeros((0, 3), np.int64)
            self._digests = digest_of(str(index["digest"]).encode() for index in indexes)

        def blocks_of(numbers: Sequence[int]) -> list[Rows]:
            names, kinds = zip(*((columns[n], self._kinds[n]) for n in numbers), strict=True)
            return [
                Rows(location, range(group, group + 1) if form == "Parquet" else None, count, names, kinds)
                for location, index in zip(locations, indexes, strict=True)
                for group, count in enumerate(index["rows"].tolist())
                if count
            ]

        numbers = range(len(columns))
        in_place = [n for n in numbers if all(f"table{n}" in index for index in indexes)]
        self._tables = {n: column(indexes, f"table{n}") for n in in_place}
        self._full_shapes = {n: full_shape(blocks_of([n])) for n in numbers if self._kinds[n].rank > 1}
        self._unpacked = [n for n in numbers if n not in in_place]
        if self._unpacked:
            blocks = blocks_of(self._unpacked)
            self._cache = UnpackedStore(blocks)
            self.blocks = starts_of(np.array([block.count for block in blocks], np.int64))
            sizes = [
                index["bytes"][slice(None) if form == "Parquet" else self._unpacked] for index in indexes
            ]
            self.unpacked_bytes = int(np.concatenate(sizes).sum()) + 8 * self._row_width() * len(self)

    def _take_partitions(self, locations: Sequence[Location], columns: Sequence[str]) -> list[str]:
        """Returns the other columns, which are stored in the files."""
        paths, self._outputs = [location.path for location in locations], columns
        self._partitions = {
            name: PartitionColumn(name, paths)
            for name in columns
            if name in partitions_of(paths[0]) and name not in schema_of(locations[0]).names
        }
        return [name for name in columns if name not in self._partitions]

    def _in_cache(self, indices: Ints) -> tuple[Ints, Ints]:
        """The block of the disk cache that holds each sample, and its row there."""
        assert self.blocks is not None
        blocks = self.blocks.searchsorted(indices, side="right") - 1
        return blocks, indices - self.blocks[blocks]

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        return tuple(filled(found, allocate) for found in self.locate(indices, allocate))

    def locate(self, indices: Ints, allocate: Allocate) -> list[Batch | Unread]:
        files = self._files_of(indices)
        places: dict[int, tuple[Store, Ints, Ints]] = {
            number: (self._store, files, table[indices]) for number, table in self._tables.items()
        }
        if self._unpacked:
            blocks, rows = self._in_cache(indices)
            row_bytes = np.full_like(blocks, 8 * self._row_width())
            rows = self._cache.read(blocks, rows * row_bytes, row_bytes).data
            rest = rows.view(np.int64).reshape(len(indices), -1)
            for number in self._unpacked:
                table, rest = np.hsplit(rest, [1 + self._kinds[number].rank])
                places[number] = self._cache, blocks, table
        outputs: dict[str, Batch | Unread] = {}
        faults = Faults()
        for name, partition in self._partitions.items():
            faults.add(partition.is_null[files], f"its column {name!r} {FAULTS[MISSING]}")
            outputs[name] = partition.take(files)
        for number, (name, kind) in enumerate(zip(self._columns, self._kinds, strict=True)):
            store, numbers, table = places[number]
            starts, shapes = table[:, 0].copy(), table[:, 1:].copy()
            sizes = np.abs(shapes).prod(axis=1) * np.dtype(kind.dtype).itemsize
            for code, fault in FAULTS.items():
                faults.add(starts == code, f"its column {name!r} {fault}")
            faults.add(sizes > MAX_RECORD_BYTES, f"its column {name!r} passes {MAX_RECORD_BYTES:,} bytes")
            sizes[(starts < 0) | (sizes > MAX_RECORD_BYTES)] = 0
            if (is_path := (shapes < 0).any(axis=1)).any():
                cells = store.read(numbers, starts, sizes)
                outputs[name] = self._with_files(
                    name, cells, np.flatnonzero(is_path), files, faults, allocate
                )
                continue
            if (full := self._full_shapes.get(number)) is not None:  # No boxes have the shape (0, 4).
                is_unknown = (shapes[:, 1:] == 0) & (shapes[:, :-1] == 0)
                shapes[:, 1:] += is_unknown * full[1:]
            outputs[name] = Unread(shapes, np.dtype(kind.dtype), store.unread(numbers, starts, sizes).fill)
        faults.raise_any()
        return [outputs[name] for name in self._outputs]

    def _with_files(
        self, name: str, cells: Batch, rows: Ints, files: Ints, faults: Faults, allocate: Allocate
    ) -> Batch:
        """Puts the files that these rows name in place of their paths, counted from the table's folder."""
        paths = [
            WholeFiles(os.path.dirname(self._paths[files[row]])).path(
                os.fsdecode(cells.sample(row).tobytes()).replace("\0", "\\0")
            )
            for row in rows.tolist()
        ]
        names = Names.of(map(os.fsencode, paths))
        try:
            linked = self._linked.read(
                names, np.arange(len(rows)), host_bytes, self._linked.any_remote(names)
            )
        except BadRowsError as error:
            for at, reason in error.reasons.items():
                fault = f"its column {name!r} holds no bytes, but the path {paths[at]}: {reason}"
                faults.add(np.arange(len(cells)) == rows[at], fault)
            return cells
        addresses, sizes = cells.data.ctypes.data + cells.offsets[:-1], cells.shapes[:, 0].copy()
        addresses[rows], sizes[rows] = linked.data.ctypes.data + linked.offsets[:-1], linked.shapes[:, 0]
        return gather(addresses, sizes, allocate)

    def describe(self, index: int) -> str:
        return "{}, row {}".format(*self._place_of(index))

    def fingerprint(self) -> str:
        return self._digest_of_counts()

    def contents(self) -> str:
        probed = np.ascontiguousarray(self._chunks[spread(len(self._chunks))].T)
        parts = [self._digests, digest_of_numbers(self._chunks[:, 2])]
        parts.append(self._store.digest(probed[0], probed[1], probed[2], PROBED_BYTES, PROBED_BYTES))
        parts += [partition.digest for partition in self._partitions.values()]
        return digest_of(part.encode() for part in parts)

    def _row_width(self) -> int:
        return sum(1 + self._kinds[number].rank for number in self._unpacked)


def full_shape(blocks: Sequence[Rows]) -> Ints | None:
    """The shape of the column's first row that has any values, since an empty list shows no inner extents."""

    def build() -> Index:
        shapes = (shape for block in blocks if (shape := block.first_full_shape()) is not None)
        return {"shape": next(shapes, np.zeros(0, np.int64))}

    shape = cached(f"shape:{digest_of(os.fsencode(block.key) for block in blocks)}", build)["shape"]
    return shape if len(shape) else None


def _common_class_names(locations: Sequence[Location], indexes: Sequence[Index]) -> list[str] | None:
    named = [
        (location.path, index["class_names"].tolist())
        for location, index in zip(locations, indexes, strict=True)
        if len(index["class_names"])
    ]
    for path, names in named[1:]:
        for label, (name, expected) in enumerate(zip(names, named[0][1], strict=False)):
            if name != expected:
                raise DatasetError(
                    f"The label {label} is {name!r} in {path}, but {expected!r} in {named[0][0]}. Give the "
                    "files one list of classes."
                )
    return max((names for _, names in named), key=len, default=None)


def _common_kinds(
    locations: Sequence[Location], indexes: Sequence[Index], columns: Sequence[str]
) -> list[Kind]:
    first, *others = (list(map(Kind, index["dtypes"].tolist(), index["ranks"].tolist())) for index in indexes)
    for location, kinds in zip(locations[1:], others, strict=True):
        for name, kind, expected in zip(columns, kinds, first, strict=True):
            if kind != expected:
                raise DatasetError(
                    f"The column {name!r} is {kind.rank}-D {kind.dtype} in {location.path}, but "
                    f"{expected.rank}-D {expected.dtype} in {locations[0].path}. Give the files one schema."
                )
    return first
