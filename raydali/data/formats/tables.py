"""Parquet and Arrow files, with a field for each column."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raydali.batch import Batch, Ints
from raydali.data.dataset import Dataset, stored
from raydali.data.fields import BYTES, TEXT, Field, is_null, spread_over, to_arrow
from raydali.data.formats.outputs import Outputs, Path, Paths, index_folder, listed
from raydali.data.samples import Query, Samples
from raydali.sources.source import Unread
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.locations import Location
from raydali.sources.tables.columns import column_names, is_file, is_text, kind_of, plain_type, route_to
from raydali.sources.tables.files import class_names_in, schema_of, values_at
from raydali.sources.tables.partitions import PartitionColumn, partitions_of
from raydali.sources.tables.streamed import Counted, StreamedTable, counted, is_counted
from raydali.sources.tables.table import Form, TableSource, locate_tables

_THREADS = 4


def parquet(path: Paths, *, index: Path | None = None) -> Dataset:
    """A field for each column, each "outer.inner" of a struct, and each key of `key=value` folders."""
    return stored(
        _Table("Parquet", locate_tables("Parquet", listed("path", path)), index_folder(index)), path
    )


def arrow(path: Paths, *, index: Path | None = None) -> Dataset:
    """Arrow IPC files or streams, such as a Hugging Face dataset's, with fields as in `parquet`."""
    return stored(_Table("Arrow", locate_tables("Arrow", listed("path", path)), index_folder(index)), path)


def fields_in(schema: Any, path: str) -> dict[str, Field]:
    """The field of each column of an Arrow schema, which is that of the file at `path`."""
    fields = {}
    for name in column_names(schema):
        stored_type = plain_type(arrow_type := route_to(schema, name)[1])
        try:
            dtype, rank = kind_of(name, arrow_type)
            seen_as = None if is_file(stored_type) else stored_type
            fields[name] = Field(np.dtype(dtype), rank, is_text(stored_type), stored_type=seen_as)
        except FormatError as error:
            fields[name] = replace(BYTES, stored_type=stored_type, problem=str(error.naming(path)))
    return fields


class _Table(Outputs[TableSource]):
    """Opens a source for each set of columns that is read, so that no others are ever unpacked."""

    def __init__(self, form: Form, locations: Sequence[Location], index: Path | None) -> None:
        self._form, self._locations, self._index = form, locations, index
        self._sources: dict[tuple[bool, tuple[str, ...]], TableSource] = {}
        self._counted: Counted | None = None
        self._streaming = is_counted(form, locations, index)
        self._source = source = self._opened(())
        schema = schema_of(locations[0], form == "Parquet")
        fields, paths = fields_in(schema, locations[0].path), [location.path for location in locations]
        types = {name: plain_type(route_to(schema, name)[1]) for name in fields}
        self._file_types = {name: arrow_type for name, arrow_type in types.items() if is_file(arrow_type)}
        for name in fields:
            if class_names_in(schema, [name]):
                fields[name] = replace(fields[name], class_names=self._opened((name,)).class_names)
        self._partitions = {
            key: PartitionColumn(key, paths)
            for key in partitions_of(paths[0])
            if key not in fields and all(key in partitions_of(path) for path in paths)
        }
        for key, partition in self._partitions.items():
            first = partition.take(np.zeros(1, np.int64))
            fields[key] = TEXT if first.ndim else Field(first.dtype, 0)
        super().__init__(source, fields)

    def _source_of(self, names: Sequence[str]) -> TableSource:
        if (key := (self._streaming, tuple(names))) not in self._sources:
            (source := self._opened(tuple(names))).require_counts_of(self._source)
            self._sources[key] = source
        return self._sources[key]

    def _opened(self, columns: tuple[str, ...]) -> TableSource:
        if not self._streaming:
            return TableSource(self._form, self._locations, columns)
        self._counted = self._counted or counted(self._form, self._locations, self._index)
        return StreamedTable(self._counted, columns)

    def for_reader(self, streaming: bool) -> Samples:
        return self._with(_streaming=streaming)

    def _outputs(self, query: Query) -> Mapping[str, Batch | Unread]:
        found = self._source_of(query.names).locate(query.indices, query.allocate)
        return dict(zip(query.names, found, strict=True))

    def column(self, name: str, indices: Ints) -> Any:
        import pyarrow.compute as pc

        if (partition := self._partitions.get(name)) is not None:
            files = self._source.file_starts[1].searchsorted(indices, side="right") - 1
            is_present = ~partition.is_null[files]
            return spread_over(to_arrow(partition.take(files[is_present]), self.fields[name]), is_present)
        if name not in self._file_types:
            return self._stored_column(name, indices, self.fields[name].arrow_type)
        structs = self._stored_column(name, indices, self._file_types[name])
        contents, paths = (pc.struct_field(structs, key) for key in ("bytes", "path"))
        if (is_linked := is_null(contents) & ~is_null(paths)).any():
            is_present = is_linked | ~is_null(contents)
            return spread_over(super().column(name, indices[is_present]), is_present)
        return contents.cast(BYTES.arrow_type)

    def _stored_column(self, name: str, indices: Ints, arrow_type: Any) -> Any:
        import pyarrow as pa

        is_parquet = self._form == "Parquet"

        def values_in(file: int, rows: Ints) -> list[Any]:
            stated = None if is_parquet or self._counted is None else self._counted.counts[file]
            return values_at(self._locations[file], is_parquet, name, arrow_type, rows, stated)

        found, places = self._source.by_file(indices, values_in, _THREADS)
        values = pa.chunked_array([chunk for chunks in found for chunk in chunks], arrow_type)
        return values if places is None else values.take(places)
