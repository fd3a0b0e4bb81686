"""Opens Parquet and Arrow files with pyarrow, and unpacks their rows for reading by number."""

from __future__ import annotations

import contextlib
import hashlib
import json
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from raydali.batch import Ints
from raydali.errors import DatasetError, RaydaliError
from raydali.sources.storage.cache import require_room
from raydali.sources.storage.counts import Count
from raydali.sources.storage.faults import FormatError, wrong_format
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ranges import open_through
from raydali.sources.tables.columns import Kind, cells_of, kind_of, route_to, values_of
from raydali.sources.tables.parquet import MAGIC, chunks_of, group_rows, leaves_of, parquet_file

_BATCH_BYTES = 16 << 20
PROBED_BYTES = 16 << 10
"""How much of either end of a column's chunk enters `contents`. Saved states depend on it."""


@contextlib.contextmanager
def explaining(where: str) -> Iterator[None]:
    """pyarrow reports a damaged file as any of several errors, OSError among them."""
    import pyarrow as pa

    try:
        yield
    except FormatError as error:
        raise error.naming(where) from None
    except RaydaliError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise FormatError(f"it is truncated or damaged ({str(error).strip():.200})").naming(where) from None


def footer_of(location: Location) -> Any:
    """A Parquet file's `FileMetaData`."""
    with explaining(location.path), parquet_file(location) as parquet:
        return parquet.metadata


@contextlib.contextmanager
def _arrow_file(
    location: Location, only: int | None = None, reads_all: bool = False
) -> Iterator[tuple[Any, Iterator[Any], int]]:
    """The schema, the record batches, and the address at which a local file is mapped.

    With `only`, the batches hold just the column of that number.
    """
    import pyarrow as pa

    head = location.head()
    if not head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        raise wrong_format(head, "an Arrow file")
    with location.open() as file:
        file.seek(max(location.size - 8, 0))
        if not file.read().endswith((b"ARROW1", b"\xff\xff\xff\xff\0\0\0\0")):
            raise FormatError("it is truncated: its end marker is missing")
    with open_through(location) if reads_all else location.open() as file:
        # The map lives as long as any array that points into it.
        source = file if location.remote else pa.py_buffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        options = pa.ipc.IpcReadOptions(included_fields=None if only is None else [only])
        if head.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(source, options=options)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = batches = pa.ipc.open_stream(source, options=options)
        yield reader.schema, iter(batches), getattr(source, "address", 0)


def _checked(batch: Any, columns: Sequence[str]) -> Any:
    """Offsets that point outside their buffers are refused before anything follows them."""
    for top in {route_to(batch.schema, name)[0][0] for name in columns}:
        batch.column(top).validate(full=True)
    batch.validate()
    return batch


def schema_of(location: Location, is_parquet: bool | None = None) -> Any:
    with explaining(location.path):
        if location.head().startswith(MAGIC) if is_parquet is None else is_parquet:
            with parquet_file(location) as parquet:
                return parquet.schema_arrow
        with _arrow_file(location) as (schema, _, _):
            return schema


def values_at(
    location: Location, is_parquet: bool, name: str, arrow_type: Any, rows: Ints, stated: Count | None = None
) -> list[Any]:
    """One column at these rows, which rise, as Arrow arrays of this type. No other column is read.

    `stated` is an Arrow file's count that was taken on trust. It is checked if the rows reach either's end.
    """
    chunks, end = [], 0
    with location.unchanged(), explaining(location.path):
        for first, batch in (_parquet_column if is_parquet else _arrow_column)(location, name, rows):
            start, stop = rows.searchsorted([first, end := first + batch.num_rows])
            if start < stop:
                values = values_of(_checked(batch, [name]), name).take(rows[start:stop] - first)
                chunks.append(_as_type(values, name, arrow_type))
            if stop == len(rows) and (stated is None or end < stated.samples):
                return chunks
    if stated is not None:
        stated.require(location.path, end)
    return chunks


def _as_type(values: Any, name: str, arrow_type: Any) -> Any:
    import pyarrow as pa

    try:
        return values.cast(arrow_type)
    except pa.ArrowException:
        reason = f"its column {name!r} is {values.type}, and the first file's is {arrow_type}"
        raise FormatError(reason, "Give the files one schema.") from None


def _parquet_column(location: Location, name: str, rows: Ints) -> Iterator[tuple[int, Any]]:
    """The record batches of the row groups that hold any of `rows`, each after its first row's number."""
    with parquet_file(location) as parquet:
        footer, top = parquet.metadata, route_to(parquet.schema_arrow, name)[0][0]
    read = name if name in {footer.schema.column(leaf).path for leaf in range(footer.num_columns)} else top
    firsts = np.append(0, group_rows(footer).cumsum())
    groups = np.flatnonzero(np.diff(rows.searchsorted(firsts))).tolist()
    with parquet_file(location, groups, leaves_of(footer, [read])) as parquet:
        for group in groups:
            first = int(firsts[group])
            for batch in parquet.iter_batches(row_groups=[group], columns=[read], use_threads=False):
                yield first, batch
                first += batch.num_rows


def _arrow_column(location: Location, name: str, rows: Ints) -> Iterator[tuple[int, Any]]:
    schema, first = schema_of(location, False), 0
    with _arrow_file(location, schema.get_field_index(route_to(schema, name)[0][0])) as (_, batches, _):
        for batch in batches:
            yield first, batch
            first += batch.num_rows


def index_parquet(location: Location, columns: Sequence[str]) -> Index:
    """The columns' kinds, the rows and unpacked bytes of each row group, and where its chunks lie."""
    with explaining(location.path), parquet_file(location) as parquet:
        footer, schema = parquet.metadata, parquet.schema_arrow
        index, rows = described(schema, columns), group_rows(footer)
        leaves = leaves_of(footer, (route_to(schema, name)[0][0] for name in columns))
        index["chunks"] = chunks_of(footer, range(len(rows)), leaves, location.size)
        groups = map(footer.row_group, range(len(rows)))
        sizes = [sum(group.column(leaf).total_uncompressed_size for leaf in leaves) for group in groups]
    return {**index, "rows": rows, "bytes": np.array(sizes, np.float64).clip(0)}


def index_arrow(location: Location, columns: Sequence[str]) -> Index:
    """The same for a whole file, with the table of every column that can be read where it lies."""
    with explaining(location.path), _arrow_file(location, reads_all=True) as (schema, batches, base):
        index = described(schema, columns)
        tables: list[list[Ints] | None] = [[np.empty((0, 1 + rank), np.int64)] for rank in index["ranks"]]
        rows, sizes, digest = 0, np.zeros(len(columns)), hashlib.blake2b(digest_size=16)
        for batch in batches:
            rows += _checked(batch, columns).num_rows
            for number, name in enumerate(columns):
                data, table = cells_of(batch, name)
                sizes[number] += len(data)
                for part in (table.astype("<i8"), data[:PROBED_BYTES], data[-PROBED_BYTES:]):
                    digest.update(part.tobytes())
                offset = data.ctypes.data - base if len(data) else 0
                if not base or not 0 <= offset <= location.size - len(data):
                    tables[number] = None
                elif (found := tables[number]) is not None:
                    table[table[:, 0] >= 0, 0] += offset
                    found.append(table)
    index.update({f"table{n}": np.concatenate(found) for n, found in enumerate(tables) if found is not None})
    return {
        **index,
        "rows": np.array([rows], np.int64),
        "bytes": sizes,
        "digest": np.array(digest.hexdigest()),
    }


def described(schema: Any, columns: Sequence[str]) -> Index:
    kinds = [kind_of(name, route_to(schema, name)[1]) for name in columns]
    return {
        "dtypes": np.array([kind.dtype for kind in kinds], np.str_),
        "ranks": np.array([kind.rank for kind in kinds], np.int64),
        "class_names": np.array(class_names_in(schema, columns), np.str_),
    }


def class_names_in(schema: Any, columns: Sequence[str]) -> list[str]:
    """Those of the first column that Hugging Face's metadata describes as class labels, at any depth."""

    def names_in(feature: Any, route: list[str]) -> list[str]:
        if isinstance(feature, list):  # Older versions write a list as [feature].
            return names_in(feature[0], route)
        if not isinstance(feature.get("_type"), str):
            return names_in(feature.get(route[0], {}), route[1:]) if route else []
        if feature["_type"] == "ClassLabel":
            return list(map(str, feature["names"]))
        return names_in(feature.get("feature", {}), route)

    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        routes = [route_to(schema, name) for name in columns]
        for route, _ in sorted(routes, key=lambda it: (len(it[0]), it[1].num_fields)):  # Plain labels first.
            if names := names_in(features, route):
                return names
    return []


@dataclass(frozen=True)
class Rows:
    """Some columns of Parquet row groups, or with `groups` None, of an Arrow file.

    Unpacked, it starts with a table that has each row's start and shape for each column in turn.
    """

    location: Location
    groups: range | None
    count: int
    columns: tuple[str, ...]
    kinds: tuple[Kind, ...]
    class_names: Sequence[str] = ()
    counted_by: str | None = None

    @property
    def key(self) -> str:
        return f"rows:{self.location.identity}:{self.groups}:{self.count}:{self.columns!r}:{self.kinds!r}"

    def unpack(self, out: BinaryIO, limit: int) -> None:
        where = self.location.path + ("" if self.groups is None else f", row group {self.groups[0]}")
        row_bytes = 8 * sum(1 + kind.rank for kind in self.kinds)
        done, end = 0, self.count * row_bytes
        require_room(where, end, limit)
        for batch in self._batches(where):
            tables = []
            with explaining(where):
                columns = [cells_of(_checked(batch, [name]), name) for name in self.columns]
            for (data, table), kind in zip(columns, self.kinds, strict=True):
                sound = table[:, 0] >= 0
                stops = table[:, 0] + np.abs(table[:, 1:]).prod(axis=1) * np.dtype(kind.dtype).itemsize
                first, last = int(table[sound, 0].min(initial=len(data))), int(stops[sound].max(initial=0))
                table[sound, 0] += end - first
                require_room(where, end + last - first, limit)
                out.seek(end)
                end += out.write(data[first:last].data)
                tables.append(table)
            out.seek(done * row_bytes)
            out.write(np.hstack(tables).tobytes())
            done += batch.num_rows
        if self.counted_by is not None:
            Count(self.count, self.counted_by).require(where, done)
        if done != self.count:
            raise DatasetError(f"Cannot read {where}: it holds {done} rows, not {self.count}. Copy it again.")

    def first_full_shape(self) -> Ints | None:
        """The shape of the first column in the first row where it has any values."""
        with self.location.unchanged():
            for batch in self._batches(self.location.path):
                with explaining(self.location.path):
                    shapes = cells_of(_checked(batch, self.columns), self.columns[0]).table[:, 1:]
                for shape in shapes[shapes.all(axis=1)][:1]:
                    return np.asarray(shape)
        return None

    def _batches(self, where: str) -> Iterator[Any]:
        with explaining(where):
            if self.groups is None:
                with _arrow_file(self.location, reads_all=True) as (schema, batches, _):
                    self._require_kinds(schema)
                    yield from batches
                return
            with parquet_file(self.location) as parquet:
                footer, schema = parquet.metadata, parquet.schema_arrow
            self._require_kinds(schema)
            tops = list({route_to(schema, name)[0][0] for name in self.columns})
            mean = sum(footer.row_group(group).total_byte_size for group in self.groups) // max(self.count, 1)
            rows = min(max(_BATCH_BYTES // max(mean, 1), 1), 4096)
            with parquet_file(self.location, self.groups, leaves_of(footer, tops)) as parquet:
                for group in self.groups:
                    yield from parquet.iter_batches(rows, [group], tops, use_threads=False)

    def _require_kinds(self, schema: Any) -> None:
        """A file that is streamed has not been compared with the others."""
        for name, expected in zip(self.columns, self.kinds, strict=True):
            if (kind := kind_of(name, route_to(schema, name)[1])) != expected:
                raise FormatError(
                    f"its column {name!r} is {kind.rank}-D {kind.dtype}, and the first file's is "
                    f"{expected.rank}-D {expected.dtype}",
                    "Give the files one schema.",
                )
        own = class_names_in(schema, self.columns)
        if any(name != expected for name, expected in zip(own, self.class_names, strict=False)):
            raise FormatError(
                "it names its classes otherwise than the first file", "Give the files one list of classes."
            )
