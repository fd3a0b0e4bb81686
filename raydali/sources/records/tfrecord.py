"""TFRecord files: each record is a length, its checksum, an `Example` and that one's checksum."""

import copy
import re
import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.integers import integer_at
from raydali.errors import DatasetError
from raydali.jit import compiled
from raydali.order.digests import digest_of_numbers
from raydali.printable import log
from raydali.sources.records import example
from raydali.sources.records.fields import Records, read_records
from raydali.sources.records.side_index import locate_indexes, number_pairs
from raydali.sources.source import Allocate
from raydali.sources.storage.containers import ContainerSource, read_at
from raydali.sources.storage.crc32c import masked_checksums
from raydali.sources.storage.faults import (
    FormatError,
    is_tfrecord,
    require_readable_size,
    stale_index,
    wrong_format,
)
from raydali.sources.storage.indexes import Index, column
from raydali.sources.storage.locations import Location, locate
from raydali.sources.storage.ragged import host_bytes, starts_of
from raydali.sources.storage.row_faults import Faults
from raydali.sources.storage.transfers import MAX_RECORD_BYTES

_HEADER = np.dtype([("size", "<u8"), ("checksum", "<u4")])
_LENGTH_BYTES, _BEFORE, _AFTER = _HEADER["size"].itemsize, _HEADER.itemsize, 4
_HEADERS_A_CHECK = 1 << 14
_PROBED_RECORDS = 64
_SEARCH_BYTES, _QUIET_SEARCH_BYTES = 1 << 26, 1 << 30
# Shards often have no suffix, so a folder gives all but what is known to lie beside them.
_NOT_DATA = re.compile(
    r"\.(idx|index|tfindex|json|txt|md|csv|ya?ml|pbtxt|py|sh|log|crc)$|^(readme|licen[cs]e|_committed_|_started_)",
    re.IGNORECASE,
)


class TFRecordSource(ContainerSource):
    """The chosen features of each record, whose checksum is verified whenever it is read."""

    def __init__(
        self, paths: Sequence[str], index_paths: Sequence[str] | None, features: Mapping[str, example.Feature]
    ) -> None:
        locations = locate(paths, lambda name: not _NOT_DATA.search(name), "TFRecord files")
        self._require_some_bytes(locations)
        if index_paths is None:
            self._side_indexes = None
            indexes = self._scan(locations, "tfrecord", lambda _, file, size: _walk(file, size))
        else:
            self._side_indexes = given = locate_indexes(index_paths, locations)
            indexes = self._scan(
                locations, None, lambda number, file, size: _trust(given[number], file, size)
            )
        self._starts, self._sizes = column(indexes, "starts"), column(indexes, "sizes")
        self._features = dict(features)
        self.found_features = self._probe()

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

    def fingerprint(self) -> str:
        return digest_of_numbers(self._sizes)  # The records have no keys.

    def contents(self) -> str:
        return self._contents_of(self._starts, self._sizes, 0, _AFTER)  # Each ends with its checksum.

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
        ends, first = self._sizes.cumsum(), 0
        while first < len(self) and name not in self.found_features:
            done = int(ends[first - 1]) if first else 0
            last = max(int(ends.searchsorted(done + _SEARCH_BYTES)), first + 1)
            if done < _QUIET_SEARCH_BYTES <= ends[last - 1]:
                log.warning("Still searching the records for the feature %r. Is it misspelt?", name)
            self._note_features(np.arange(first, last), self.found_features)
            first = last

    def _note_features(self, indices: Ints, found: dict[str, example.FeatureType | None]) -> None:
        named = example.list_features(example.features_of(self._records(indices, host_bytes).messages))
        found.update({name: kind for name, kind in named.items() if found.get(name) is None})

    def _records(self, indices: Ints, allocate: Allocate) -> Records:
        ranges = self._files_of(indices), self._starts[indices], self._sizes[indices]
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
        span = len(self) if self.blocks is None else int(self.blocks[1])
        indices = np.unique(np.linspace(0, span - 1, _PROBED_RECORDS).astype(np.int64))
        found: dict[str, example.FeatureType | None] = {}
        # Large records are taken one by one, to bound the memory.
        for some in np.array_split(
            indices, len(indices) if self._sizes[indices].sum() > _SEARCH_BYTES else 1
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
