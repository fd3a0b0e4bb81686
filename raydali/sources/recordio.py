"""MXNet's RecordIO files, as `im2rec` writes them."""

import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import DatasetError
from raydali.order.digests import digest_of_numbers
from raydali.sources.containers import ContainerSource, read_at
from raydali.sources.faults import FormatError, require_readable_size, stale_index, wrong_format
from raydali.sources.indexes import Index, column
from raydali.sources.locations import Location, locate
from raydali.sources.ragged import copy_ranges, gather, starts_of
from raydali.sources.row_faults import Faults
from raydali.sources.side_index import locate_indexes, number_pairs
from raydali.sources.source import Allocate

_MAGIC = struct.pack("<I", 0xCED7230A)
_FRAME_BYTES, _LENGTH_BITS = 8, 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
"""A record that holds the magic number is cut into parts there."""
_HEAD = np.dtype([("magic", "S4"), ("length", "<u4"), ("labels", "<u4"), ("label", "<f4"), ("ids", "V16")])
_ONE_LABEL_AT = 12


class RecordIOSource(ContainerSource):
    """Each record's payload, and its labels as float32."""

    def __init__(self, paths: Sequence[str], index_paths: Sequence[str] | None) -> None:
        locations = locate(paths, lambda name: name.lower().endswith(".rec"), "RecordIO files (*.rec)")
        if index_paths is None:
            self._side_indexes = None
            indexes = self._scan(locations, "recordio", lambda _, file, size: _walk(file, size))
        else:
            self._side_indexes, offsets = _offsets_by_file(index_paths, locations)
            given = self._side_indexes
            indexes = self._scan(
                locations, None, lambda n, file, size: _trust(given[n], offsets[n], file, size)
            )
        self._starts, self._sizes = column(indexes, "starts"), column(indexes, "sizes")

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        files, starts, sizes = self._files_of(indices), self._starts[indices], self._sizes[indices]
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
        for row in np.flatnonzero((heads["magic"] != _MAGIC) | ((ends + 3) // 4 * 4 != sizes)):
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

    def fingerprint(self) -> str:
        return digest_of_numbers(self._sizes)  # The records have no keys.

    def _join(self, index: int) -> np.typing.NDArray[np.uint8]:
        """A record of several parts, as if it had one."""
        file = int(self._files_of(np.array([index]))[0])
        data = self._store.read_one(file, self._starts[index], self._sizes[index])
        kinds, parts, at = [], [], 0
        while (frame := _frame(data[at : at + _FRAME_BYTES])) is not None:
            kinds.append(frame[0])
            parts.append(data[at + _FRAME_BYTES : at + _FRAME_BYTES + frame[1]])
            at += _extent(frame[1])
        if at == len(data) and kinds == [_FIRST, *[_MIDDLE] * (len(kinds) - 2), _LAST]:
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


def _walk(file: BinaryIO, size: int, at: int = 0) -> Index:
    if not (head := read_at(file, 0, 512)).startswith(_MAGIC):
        raise wrong_format(head, "a RecordIO file")
    starts, is_open = [], False
    while at + _FRAME_BYTES <= size:
        frame = _frame(read_at(file, at, _FRAME_BYTES))
        if not is_open:
            starts.append(at)
        if frame is None or frame[0] not in ((_MIDDLE, _LAST) if is_open else (_WHOLE, _FIRST)):
            raise FormatError(f"record {len(starts) - 1} is damaged, at byte {at:,}")
        is_open = frame[0] in (_FIRST, _MIDDLE)
        at += _extent(frame[1])
    if at != size or is_open:
        raise FormatError(
            f"it is truncated in record {len(starts) - (at > size or is_open)}, at {size:,} bytes"
        )
    return _table(np.array(starts, np.int64), size)


def _table(starts: Ints, size: int) -> Index:
    sizes = np.diff(starts, append=size)
    require_readable_size(f"record {sizes.argmax()}", int(sizes.max()))
    return {"starts": starts, "sizes": sizes}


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


def _trust(index: Location, starts: Ints, file: BinaryIO, size: int) -> Index:
    """Takes the offsets from an index that reaches the file's end. Each is checked when it is read."""
    if not (head := file.read(512)).startswith(_MAGIC):
        raise wrong_format(head, "a RecordIO file")
    if not len(starts) or starts[0] or (np.diff(starts, append=size) < _FRAME_BYTES).any():
        raise stale_index(index.path, f"its {len(starts)} records do not cover the file's {size:,} bytes")
    try:
        unlisted = len(_walk(file, size, int(starts[-1]))["starts"]) - 1
    except FormatError:
        raise stale_index(index.path, f"the file does not end with record {len(starts) - 1}") from None
    if unlisted:
        raise stale_index(index.path, f"it lists {len(starts)} records, and {unlisted} more follow")
    return _table(starts, size)
