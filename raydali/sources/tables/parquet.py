"""Opens Parquet files so that of an object, only its footer and the chunks that are wanted are fetched."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from raydali.batch import Ints
from raydali.sources.storage.faults import FormatError, wrong_format
from raydali.sources.storage.indexes import Index, cached
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ranges import Planned, fetched

MAGIC = b"PAR1"
_TAIL_BYTES, _ENDING_BYTES = 64 << 10, 8
_READ_BUFFER_BYTES = 1 << 20
_MAX_GROUP_ROWS = 1 << 32
_PIECE_BYTES, _MOST_BLOCKS = 4 << 20, 64
"""They settle the blocks of a streamed order, which is a stored format."""


@contextlib.contextmanager
def parquet_file(
    location: Location, groups: Iterable[int] = (), leaves: Collection[int] = ()
) -> Iterator[Any]:
    """pyarrow's `ParquetFile`, for reading these columns of these row groups."""
    import pyarrow.parquet as pq

    options = {"buffer_size": _READ_BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
    if location.remote is None:
        if not (head := location.head()).startswith(MAGIC):
            raise wrong_format(head, "a Parquet file")
        with pq.ParquetFile(location.path, **options) as parquet:
            yield parquet
        return
    footer = _footer(location)
    starts, sizes = chunks_of(footer, groups, leaves, location.size).T
    with (
        Planned(location, starts, sizes, len(leaves)) as file,
        pq.ParquetFile(file, metadata=footer, **options) as parquet,
    ):
        yield parquet


@functools.lru_cache(maxsize=16)
def _footer(location: Location) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def build() -> Index:
        start = max(location.size - _TAIL_BYTES, 0)
        tail = fetched(location, start, location.size - start)
        if not tail.tobytes().endswith(MAGIC):
            if not (head := location.head()).startswith(MAGIC):
                raise wrong_format(head, "a Parquet file")
            raise FormatError("it is truncated or damaged (its footer is missing)")
        size = min(int.from_bytes(tail[-_ENDING_BYTES:-4].tobytes(), "little") + _ENDING_BYTES, location.size)
        if size > len(tail):
            tail = np.append(fetched(location, location.size - size, size - len(tail)), tail)
        return {"footer": tail[-size:]}

    footer = cached(f"footer:{location.identity}", build, section="footers")["footer"]
    return pq.read_metadata(pa.BufferReader(MAGIC + footer.tobytes()))


def leaves_of(footer: Any, names: Iterable[str]) -> list[int]:
    """The stored columns that are, or lie within, those of these names."""
    starts, schema = tuple(f"{name}." for name in names), footer.schema
    return [leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(starts)]


def chunks_of(footer: Any, groups: Iterable[int], leaves: Collection[int], size: int) -> Ints:
    """The start and the size of these columns in each of these row groups, within a file of `size`."""
    chunks = (group.column(leaf) for group in map(footer.row_group, groups) for leaf in leaves)
    found = [(it.dictionary_page_offset or it.data_page_offset, it.total_compressed_size) for it in chunks]
    ranges = np.array(found, np.int64).reshape(-1, 2).clip(0, size)
    ranges[:, 1] = np.minimum(ranges[:, 1], size - ranges[:, 0])
    return ranges


def group_rows(footer: Any) -> Ints:
    rows = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]
    if sum(rows) != footer.num_rows or not all(0 <= count < _MAX_GROUP_ROWS for count in rows):
        raise FormatError("its footer is damaged: its row groups do not add up")
    return np.array(rows, np.int64)


def pieces_of(footer: Any) -> tuple[Ints, Ints]:
    """Joins row groups until they are worth a request. Gives the pieces' bounds, in groups and in rows."""
    rows = np.append(0, group_rows(footer).cumsum())
    sizes = np.array([footer.row_group(number).total_byte_size for number in range(len(rows) - 1)], np.int64)
    groups = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // _PIECE_BYTES, prepend=-1))
    groups = np.append(groups, len(sizes))
    return groups, rows[groups]


def blocks_of(footer: Any) -> list[int]:
    """The rows of each block that streaming deals out. They are few, so that ranks can hold all files'."""
    firsts = pieces_of(footer)[1]
    step = max(-(-(len(firsts) - 1) // _MOST_BLOCKS), 1)
    return [rows for rows in np.diff(np.append(firsts[:-1:step], firsts[-1])).tolist() if rows]
