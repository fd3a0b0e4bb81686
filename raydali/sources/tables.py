"""Parquet and Arrow files, with one output a column."""

import os
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import DatasetError
from raydali.order.digests import digest_of
from raydali.sources.columns import FAULTS, Kind
from raydali.sources.containers import ContainerSource
from raydali.sources.indexes import Index, column, index_each
from raydali.sources.locations import Location, locate
from raydali.sources.ragged import starts_of
from raydali.sources.row_faults import Faults
from raydali.sources.source import Allocate
from raydali.sources.store import LocalStore, Store
from raydali.sources.table_files import Rows, index_arrow, index_parquet
from raydali.sources.transfers import MAX_RECORD_BYTES
from raydali.sources.unpacked import UnpackedStore

_FILE_NAMES = {
    "Parquet": re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE),
    # Hugging Face keeps the results of `map` beside the data, as cache-*.arrow.
    "Arrow": re.compile(r"^(?!cache-).*\.(arrows?|feather|ipc)$", re.IGNORECASE),
}


class TableSource(ContainerSource):
    """Plain columns of local Arrow files are read where they lie, and all others through the disk cache."""

    def __init__(
        self, form: Literal["Parquet", "Arrow"], paths: Sequence[str], columns: Sequence[str]
    ) -> None:
        locations = locate(paths, _FILE_NAMES[form].search, f"{form} files")
        build = index_parquet if form == "Parquet" else index_arrow
        indexes = index_each(locations, f"{form}:{columns!r}", lambda file: build(locations[file], columns))
        self._arrange(locations, [index["rows"].sum() for index in indexes])
        self._columns, self._kinds = columns, _common_kinds(locations, indexes, columns)
        self.class_names = indexes[0]["class_names"].tolist() or None

        numbers = range(len(columns))
        in_place = [n for n in numbers if all(f"table{n}" in index for index in indexes)]
        self._tables = {n: column(indexes, f"table{n}") for n in in_place}
        self._files = LocalStore(self._paths)
        self._unpacked = [n for n in numbers if n not in in_place]
        if self._unpacked:
            names, kinds = zip(*((columns[n], self._kinds[n]) for n in self._unpacked), strict=True)
            blocks = [
                Rows(location, group if form == "Parquet" else None, count, names, kinds)
                for location, index in zip(locations, indexes, strict=True)
                for group, count in enumerate(index["rows"].tolist())
                if count
            ]
            self._cache = UnpackedStore(blocks)
            self.blocks = starts_of(np.array([block.count for block in blocks], np.int64))
            sizes = [
                index["bytes"][slice(None) if form == "Parquet" else self._unpacked] for index in indexes
            ]
            self.unpacked_bytes = int(np.concatenate(sizes).sum()) + 8 * self._row_width() * len(self)

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        files = self._files_of(indices)
        places: dict[int, tuple[Store, Ints, Ints]] = {
            number: (self._files, files, table[indices]) for number, table in self._tables.items()
        }
        if self.blocks is not None:
            blocks = self.blocks.searchsorted(indices, side="right") - 1
            row_bytes = np.full_like(blocks, 8 * self._row_width())
            rows = self._cache.read(blocks, (indices - self.blocks[blocks]) * row_bytes, row_bytes).data
            rest = rows.view(np.int64).reshape(len(indices), -1)
            for number in self._unpacked:
                table, rest = np.hsplit(rest, [1 + self._kinds[number].rank])
                places[number] = self._cache, blocks, table
        outputs, faults = [], Faults()
        for number, (name, kind) in enumerate(zip(self._columns, self._kinds, strict=True)):
            store, numbers, table = places[number]
            starts, shapes = table[:, 0].copy(), table[:, 1:].copy()
            sizes = shapes.prod(axis=1) * np.dtype(kind.dtype).itemsize
            for code, fault in FAULTS.items():
                faults.add(starts == code, f"its column {name!r} {fault}")
            faults.add(sizes > MAX_RECORD_BYTES, f"its column {name!r} passes {MAX_RECORD_BYTES:,} bytes")
            sizes[(starts < 0) | (sizes > MAX_RECORD_BYTES)] = 0
            data = store.read(numbers, starts, sizes, allocate).data
            outputs.append(Batch(data.view(kind.dtype), shapes))
        faults.raise_any()
        return tuple(outputs)

    def describe(self, index: int) -> str:
        return "{}, row {}".format(*self._place_of(index))

    def fingerprint(self) -> str:
        files = zip(map(os.path.basename, self._paths), np.diff(self._firsts).tolist(), strict=True)
        text = "".join(f"{name}\0{rows}\0" for name, rows in files)
        return digest_of([os.fsencode(text)])

    def _row_width(self) -> int:
        return sum(1 + self._kinds[number].rank for number in self._unpacked)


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
