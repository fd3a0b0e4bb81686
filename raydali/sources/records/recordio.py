"""MXNet's RecordIO files, as `im2rec` writes them."""

import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import DatasetError
from raydali.sources.records.side_index import locate_indexes, number_pairs
from raydali.sources.source import Allocate
from raydali.sources.storage.catalog import IndexFolder
from raydali.sources.storage.containers import RecordSource, read_at, spread
from raydali.sources.storage.faults import FormatError, require_readable_size, stale_index, wrong_format
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.layouts import Layout, Regular
from raydali.sources.storage.locations import Location, locate
from raydali.sources.storage.ragged import copy_ranges, gather, starts_of
from raydali.sources.storage.row_faults import Faults

_MAGIC = struct.pack("<I", 0xCED7230A)
_FRAME_BYTES, _LENGTH_BITS = 8, 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
"""A record that holds the magic number is cut into parts there."""
_HEAD = np.dtype([("magic", "S4"), ("length", "<u4"), ("labels", "<u4"), ("label", "<f4"), ("ids", "V16")])
_ONE_LABEL_AT = 12
_TABLE = np.dtype([("head", _HEAD), ("range", "<f4", 2)])
"""InsightFace's records without an image, whose two labels are a range of other records."""
_PROBED_RECORDS, _PROBED_BYTES = 64, 512


def locate_recordio(paths: Sequence[str]) -> list[Location]:
    return locate(paths, lambda name: name.lower().endswith(".rec"), "RecordIO files (*.rec)")


class RecordIOLayout(Layout):
    name = "recordio"

    def walk(self, file: BinaryIO, size: int) -> Index:
        return _walk(file, size)

    def regular(self, listing: Index) -> Regular | None:
        return None if (listing["sizes"] == _TABLE.itemsize).any() else super().regular(listing)

    def records(self, file: BinaryIO, size: int, at: int) -> Iterator[tuple[int, int]]:
        return _records(file, size, at)


class RecordIOSource(RecordSource):
    """Each record's payload, and its labels as float32."""

    _counts_by_file = False  # Tables are told by a probe of all files.

    def __init__(
        self,
        paths: Sequence[str],
        index_paths: Sequence[str] | None,
        keep_tables: bool,
        index: IndexFolder = None,
        streaming: bool | None = False,
    ) -> None:
        locations = locate_recordio(paths)
        self._require_some_bytes(locations)
        self._keeps_tables, self._offsets = keep_tables, list[Ints]()
        if index_paths is not None:
            self._side_indexes, self._offsets = _offsets_by_file(index_paths, locations)
        self._open(locations, RecordIOLayout(), index, streaming)

    def _index_all(self) -> None:
        if self._side_indexes is None:
            self._walk_all()
        else:
            self._take_listed(self._store.locations, self._side_indexes, self._offsets)
        if not self._keeps_tables and (is_table := self._tables()).any():
            self._keep(np.flatnonzero(~is_table))
            self.version_1_listing = "keep_tables=True"

    def _take_listed(
        self, locations: Sequence[Location], given: Sequence[Location], offsets: list[Ints]
    ) -> None:
        """An index gives no sizes. They follow from the offsets, unless it lists only some of the records."""
        self._scan(lambda n, file, size: _gaps(given[n], offsets[n], file, size))
        if not len(self) or self._records_fill_gaps():
            return
        self._walk_all()
        kept = []
        for file, listed in enumerate(offsets):
            starts = self._starts[self._firsts[file] : self._firsts[file + 1]]
            for offset in listed[~np.isin(listed, starts)][:1]:
                error = stale_index(given[file].path, f"no record starts at byte {offset:,}")
                raise error.naming(locations[file].path)
            kept.append(self._firsts[file] + starts.searchsorted(listed))
        self._keep(np.concatenate(kept))

    def _records_fill_gaps(self) -> bool:
        """Judged by a few, and the widest gap. Reading copes with any record that is shorter than its gap."""
        probed = np.append(spread(len(self), _PROBED_RECORDS), [self._sizes.argmin(), self._sizes.argmax()])
        sizes = self._sizes[probed]
        frames = self._store.read(
            self._files_of(probed), self._starts[probed], np.full_like(sizes, _FRAME_BYTES)
        )
        found = (_frame(frames.sample(row).tobytes()) for row in range(len(probed)))
        return all(
            f and f[0] == _WHOLE and _extent(f[1]) == size for f, size in zip(found, sizes, strict=True)
        )

    def _tables(self) -> HostArray:
        """Which records are tables. No image is so small, so a few of that size speak for all."""
        is_small = self._sizes == _TABLE.itemsize
        if not is_small.any() or is_small.all():
            return np.zeros(len(self), np.bool_)
        small = np.flatnonzero(is_small)
        probed = small[spread(len(small), _PROBED_RECORDS)]
        records = self._store.read(self._files_of(probed), self._starts[probed], self._sizes[probed])
        heads, ranges = (records.data.view(_TABLE)[field] for field in ("head", "range"))
        are_ranges = (ranges == ranges.round()).all() and (ranges[:, 0] <= ranges[:, 1]).all()
        return np.asarray(is_small & (are_ranges and (heads["labels"] == 2).all()))

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        files, (starts, sizes, _) = self._places(indices)
        heads = np.zeros(len(indices), _HEAD)
        head_addresses = heads.ctypes.data + _HEAD.itemsize * np.arange(len(heads))
        if self._store.is_remote:
            whole = self._store.read(files, starts, sizes)
            in_memory = whole.data.ctypes.data + whole.offsets[:-1]
            copy_ranges(in_memory, sizes.clip(max=_HEAD.itemsize), head_addresses)
        else:
            in_memory = np.zeros_like(starts)
            self._store.fill(files, starts, sizes.clip(max=_HEAD.itemsize), head_addresses)
        ends = heads["length"].astype(np.int64) + _FRAME_BYTES
        joined = []
        for row in np.flatnonzero(
            (heads["magic"] != _MAGIC) | (ends > sizes) | (heads["length"] >> _LENGTH_BITS > 0)
        ):
            joined.append(self._join(int(indices[row])))
            in_memory[row], ends[row] = joined[-1].ctypes.data, len(joined[-1])
            heads[row] = np.frombuffer(joined[-1][: _HEAD.itemsize].tobytes().ljust(_HEAD.itemsize), _HEAD)[0]

        listed = heads["labels"].astype(np.int64)
        payloads, faults = _HEAD.itemsize + 4 * listed, Faults()
        faults.add(payloads > ends, "it is too short for its header and labels, so im2rec did not write it")
        faults.raise_any()

        def take(offsets: Ints, lengths: Ints) -> Batch:
            places, held = starts_of(lengths), in_memory > 0
            data = allocate(int(places[-1]))
            self._store.fill(files, starts + offsets, lengths * ~held, data.ctypes.data + places[:-1])
            copy_ranges(in_memory + offsets, lengths * held, data.ctypes.data + places[:-1])
            return Batch(data, lengths[:, None])

        counts = np.maximum(listed, 1)
        if listed.any():
            labels = take(np.where(listed, _HEAD.itemsize, _ONE_LABEL_AT), 4 * counts)
        else:
            labels = gather(head_addresses + _ONE_LABEL_AT, 4 * counts)
        return take(payloads, ends - payloads), Batch(labels.data.view(np.float32), counts[:, None])

    def contents(self) -> str:
        return self._contents_by_ends(_PROBED_BYTES, 0)  # The labels come first.

    def _join(self, index: int) -> np.typing.NDArray[np.uint8]:
        """A record of several parts, as if it had one."""
        (file,), (starts, sizes, _) = self._places(np.array([index]))
        data = self._store.read_one(file, starts[0], sizes[0])
        kinds, parts, at = [], [], 0
        while _LAST not in kinds and (frame := _frame(data[at : at + _FRAME_BYTES])) is not None:
            kinds.append(frame[0])
            parts.append(data[at + _FRAME_BYTES : at + _FRAME_BYTES + frame[1]])
            at += _extent(frame[1])
        if at <= len(data) and kinds == [_FIRST, *[_MIDDLE] * (len(kinds) - 2), _LAST]:
            return np.frombuffer(data[:_FRAME_BYTES] + _MAGIC.join(parts), np.uint8)
        reason = "this record is not where it was when the file was indexed"
        if self._side_indexes is None:
            raise FormatError(reason, "Do not change files that are being read.").naming(self.describe(index))
        raise stale_index(self._side_indexes[file].path, reason).naming(self.describe(index))


def _frame(data: bytes) -> tuple[int, int] | None:
    """A part's kind and length."""
    if len(data) < _FRAME_BYTES or not data.startswith(_MAGIC):
        return None
    return divmod(int.from_bytes(data[4:], "little"), 1 << _LENGTH_BITS)


def _extent(length: int) -> int:
    return _FRAME_BYTES + (length + 3) // 4 * 4


def _require_format(file: BinaryIO, size: int) -> None:
    if size and not (head := read_at(file, 0, 512)).startswith(_MAGIC):
        raise wrong_format(head, "a RecordIO file")


def _walk(file: BinaryIO, size: int) -> Index:
    _require_format(file, size)
    starts = np.fromiter((start for _, start in _records(file, size, 0)), np.int64)
    return {"starts": starts, "sizes": np.diff(starts, append=size)}


def _records(file: BinaryIO, size: int, at: int) -> Iterator[tuple[int, int]]:
    """Each record's end and start, from the byte `at` on."""
    number, start = 0, at
    while start < size:
        frame = _frame(read_at(file, at, _FRAME_BYTES))
        if at + _FRAME_BYTES > size or (frame is not None and at + _extent(frame[1]) > size):
            raise FormatError(f"it is truncated in record {number}, at {size:,} bytes")
        if frame is None or frame[0] not in ((_WHOLE, _FIRST) if at == start else (_MIDDLE, _LAST)):
            raise FormatError(f"record {number} is damaged, at byte {at:,}")
        at += _extent(frame[1])
        if frame[0] in (_WHOLE, _LAST):
            require_readable_size(f"record {number}", at - start)
            yield at, start
            number, start = number + 1, at


def _offsets_by_file(
    paths: Sequence[str], locations: Sequence[Location]
) -> tuple[list[Location], list[Ints]]:
    """Each file's index and offsets. As in DALI, one index may count through all the files."""
    try:
        indexes = locate_indexes(paths, locations[:1])
    except DatasetError:
        indexes = locate_indexes(paths, locations)
    offsets = [np.sort(number_pairs(index)[:, 1]) for index in indexes]
    if len(indexes) == len(locations):
        return indexes, offsets
    origins = starts_of(np.array([location.size for location in locations]))[:-1]
    parts = np.split(offsets[0], offsets[0].searchsorted(origins[1:]))
    return indexes * len(locations), [part - origin for part, origin in zip(parts, origins, strict=True)]


def _gaps(index: Location, starts: Ints, file: BinaryIO, size: int) -> Index:
    """The offsets of an index, and the bytes from each to the next."""
    _require_format(file, size)
    if len(starts) and starts[-1] + _FRAME_BYTES > size:
        raise stale_index(index.path, f"it lists a record at byte {starts[-1]:,}, in a file of {size:,}")
    return {"starts": starts, "sizes": np.diff(starts, append=size)}
