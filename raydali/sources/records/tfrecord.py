"""TFRecord files: each record is a length, its checksum, an `Example` and that one's checksum."""

import copy
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.integers import integer_at
from raydali.errors import DatasetError
from raydali.jit import compiled
from raydali.printable import log
from raydali.sources.records import example
from raydali.sources.records.fields import Records, read_records
from raydali.sources.records.side_index import locate_indexes, number_pairs
from raydali.sources.source import Allocate
from raydali.sources.storage.catalog import IndexFolder
from raydali.sources.storage.containers import RecordSource, probed, read_at
from raydali.sources.storage.crc32c import masked_checksums
from raydali.sources.storage.faults import (
    FormatError,
    is_tfrecord,
    require_readable_size,
    stale_index,
    wrong_format,
)
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.layouts import Layout
from raydali.sources.storage.locations import Location, locate
from raydali.sources.storage.ragged import host_bytes, starts_of
from raydali.sources.storage.row_faults import Faults
from raydali.sources.storage.transfers import MAX_RECORD_BYTES

_HEADER = np.dtype([("size", "<u8"), ("checksum", "<u4")])
_LENGTH_BYTES, _BEFORE, _AFTER = _HEADER["size"].itemsize, _HEADER.itemsize, 4
_HEADERS_A_CHECK = 1 << 14
_PROBED_RECORDS, _SEARCH_RECORDS = 64, 1 << 16
_SEARCH_BYTES, _QUIET_SEARCH_BYTES = 1 << 26, 1 << 30
# Shards often have no suffix, so a folder gives all but what is known to lie beside them.
_NOT_DATA = re.compile(
    r"\.(idx|index|tfindex|json|txt|md|csv|ya?ml|pbtxt|py|sh|log|crc)$|^(readme|licen[cs]e|_committed_|_started_)",
    re.IGNORECASE,
)


def locate_tfrecords(paths: Sequence[str]) -> list[Location]:
    return locate(paths, lambda name: not _NOT_DATA.search(name), "TFRecord files")


class TFRecordLayout(Layout):
    name = "tfrecord"

    def walk(self, file: BinaryIO, size: int) -> Index:
        return _walk(file, size)

    def records(self, file: BinaryIO, size: int, at: int) -> Iterator[tuple[int, int]]:
        while at < size:
            header = read_at(file, at, _BEFORE)
            start, at = at, at + _BEFORE + int.from_bytes(header[:_LENGTH_BYTES], "little") + _AFTER
            if not is_tfrecord(header) or at > min(size, start + MAX_RECORD_BYTES):
                raise FormatError(f"the record at byte {start:,} is damaged")
            yield at, start


class TFRecordSource(RecordSource):
    """The chosen features of each record, whose checksum is verified whenever it is read."""

    def __init__(
        self,
        paths: Sequence[str],
        index_paths: Sequence[str] | None,
        features: Mapping[str, example.Feature],
        index: IndexFolder = None,
        streaming: bool | None = False,
    ) -> None:
        locations = locate_tfrecords(paths)
        self._require_some_bytes(locations)
        self._side_indexes = None if index_paths is None else locate_indexes(index_paths, locations)
        self._open(locations, TFRecordLayout(), index, streaming)
        self._features = dict(features)
        self.found_features = self._probe()

    def _index_all(self) -> None:
        if given := self._side_indexes:
            self._scan(lambda number, file, size: _trust(given[number], file, size))
        else:
            self._walk_all()

    def with_features(self, features: Mapping[str, example.Feature]) -> "TFRecordSource":
        other = copy.copy(self)
        other._features = dict(features)
        return other

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        records, faults = self._records(indices, allocate), Faults()
        stored = _stored_checksums(records.messages.data, records.messages.ends)
        faults.add(stored != records.checksums, "its checksum is wrong, so it is damaged")
        faults.raise_any()
        features = example.features_of(records.messages)
        outputs = [example.take(records, features, *named, faults) for named in self._features.items()]
        faults.overrule(records.messages.broken, "it is not a valid Example")
        faults.raise_any()
        return tuple(outputs)

    def contents(self) -> str:
        return self._contents_by_ends(0, _AFTER)  # Each ends with its checksum.

    def require_output(self, number: int) -> None:
        name, feature = list(self._features.items())[number]
        may_be_absent = not feature.is_fixed or feature.default is not None
        if name not in self.found_features and may_be_absent:
            self._search_for(name)
        found = self.found_features.get(name)
        if found not in (None, feature.type):
            assert found is not None
            raise DatasetError(
                f"The feature {name!r} of {self._paths[0]} is tfrecord.{found.name.lower()}, not "
                f"tfrecord.{feature.type.name.lower()}. Change it in `features`."
            )
        if name not in self.found_features:
            tried = len(self) if may_be_absent else min(len(self), _PROBED_RECORDS)
            raise DatasetError(
                f"None of {tried} records tried, from {self.describe(0)} on, has the feature {name!r}. "
                f"They have: {', '.join(sorted(self.found_features)) or 'none'}."
            )

    def _search_for(self, name: str) -> None:
        """Boxes and the like may well be rare, but a misspelt name would leave every sample without them."""
        first = done = 0
        while first < len(self) and name not in self.found_features:
            most = _SEARCH_RECORDS if self._segments is None else _PROBED_RECORDS
            ends = self._places(np.arange(first, min(first + most, len(self))))[1].sizes.cumsum()
            count = max(int(ends.searchsorted(_SEARCH_BYTES)), 1)
            if done < _QUIET_SEARCH_BYTES <= done + ends[count - 1]:
                log.warning("Still searching the records for the feature %r. Is it misspelt?", name)
            self._note_features(np.arange(first, first + count), self.found_features)
            first, done = first + count, done + int(ends[count - 1])

    def _note_features(self, indices: Ints, found: dict[str, example.FeatureType | None]) -> None:
        named = example.list_features(example.features_of(self._records(indices, host_bytes).messages))
        found.update({name: kind for name, kind in named.items() if found.get(name) is None})

    def _records(self, indices: Ints, allocate: Allocate) -> Records:
        files, (starts, sizes, _) = self._places(indices)
        ranges = files, starts, sizes
        records = read_records(
            self._store, *ranges, example.BULK_PATH, allocate, (_BEFORE, _AFTER), checksummed=True
        )
        messages = records.messages
        if (row := _first_resized(messages.data, messages.starts, ranges[2])) >= 0:
            index = int(indices[row])
            reason = "its length is not what it was when the file was indexed"
            if self._side_indexes is None:
                raise FormatError(reason, "Do not change files that are being read.").naming(
                    self.describe(index)
                )
            side_index = self._side_indexes[self._files_of(indices)[row]]
            raise stale_index(side_index.path, reason).naming(self.describe(index))
        return records

    def _probe(self) -> dict[str, example.FeatureType | None]:
        """The features of records spread over the dataset, or over its first file if files are unpacked."""
        if not len(self):
            return {}
        indices = probed(self, _PROBED_RECORDS)
        found: dict[str, example.FeatureType | None] = {}
        # Large records are taken one by one, to bound the memory.
        for some in np.array_split(
            indices, len(indices) if self._places(indices)[1].sizes.sum() > _SEARCH_BYTES else 1
        ):
            self._note_features(some, found)
        return found


@compiled
def _stored_checksums(data: HostArray, ends: Ints) -> Ints:
    return np.array([integer_at(data, end, _AFTER, True) for end in ends])


@compiled
def _first_resized(data: HostArray, starts: Ints, sizes: Ints) -> int:
    """The first record whose stored length contradicts its size in the index, or -1."""
    for row, start in enumerate(starts):
        if integer_at(data, start - _BEFORE, _LENGTH_BYTES, True) != sizes[row] - _BEFORE - _AFTER:
            return row
    return -1


def _require_format(file: BinaryIO, size: int) -> None:
    if size and not is_tfrecord(head := file.read(512)):
        raise wrong_format(head, "a TFRecord file")


def _walk(file: BinaryIO, size: int) -> Index:
    """Follows the chain of lengths. Their checksums are verified in bulk, before anything relies on them."""
    _require_format(file, size)
    parts: list[Ints] = [np.zeros(0, np.int64)]
    at = count = length = 0
    while at + _BEFORE <= size and length <= MAX_RECORD_BYTES:
        headers = bytearray()
        for _ in range(_HEADERS_A_CHECK):
            headers += read_at(file, at, _BEFORE).ljust(_BEFORE, b"\0")
            (length,) = struct.unpack_from("<Q", headers, len(headers) - _BEFORE)
            at += _BEFORE + length + _AFTER
            if at + _BEFORE > size or length > MAX_RECORD_BYTES:
                break
        table = np.frombuffer(headers, _HEADER)
        addresses = table.ctypes.data + _BEFORE * np.arange(len(table))
        checksums = masked_checksums(addresses, np.full_like(addresses, _LENGTH_BYTES))
        for row in np.flatnonzero(checksums != table["checksum"]):
            raise FormatError(f"the length of record {count + row} has a wrong checksum")
        parts.append(table["size"].astype(np.int64) + _BEFORE + _AFTER)
        count += len(table)
    require_readable_size(f"record {count - 1}", length)
    if at != size:
        raise FormatError(f"it is truncated in record {count - (at > size)}, at {size:,} bytes")
    sizes = np.concatenate(parts)
    return {"starts": starts_of(sizes)[:-1], "sizes": sizes}


def _trust(index: Location, file: BinaryIO, size: int) -> Index:
    """Takes the offsets from an index that covers the file. Each is checked when its record is read."""
    _require_format(file, size)
    starts, sizes = np.ascontiguousarray(number_pairs(index).T)
    if ((sizes < _BEFORE + _AFTER) | (sizes > MAX_RECORD_BYTES) | (starts != starts_of(sizes)[:-1])).any():
        raise stale_index(index.path, "its records do not follow one another")
    if sizes.sum() != size:
        raise stale_index(index.path, f"its {len(sizes)} records take {sizes.sum():,} of {size:,} bytes")
    return {"starts": starts, "sizes": sizes}
