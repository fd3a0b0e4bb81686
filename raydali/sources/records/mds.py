"""Mosaic's MDS: an `index.json` that lists shards, each of which may be compressed as a whole.

A shard is its count of samples, their offsets and the last one's end, a copy of its description, and the
samples. A sample is the size of each column that has no fixed one, and then the columns. These counts,
offsets and sizes are little-endian uint32.
"""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import DatasetError
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.sources.source import Allocate, Unread, filled
from raydali.sources.storage.cache import require_room
from raydali.sources.storage.containers import CountedSource, spread
from raydali.sources.storage.counts import Count
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.locations import Location, locate, look_up
from raydali.sources.storage.ragged import copy_ranges
from raydali.sources.storage.ranges import open_through
from raydali.sources.storage.remote import absolute
from raydali.sources.storage.row_faults import Faults
from raydali.sources.storage.shards import Containers

INDEX_NAME = "index.json"
_WORD = np.dtype("<u4")
_CODECS = {"br": "brotli", "bz2": "bz2", "gz": "gzip", "snappy": "snappy", "zstd": "zstd"}
_CHUNK_BYTES = 1 << 20
_DIGESTED_SAMPLES = 64
"""How many samples enter `contents`. Saved states depend on it."""


class Column(NamedTuple):
    """`size` is the bytes of each value, or 0 where they vary."""

    name: str
    encoding: str
    size: int


@dataclass(frozen=True)
class Shard:
    """What an index says of a shard.

    Attributes:
        path: Where it would lie uncompressed.
        size: Its bytes, uncompressed.
        count: Its samples.
        columns: What each of those holds.
        compressed_path: Where it lies compressed, if it was written so.
        codec: Arrow's name for that compression.
    """

    path: str
    size: int
    count: int
    columns: tuple[Column, ...]
    compressed_path: str | None
    codec: str | None


def is_index(location: Location) -> bool:
    """Whether it is an index of MDS shards. Other formats keep an `index.json` too."""
    return os.path.basename(location.path) == INDEX_NAME and b'"column_encodings"' in location.head(1 << 16)


def listed_shards(paths: Sequence[str]) -> list[Shard]:
    """Those that hold samples, from the indexes that these files, folders and globs name."""
    shards: list[Shard] = []
    for path in paths:
        # A merged index lists the shards of the indexes below it, which must not be read as well.
        own = look_up(os.path.join(absolute(path), INDEX_NAME))
        found = [own] if isinstance(own, Location) else locate([path], INDEX_NAME.__eq__, "MDS indexes")
        for index in found:
            try:
                document = json.loads(index.text())
                shards += [_shard(os.path.dirname(index.path), entry) for entry in document["shards"]]
            except FormatError as error:
                raise error.naming(index.path) from None
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                reason = f"it is not an index of MDS shards ({type(error).__name__}: {error!s:.80})"
                fix = f"Name the {INDEX_NAME} that MDSWriter left, or its folder."
                raise FormatError(reason, fix).naming(index.path) from None
    return [shard for shard in shards if shard.count]


def _shard(folder: str, entry: Any) -> Shard:
    if (entry["format"], entry["version"]) != ("mds", 2):
        reason = f"it lists shards of format {entry['format']!r}, version {entry['version']!r}"
        raise FormatError(reason, "Write them with MDSWriter, whose format is 'mds', version 2.")

    def path_of(file: Any) -> str:
        if file["basename"].startswith("/") or ".." in file["basename"].split("/"):
            raise FormatError(f"its shard {file['basename']!r} lies outside its folder", "Merge it again.")
        return os.path.join(folder, file["basename"])

    described = zip(entry["column_names"], entry["column_encodings"], entry["column_sizes"], strict=True)
    columns = tuple(Column(str(name), str(encoding), int(size or 0)) for name, encoding, size in described)
    size, count = int(entry["raw_data"]["bytes"]), int(entry["samples"])
    if not 0 <= count <= size // _WORD.itemsize - 2 or not all(0 <= it.size < 1 << 32 for it in columns):
        raise FormatError(f"the sizes of its shard {entry['raw_data']['basename']} are impossible")
    if not entry["zip_data"]:
        return Shard(path_of(entry["raw_data"]), size, count, columns, None, None)
    if (codec := _CODECS.get(entry["compression"].partition(":")[0])) is None:
        reason = f"its shards are compressed with {entry['compression']!r}"
        raise FormatError(reason, f"Write them with one of {', '.join(_CODECS)}.")
    return Shard(path_of(entry["raw_data"]), size, count, columns, path_of(entry["zip_data"]), codec)


@dataclass(frozen=True)
class CompressedShard:
    """A block of the disk cache. The index names the codec, as Brotli and Snappy have no signature."""

    location: Location
    codec: str
    size: int

    @property
    def key(self) -> str:
        return f"mds:{self.size}:{self.location.identity}"

    def unpack(self, out: BinaryIO, limit: int) -> None:
        require_room(self.location.path, self.size, limit)
        for piece in self.pieces():
            out.write(piece)

    def pieces(self) -> Iterator[bytes]:
        import pyarrow as pa

        done = 0
        try:
            with open_through(self.location) as file:
                if self.codec == "snappy":  # It has no streams.
                    content = pa.BufferReader(pa.decompress(file.read(), self.size, self.codec))
                else:
                    content = pa.CompressedInputStream(file, self.codec)
                while done <= self.size and (piece := content.read(_CHUNK_BYTES)):
                    done += len(piece)
                    yield piece
        except (OSError, pa.ArrowInvalid) as error:
            reason = f"its {self.codec} stream is damaged ({error})"
            raise FormatError(reason).naming(self.location.path) from None
        if done != self.size:
            reason = f"it does not unpack to the {self.size:,} bytes that its index says"
            raise FormatError(reason).naming(self.location.path)


def _store_of(locations: Sequence[Location], shards: Sequence[Shard]) -> Containers:
    """The shards' uncompressed bytes."""
    pairs = list(zip(locations, shards, strict=True))
    store = Containers(locations, [CompressedShard(at, it.codec or "", it.size) for at, it in pairs])
    if (are_compressed := np.array([at.path == it.compressed_path for at, it in pairs])).any():
        store.note_compressed(np.flatnonzero(are_compressed))
    return store


class MdsSource(CountedSource):
    """The stored bytes of each column. Opening it reads only the indexes."""

    def __init__(self, paths: Sequence[str]) -> None:
        if not (shards := listed_shards(paths)):
            raise DatasetError(f"There are no samples in {', '.join(map(str, paths))}.")
        self.columns = shards[0].columns
        for shard in shards:
            if shard.columns != self.columns:
                raise DatasetError(
                    f"{shard.path} has other columns than {shards[0].path}. Open each with data.mds, and "
                    "join them with data.concat."
                )
        locations = locate([_stored_path(shard) for shard in shards], bool, "MDS shards")
        for location, shard in zip(locations, shards, strict=True):
            if location.path != shard.compressed_path and location.size != shard.size:
                reason = f"it has {location.size:,} bytes, and its index says {shard.size:,}"
                raise FormatError(reason).naming(location.path)
        self._store, self._listed = _store_of(locations, shards), shards
        self._counts = [Count(shard.count, f"its {INDEX_NAME}", is_claim=True) for shard in shards]
        self._sizes = np.array([shard.size for shard in shards], np.int64)
        self._arrange(locations, [shard.count for shard in shards])
        pairs = zip(locations, shards, strict=True)
        self.unpacked_bytes = sum(shard.size for at, shard in pairs if at.path == shard.compressed_path)
        self.blocks = self._firsts if self.unpacked_bytes else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_offsets"}

    def for_reader(self, streaming: bool) -> MdsSource:
        if not streaming:
            return self
        other = copy.copy(self)
        other._store = _store_of(self._store.locations, self._listed)
        other._store.use_pages()
        other.blocks, other.is_streamed = self._firsts, True
        return other

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        return tuple(filled(found, allocate) for found in self.locate(indices, allocate))

    def locate(self, indices: Ints, allocate: Allocate) -> Sequence[Unread]:
        files = self._files_of(indices)
        starts, sizes = self._ranges(files, indices)
        if self._store.is_remote:  # One request a sample, and not one for its sizes and one a column.
            return columns_in(self._store.read(files, starts, sizes), self.columns)
        heads = self._store.read(files, starts, np.full_like(starts, _head_bytes(self.columns)))
        places, lengths = _layout(heads.data, sizes, self.columns)
        return [self._store.unread(files, starts + at, n) for at, n in zip(places, lengths, strict=True)]

    def fingerprint(self) -> str:
        return digest_of_numbers(np.append(self._firsts, self._sizes))  # The samples have no keys.

    def contents(self) -> str:
        """It looks at the first shard alone, so that no other is unpacked. Labels have a fixed size."""
        if self.is_streamed:
            return digest_of_numbers(self._sizes)
        fixed = [number for number, column in enumerate(self.columns) if column.size]
        files = np.zeros(len(indices := spread(int(self._firsts[1]), _DIGESTED_SAMPLES)), np.int64)
        starts, sizes = self._ranges(files, indices)
        samples = self._store.read(files, starts, sizes)
        heads = [sample[: _head_bytes(self.columns)] for sample in samples.samples()]
        places, lengths = _places(np.concatenate(heads), len(heads), self.columns)
        values = (
            sample[places[number, row] :][: lengths[number, row]].tobytes()
            for row, sample in enumerate(samples.samples())
            for number in fixed
        )
        return digest_of([lengths.astype("<i8").tobytes(), *values])

    def _count(self, file: int) -> int:
        location, shard = self._store.locations[file], self._listed[file]
        if location.path == shard.compressed_path:
            head = next(CompressedShard(location, shard.codec or "", shard.size).pieces())
        else:
            head = location.head(_WORD.itemsize)
        return int.from_bytes(head[: _WORD.itemsize], "little")

    @cached_property
    def _offsets(self) -> tuple[HostArray, HostArray]:
        """All shards' offsets, end to end, and which have been read. The rest take no memory."""
        return np.zeros(len(self) + len(self._sizes), _WORD), np.zeros(len(self._sizes), np.bool_)

    def _ranges(self, files: Ints, indices: Ints) -> tuple[Ints, Ints]:
        """Each sample's start in its shard, and its size."""
        if self.is_streamed:
            return self._ranges_in_tables(files, indices)
        offsets, are_read = self._offsets
        if len(new := np.unique(files[~are_read[files]])):
            words = self._firsts[new + 1] - self._firsts[new] + 2
            tables = self._store.read(new, np.zeros_like(new), words * _WORD.itemsize)
            for file, table in zip(new, tables.samples(), strict=True):
                try:
                    found = offsets_in(table, int(self._sizes[file]), self.columns)
                except FormatError as error:
                    raise error.naming(self._paths[file]) from None
                offsets[self._firsts[file] + file :][: len(found)] = found
            are_read[new] = True
        starts = offsets[indices + files].astype(np.int64)
        return starts, offsets[indices + files + 1] - starts

    def _ranges_in_tables(self, files: Ints, indices: Ints) -> tuple[Ints, Ints]:
        """The same, read where each shard lists them, so that none are held in memory."""
        counts, size = np.diff(self._firsts)[files], _WORD.itemsize
        places = np.column_stack([0 * files, (indices - self._firsts[files] + 1) * size]).ravel()
        words = self._store.read(files.repeat(2), places, np.tile([size, 2 * size], len(files))).data
        stored, starts, stops = words.view(_WORD).astype(np.int64).reshape(-1, 3).T
        for row in np.flatnonzero(stored != counts)[:1]:
            self._counts[files[row]].require(self._paths[files[row]], int(stored[row]))
        is_inside = (starts >= (counts + 2) * size) & (stops <= self._sizes[files])
        for row in np.flatnonzero(~is_inside | (stops - starts < _head_bytes(self.columns)))[:1]:
            raise FormatError("its table of offsets is damaged").naming(self._paths[files[row]])
        return starts.copy(), stops - starts


def _stored_path(shard: Shard) -> str:
    """Mosaic's reader unpacks the shards of a local folder in place, and deletes the compressed ones."""
    if shard.compressed_path is None or os.path.isfile(shard.path):
        return shard.path
    return shard.compressed_path


def offsets_in(table: HostArray, size: int, columns: Sequence[Column]) -> Ints:
    """Each sample's start and the last one's end, from the first `count + 2` words of a shard of `size`."""
    words = table.view(_WORD).astype(np.int64)
    count, offsets = words[0], words[1:]
    if count != len(offsets) - 1:
        raise FormatError(f"it counts {count:,} samples, and its index says {len(offsets) - 1:,}")
    if offsets[0] < len(table) or offsets[-1] != size or (np.diff(offsets) < _head_bytes(columns)).any():
        raise FormatError("its table of offsets is damaged")
    return offsets


def columns_in(samples: Batch, columns: Sequence[Column]) -> list[Unread]:
    """Each column of whole samples, which `offsets_in` has found long enough to hold their sizes."""
    starts = samples.offsets[:-1]
    heads = samples.data[starts[:, None] + np.arange(_head_bytes(columns))]

    def column(places: Ints, sizes: Ints) -> Unread:
        def fill(addresses: Ints) -> None:
            copy_ranges(samples.data.ctypes.data + starts + places, sizes, addresses)

        return Unread(sizes[:, None], np.dtype(np.uint8), fill)

    return list(map(column, *_layout(heads.ravel(), samples.shapes[:, 0], columns)))


def _head_bytes(columns: Sequence[Column]) -> int:
    return _WORD.itemsize * sum(not column.size for column in columns)


def _places(heads: HostArray, count: int, columns: Sequence[Column]) -> tuple[Ints, Ints]:
    """Where each column starts in each sample, and its bytes, with a row a column."""
    sizes = np.array([column.size for column in columns], np.int64)
    lengths = sizes[:, None].repeat(count, axis=1)
    lengths[sizes == 0] = heads.view(_WORD).reshape(count, int((sizes == 0).sum())).T
    return _head_bytes(columns) + lengths.cumsum(axis=0) - lengths, lengths


def _layout(heads: HostArray, sizes: Ints, columns: Sequence[Column]) -> tuple[Ints, Ints]:
    """As `_places`, once the columns are known to fill samples of these sizes."""
    (places, lengths), faults = _places(heads, len(sizes), columns), Faults()
    faults.add(_head_bytes(columns) + lengths.sum(axis=0) != sizes, "the sizes of its columns are damaged")
    faults.raise_any()
    return places, lengths
