"""Finds samples in shards of which only the counts are known, by walking each just as far as it is read.

The walk leaves a mark about once a page: a sample's number and the byte at which it starts. The samples
between two marks are a segment. Only recent ones are kept, so memory does not grow with the data.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

from raydali.batch import Ints
from raydali.printable import log
from raydali.sources.storage.catalog import Entry
from raydali.sources.storage.counts import Count
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.layouts import SEGMENT_RECORDS, Layout, Places, segment_limit
from raydali.sources.storage.locations import Location
from raydali.sources.storage.marks import Marks, saved
from raydali.sources.storage.names import Names
from raydali.sources.storage.pages import AHEAD_BYTES, PAGE_BYTES
from raydali.sources.storage.remote import overlapped
from raydali.sources.storage.shards import Containers, index_of

_KEPT_SAMPLES, _KEPT_SHARDS = 1 << 18, 1 << 14
_THREADS, _LOCKS = 32, 1024
_MOST_LOADS = 256
"""How often the index of a whole shard is loaded, to cut a segment from it."""


class _Memory:
    """What one process remembers. A sample is its ranges as int64, followed by its name."""

    def __init__(self) -> None:
        self._marks: OrderedDict[int, Marks] = OrderedDict()
        self._segments: OrderedDict[tuple[int, int], list[bytes]] = OrderedDict()
        self._samples, self.lock = 0, threading.RLock()
        self.walkers = [threading.Lock() for _ in range(_LOCKS)]
        self.has_warned = False

    def marks(self, file: int, new: Marks | None = None) -> Marks:
        with self.lock:
            self._marks[file] = marks = new or self._marks.get(file) or Marks([0], [0], False)
            self._marks.move_to_end(file)
            if len(self._marks) > _KEPT_SHARDS:
                self._marks.popitem(last=False)
            return marks

    def sample(self, file: int, number: int) -> bytes | None:
        with self.lock:
            if (marks := self._marks.get(file)) is None:
                return None
            first = marks.firsts[marks.before(number)]
            if number - first >= len(segment := self._segments.get((file, first), ())):
                return None
            self._segments.move_to_end((file, first))
            return segment[number - first]

    def keep(self, file: int, first: int, segment: list[bytes]) -> None:
        with self.lock:
            self._samples += len(segment) - len(self._segments.pop((file, first), ()))
            self._segments[file, first] = segment
            while self._samples > _KEPT_SAMPLES and len(self._segments) > 1:
                self._samples -= len(self._segments.popitem(last=False)[1])


class Segments:
    """Where any sample of some shards lies. A wrong count is an error once its shard's end is read."""

    def __init__(
        self,
        layout: Layout,
        store: Containers,
        locations: Sequence[Location],
        entries: Sequence[Entry | None],
        counts: Sequence[Count],
    ) -> None:
        self._layout, self._store, self._locations = layout, store, locations
        self._entries, self._counts = entries, counts

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_memory"}

    def places(self, files: Ints, numbers: Ints) -> Places:
        """Those of the samples with these numbers in these files. Every sample has a key, if only b""."""
        wanted = list(zip(files.tolist(), numbers.tolist(), strict=True))
        found = {pair: self._memory.sample(*pair) for pair in wanted}
        if missing := sorted(pair for pair, sample in found.items() if sample is None):
            far = [file for file, number in dict(missing).items() if self._is_far(file, number)]
            overlapped(self._load_marks, far, _THREADS)
            walks: dict[tuple[int, int], list[tuple[int, int]]] = {}
            for file, number in missing:
                walks.setdefault((file, self._memory.marks(file).before(number)), []).append((file, number))
            for some in overlapped(self._find_all, walks.values(), _THREADS):
                found.update(some)
        samples, width = [found[pair] or b"" for pair in wanted], 16 * int(np.prod(self._layout.shape))
        table = np.frombuffer(b"".join([sample[:width] for sample in samples]), np.int64)
        table = table.reshape(len(samples), 2, *self._layout.shape)
        return Places(
            table[:, 0].copy(), table[:, 1].copy(), Names.of([sample[width:] for sample in samples])
        )

    def whole(self, file: int) -> Places:
        """Those of all a shard's samples."""
        index = index_of(self._layout, self._store, file, self._entries[file])
        places = self._layout.places(index)
        self._counts[file].require(self._locations[file].path, len(places.starts))
        return places

    @functools.cached_property
    def _memory(self) -> _Memory:
        return _Memory()

    def _bytes_up_to(self, file: int, first: int, number: int) -> int:
        return (number - first) * self._locations[file].size // self._counts[file].samples

    def _has_stored_marks(self, file: int) -> bool:
        entry = self._entries[file]
        return entry is not None and entry.blocks is not None and self._layout.takes_counts

    def _is_far(self, file: int, number: int) -> bool:
        """Whether marks from an index, or from another walk on this node, would spare this one much."""
        marks = self._memory.marks(file)
        if marks.is_complete or self._counts[file].origin is None:
            return False
        ahead = self._bytes_up_to(file, marks.firsts[-1], number)
        if self._has_stored_marks(file):
            return ahead > PAGE_BYTES
        return ahead > AHEAD_BYTES // 2 and self._locations[file].remote is not None

    def _key(self, file: int) -> str:
        return f"{self._layout.key}:{self._counts[file].samples}:{self._locations[file].identity}"

    def _load_marks(self, file: int) -> None:
        if (entry := self._entries[file]) is None or not self._has_stored_marks(file):
            rows = saved(self._key(file))
            with self._memory.lock:
                if not (marks := self._memory.marks(file)).is_complete:
                    marks.extend(rows)
        elif len(rows := entry.load("marks")["marks"]):
            self._memory.marks(file, Marks(rows[:, 0].tolist(), rows[:, 1].tolist(), True))
        else:  # It is compressed.
            self._take_whole(file)

    def _take_whole(self, file: int) -> Marks:
        count = self._counts[file].samples
        step = min(max(SEGMENT_RECORDS, count // _MOST_LOADS), _KEPT_SAMPLES // _LOCKS)
        return self._memory.marks(file, Marks(range(0, count, step), None, True))

    def _find_all(self, wanted: list[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        """Samples of one shard, whose numbers rise, by one walk."""
        file, last = wanted[-1]
        marks = self._memory.marks(file)  # It is held here, so the walk gets on even if it is forgotten.
        with contextlib.ExitStack() as stack:
            content = functools.cache(lambda: stack.enter_context(self._open(file, marks, last)))
            found = {}
            for _, number in wanted:
                marks = known if (known := self._memory.marks(file)).is_complete else marks
                found[file, number] = self._find(file, marks, number, content)
        if self._locations[file].remote is not None:
            marks.save(self._key(file))
        return found

    def _open(self, file: int, marks: Marks, wanted: int) -> BinaryIO:
        """The shard, for a walk from the last mark before a sample."""
        assert marks.starts is not None
        location, at = self._locations[file], marks.before(wanted)
        ahead = 0 if marks.is_complete else self._bytes_up_to(file, marks.firsts[at], wanted)
        if location.remote is None or ahead <= 2 * PAGE_BYTES:
            return self._store.open_stored(file)
        if self._bytes_up_to(file, 0, 1) > PAGE_BYTES:  # Such samples are worth a request to step over.
            return location.open()
        if ahead > 2 * AHEAD_BYTES and not self._memory.has_warned:
            self._memory.has_warned = True
            log.warning(
                "%s is entered midway, as at a resume or where shards are few, so all before that point is "
                "fetched. Run `raydali index` on the data once, which stores where its samples lie.",
                location.path,
            )
        return self._store.open_stored(file, marks.starts[at] + ahead)

    def _find(self, file: int, marks: Marks, number: int, content: Callable[[], BinaryIO]) -> bytes:
        while True:
            at = marks.before(number)
            with self._memory.walkers[hash((file, marks.firsts[at])) % _LOCKS]:
                if (sample := self._memory.sample(file, number)) is not None:
                    return sample
                if at != marks.before(number):
                    continue  # Another thread has gone on meanwhile.
                first = marks.firsts[at]
                if marks.starts is None:
                    stop = marks.firsts[at + 1] if at + 1 < len(marks.firsts) else self._counts[file].samples
                    places: Places | None = self.whole(file).take(np.arange(first, stop))
                else:
                    places = self._walk(file, marks, at, content)
                if places is None:
                    marks = self._take_whole(file)
                    continue
                self._memory.keep(file, first, segment := _packed(places))
            if number - first < len(segment):
                return segment[number - first]

    def _walk(self, file: int, marks: Marks, at: int, content: Callable[[], BinaryIO]) -> Places | None:
        """The segment at a mark, or None where the shard has to be indexed whole."""
        assert marks.starts is not None
        if self._counts[file].origin is None:  # It has been already, and may be of any form.
            return None
        location, first, start = self._locations[file], marks.firsts[at], marks.starts[at]
        left, limit, records = self._counts[file].samples - first, segment_limit(start), []
        with location.unchanged():
            if not start and self._store.is_compressed(file, content()):
                return None
            try:
                for record in self._layout.records(content(), location.size, start):
                    records.append(record)
                    if len(records) > left:
                        return None
                    if len(records) < left and (record[0] >= limit or len(records) == SEGMENT_RECORDS):
                        break
                else:
                    if len(records) < left:
                        return None
                places = self._layout.places_of(records)
            except FormatError:  # If it is damaged, the walk of all of it says how.
                return None
        if places is not None and len(records) < left:
            with self._memory.lock:
                if at + 1 == len(marks.firsts):
                    marks.starts.append(records[-1][0])
                    marks.firsts.append(first + len(records))
                elif (marks.firsts[at + 1], marks.starts[at + 1]) != (first + len(records), records[-1][0]):
                    return None
        return places


def _packed(places: Places) -> list[bytes]:
    table = np.stack([places.starts, places.sizes], axis=1).astype(np.int64)
    keys = [b""] * len(table) if places.keys is None else places.keys.text.tobytes().split(b"\0")
    return [row.tobytes() + key for row, key in zip(table, keys, strict=False)]
