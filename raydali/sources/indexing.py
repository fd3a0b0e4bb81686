"""What `raydali index` finds out about each shard."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from raydali.errors import DatasetError
from raydali.sources.records.mds import is_index
from raydali.sources.records.recordio import RecordIOLayout, locate_recordio
from raydali.sources.records.tar_layout import TarLayout
from raydali.sources.records.tar_samples import Components
from raydali.sources.records.tfrecord import TFRecordLayout, locate_tfrecords
from raydali.sources.records.webdataset import locate_archives
from raydali.sources.storage.catalog import packed
from raydali.sources.storage.compression import compression_of, decompressed
from raydali.sources.storage.faults import identify
from raydali.sources.storage.layouts import marks_of
from raydali.sources.storage.locations import Location, locate
from raydali.sources.storage.shards import Containers, probe_of
from raydali.sources.tables.streamed import block_rows
from raydali.sources.tables.table import Form, locate_tables

_LAYOUTS = {layout.name: layout for layout in (TarLayout(Components(())), TFRecordLayout(), RecordIOLayout())}
_FORMATS: dict[str | None, tuple[str, Callable[[Sequence[str]], list[Location]]]] = {
    "a tar archive": (TarLayout.name, locate_archives),
    "a TFRecord file": (TFRecordLayout.name, locate_tfrecords),
    "a RecordIO file": (RecordIOLayout.name, locate_recordio),
    "a Parquet file": ("Parquet", partial(locate_tables, "Parquet")),
    "an Arrow file": ("Arrow", partial(locate_tables, "Arrow")),
}
_SNIFFED_FILES = 8


class Indexed(NamedTuple):
    """A shard's blocks and parts, as in `catalog.Entry`, and the files of that entry."""

    blocks: tuple[int, ...] | None
    parts: tuple[str, ...]
    files: dict[str, bytes]


def shards_at(paths: Sequence[str]) -> tuple[str, list[Location]]:
    """The format of the largest files, and all the files that its reader would take."""
    files = locate(paths, bool, "data files")
    if any(map(is_index, files)):
        raise DatasetError(f"{paths[0]} is in MDS, whose shards need no other index than their index.json.")
    for file in sorted(files, key=lambda file: -file.size)[:_SNIFFED_FILES]:
        head = file.head()
        if found := _FORMATS.get(
            identify(next(decompressed(file), b"")[:512] if compression_of(head) else head)
        ):
            return found[0], found[1](paths)
    raise DatasetError(
        f"{paths[0]} holds no tar, TFRecord, RecordIO, Parquet or Arrow files. Other formats need no index."
    )


def index_shard(form: str, location: Location) -> Indexed:
    if form not in _LAYOUTS:
        with location.unchanged():
            return Indexed(tuple(block_rows(cast(Form, form), location)), (), {})
    listing = Containers([location]).walked(0, _LAYOUTS[form].walk)
    records = packed({**listing, "probe": probe_of(location)})
    if (regular := _LAYOUTS[form].regular(listing)) is None:
        return Indexed(None, (), {"records": records})
    marks = np.empty((0, 2), np.int64) if listing["unpacked"] else marks_of(regular.ends)
    files = {"records": records, "marks": packed({"marks": marks})}
    return Indexed((len(regular.ends),), regular.parts, files)
