"""Objects as seekable files."""

import io
import os
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from raydali.batch import HostArray

_LEAST_BYTES, _MOST_BYTES = 16 << 10, 8 << 20
_FAR_BYTES = 256 << 10
"""A longer skip is worth a request, as from one header of a tar to the next over a large member."""
_SHARE = 4
"""It reads ahead by this part of the run that it has covered, which bounds what it fetches in vain."""


class SeekableFile(io.RawIOBase):
    """A file of which each read is filled from pieces."""

    def __init__(self, size: int) -> None:
        self._size, self._place = size, 0

    @abstractmethod
    def _fill(self, room: memoryview, start: int) -> int:
        """Copies one byte or more from `start` on, and returns their count. `room` ends within the file."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (place := offset + (0, self._place, self._size)[whence]) < 0:
            raise ValueError(f"cannot seek to {place}")
        self._place = place
        return place

    def readall(self) -> bytes:
        return self.read(max(self._size - self._place, 0))

    def readinto(self, buffer: Any) -> int:
        room, done = memoryview(buffer).cast("B")[: max(self._size - self._place, 0)], 0
        while done < len(room):
            done += self._fill(room[done:], self._place + done)
        self._place += done
        return done


class RemoteFile(SeekableFile):
    """It reads ahead only as far as its reader's way so far repays. `fetch(start, count)` gives any bytes."""

    def __init__(self, fetch: Callable[[int, int], HostArray], size: int) -> None:
        super().__init__(size)
        self._fetch = fetch
        self._held: HostArray = np.empty(0, np.uint8)
        self._held_at = self._last_end = self._run = 0

    def _fill(self, room: memoryview, start: int) -> int:
        skip, stop, out = start - self._last_end, start + len(room), np.frombuffer(room, np.uint8)
        ready = self._held[start - self._held_at :][: len(out) if start >= self._held_at else 0]
        out[: len(ready)] = ready
        if abs(skip) <= _FAR_BYTES:
            self._run = min(self._run + max(stop - self._last_end, 0), _SHARE * _MOST_BYTES)
        else:  # So the run grows only while most bytes are read, or skipped in short steps.
            self._run = max(self._run - skip, 0) if skip > 0 else 0
        if len(rest := out[len(ready) :]):
            first, ahead = start + len(ready), max(self._run // _SHARE, _LEAST_BYTES)
            self._held = self._fetch(first, min(max(len(rest), ahead), self._size - first))
            self._held_at, rest[:] = first, self._held[: len(rest)]
        self._last_end = stop
        return len(out)
