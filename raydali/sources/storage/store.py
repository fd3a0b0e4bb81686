"""Numbered files from which ranges of bytes are read, many at a time."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import DatasetError
from raydali.sources.source import Allocate, Unread
from raydali.sources.storage import crc32c, posix
from raydali.sources.storage.names import Names
from raydali.sources.storage.patience import DiskError, briefly
from raydali.sources.storage.ragged import host_bytes, starts_of
from raydali.sources.storage.stamps import Stamp, Stamps


class Store(ABC):
    """Files that are reached by number. It can be pickled, and several threads read at once."""

    is_remote = False
    """Whether a request costs far more than the bytes that it brings."""

    @abstractmethod
    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        """Copies each range to its address, or raises DatasetError. The arrays are contiguous."""

    def fill_summing(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints, sums: Ints) -> Ints:
        """Like `fill`. Returns each range's running CRC-32C, carried on from `sums`."""
        self.fill(files, starts, sizes, addresses)
        crc32c.update(updated := sums.copy(), addresses, sizes)
        return updated

    def read(self, files: Ints, starts: Ints, sizes: Ints, allocate: Allocate = host_bytes) -> Batch:
        """The ranges, as a batch."""
        places = starts_of(sizes)
        buffer = allocate(int(places[-1]))
        self.fill(files, starts, sizes, buffer.ctypes.data + places[:-1])
        return Batch(buffer, sizes[:, None])

    def unread(self, files: Ints, starts: Ints, sizes: Ints) -> Unread:
        return Unread(sizes[:, None], np.dtype(np.uint8), partial(self.fill, files, starts, sizes))

    def read_one(self, file: int, start: int, size: int) -> bytes:
        files, starts, sizes = np.array([[file], [start], [size]], np.int64)
        return bytes(self.read(files, starts, sizes).data)


class LocalStore(Store):
    """Files that every node has at the same path."""

    def __init__(self, paths: Sequence[str], stamps: Sequence[Stamp | None]) -> None:
        self._paths = Names.of(map(os.fsencode, paths))
        self._stamps = Stamps(self._paths, stamps)

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        def read() -> None:
            errors = posix.read_ranges(self._paths, files, starts, sizes, addresses)
            for row in np.flatnonzero(errors)[:1]:
                path, reason = self._paths[files[row]], posix.reason_for(int(errors[row]))
                if errors[row] == errno.ENOENT:
                    advice = "Every node needs the data at this path."
                    raise DatasetError(f"Cannot read {path}: {reason}. {advice}")
                raise DiskError.of(path, reason)

        briefly(read)
        self._stamps.require_unchanged(files)

    def fill_summing(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints, sums: Ints) -> Ints:
        if not posix.read_ranges(self._paths, files, starts, sizes, addresses, updated := sums.copy()).any():
            self._stamps.require_unchanged(files)
            return updated
        return super().fill_summing(files, starts, sizes, addresses, sums)  # It retries, and explains.
