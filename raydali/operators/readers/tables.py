"""The readers of Parquet and Arrow files."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from raydali import data
from raydali.errors import ArgumentError
from raydali.operators.base import Path
from raydali.operators.readers.reader import ShardReader
from raydali.sources.tables.streamed import StreamedTable, counted
from raydali.sources.tables.table import Form, TableSource, locate_tables


class Table(ShardReader):
    """A reader of rows.

    Args:
        path: A file, a folder, a glob, a brace range, or a list of these.
        columns: The columns to return, one output each; "outer.inner" names a field of a struct, or of a
            list of structs. Numbers keep their type, lists add dimensions, and strings, bytes and Hugging
            Face images are 1-D uint8. The key of Hive's `key=value` folders is a column too.
    """

    _: KW_ONLY
    path: Path | Sequence[Path]
    columns: str | Sequence[str]

    @property
    def output_count(self) -> int:
        return len(self.constant("columns") or ())

    def check(self) -> None:
        super().check()
        if not self.output_count:
            raise ArgumentError("`columns` is empty. Name at least one.")
        if self.index is not None and not self.streaming:
            raise ArgumentError("`index` holds only the counts of tables, which serve streaming=True alone.")

    def open_as(self, form: Form) -> TableSource:
        locations, columns = locate_tables(form, self.constant("path") or ()), self.constant("columns") or ()
        if self.streaming:
            return StreamedTable(counted(form, locations, self.index), columns)
        return TableSource(form, locations, columns)


class Parquet(Table, name="readers.parquet"):
    """Reads columns of Parquet files. Each row group is unpacked into the disk cache when first touched.

    An empty list takes its inner extents from the column's first row that has values, so no boxes are (0, 4).
    A partition's column is bool, int64, float64 or text. An image that is only a path is read from there,
    relative to its table's folder. A null is a bad sample.
    """

    def open(self) -> TableSource:
        return self.open_as("Parquet")

    def as_dataset(self) -> data.Dataset:
        return data.parquet(self.path, index=self.index)


class Arrow(Table, name="readers.arrow"):
    """Reads columns of Arrow IPC files or streams, such as a Hugging Face dataset's `save_to_disk` folder.

    Columns are read as in `readers.parquet`.
    """

    def open(self) -> TableSource:
        return self.open_as("Arrow")

    def as_dataset(self) -> data.Dataset:
        return data.arrow(self.path, index=self.index)
