"""Ways to read an object in few requests, without fetching much that is not wanted."""

from __future__ import annotations

import functools
import io
from typing import BinaryIO

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ragged import copy_ranges
from raydali.sources.storage.remote_file import SeekableFile
from raydali.sources.storage.store import Store

_GAP_BYTES = 16 << 10
"""Ranges that lie closer are fetched as one. It covers headers and labels, and hardly ever another image."""
_REQUEST_BYTES = 4 << 20


def fetched(location: Location, start: int, size: int) -> HostArray:
    """A range of an object, by one request, if the object is still the one that was listed."""
    assert location.remote is not None
    return location.remote.read_range(location.path, start, size, location.version)


def spans_of(starts: Ints, stops: Ints) -> tuple[Ints, Ints, Ints]:
    """Joins ranges that lie close. Returns the spans' starts and stops, and the span of each range."""
    order, spans = starts.argsort(), np.empty_like(starts)
    reach = np.maximum.accumulate(stops[order])
    is_first = np.append(True, starts[order][1:] > reach[:-1] + _GAP_BYTES)[: len(starts)]
    spans[order] = is_first.cumsum() - 1
    return starts[order][is_first], reach[np.roll(is_first, -1)], spans


class Coalescing(Store):
    """Asks a store for neighbouring ranges in one request."""

    is_remote = True

    def __init__(self, store: Store, sizes: Ints) -> None:
        self._store, self._origins = store, np.append(0, (sizes + 2 * _GAP_BYTES).cumsum())

    def fill(self, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        files, starts, sizes, addresses = (values[sizes > 0] for values in (files, starts, sizes, addresses))
        places = self._origins[files] + starts
        firsts, stops, spans = spans_of(places, places + sizes)
        if len(firsts) == len(files):
            self._store.fill(files, starts, sizes, addresses)
            return
        owners = np.empty_like(firsts)
        owners[spans] = files
        found = self._store.read(owners, firsts - self._origins[owners], stops - firsts)
        copy_ranges(found.data.ctypes.data + found.offsets[spans] + places - firsts[spans], sizes, addresses)


class Planned(SeekableFile):
    """For ranges that are known beforehand, and of which `streams` are read side by side."""

    def __init__(self, location: Location, starts: Ints, sizes: Ints, streams: int) -> None:
        super().__init__(location.size)
        self._starts, self._stops, _ = spans_of(starts, starts + sizes)
        self._fetch = functools.lru_cache(streams + 1)(functools.partial(fetched, location))

    def _fill(self, room: memoryview, start: int) -> int:
        piece = self._piece(start, len(room))[: len(room)]
        room[: len(piece)] = piece.data
        return len(piece)

    def _piece(self, start: int, size: int) -> HostArray:
        span = self._starts.searchsorted(start, side="right") - 1
        if span < 0 or start >= self._stops[span]:
            return self._fetch(start, size)
        origin, stop = int(self._starts[span]), int(self._stops[span])
        step = -((origin - stop) // max((stop - origin) // _REQUEST_BYTES, 1))  # No request is a remainder.
        first = start - (start - origin) % step
        return self._fetch(first, min(stop - first, step))[start - first :]

    def close(self) -> None:
        self._fetch.cache_clear()
        super().close()


def open_through(location: Location) -> BinaryIO:
    """A file that will be read from front to back, so that even its first request can be large."""
    if location.remote is None:
        return location.open()
    return io.BufferedReader(Planned(location, np.array([0]), np.array([location.size]), streams=1))
