"""What the formats share in which one record follows another, so that only a walk finds them."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from raydali.batch import Ints
from raydali.sources.storage.catalog import Entry
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.names import Names
from raydali.sources.storage.pages import PAGE_BYTES

SEGMENT_RECORDS = 64


class Places(NamedTuple):
    """Where samples lie in their files. A sample of several ranges has a column for each.

    Attributes:
        starts: Their first bytes.
        sizes: Their sizes.
        keys: Their names, where the format has any.
    """

    starts: Ints
    sizes: Ints
    keys: Names | None = None

    @property
    def names(self) -> Names:
        assert self.keys is not None
        return self.keys

    def take(self, rows: Ints) -> Places:
        return Places(
            self.starts[rows], self.sizes[rows], None if self.keys is None else self.keys.take(rows)
        )


class Regular(NamedTuple):
    """Where each of a file's records ends, and the parts that all have, where the format names any."""

    ends: Ints
    parts: tuple[str, ...] = ()


class Layout(ABC):
    """How to find a format's samples: in a whole file, or a segment at a time.

    Attributes:
        name: The format.
        shape: That of a sample's ranges in `Places`.
        takes_counts: Whether every record is a sample, so that a count made by others can be right.
    """

    name: str
    shape: tuple[int, ...] = ()
    takes_counts = True

    @property
    def key(self) -> str:
        """All that `index` depends on."""
        return self.name

    @abstractmethod
    def walk(self, file: BinaryIO, size: int) -> Index:
        """All that any reader needs to know of a file. `raydali index` stores this."""

    def index(self, listing: Index) -> Index:
        """The samples in what `walk` found: "starts" and "sizes", with a row for each."""
        return listing

    def places(self, index: Index) -> Places:
        return Places(index["starts"], index["sizes"])

    def regular(self, listing: Index) -> Regular | None:
        """A file's `records`, unless they differ so that only a reader can tell which are samples."""
        return Regular(listing["starts"] + listing["sizes"])

    def is_one_sample(self, parts: tuple[str, ...]) -> bool:
        """Whether a record of these parts is one sample for this reader."""
        return True

    def as_read(self, entries: Sequence[Entry | None]) -> list[Entry | None]:
        """An index counts records. These entries have counts only where they are this reader's samples."""
        fits = functools.cache(self.is_one_sample)
        return [it if it is None or fits(it.parts) else replace(it, blocks=None) for it in entries]

    @abstractmethod
    def records(self, file: BinaryIO, size: int, at: int) -> Iterator[tuple[int, Any]]:
        """Each record from the byte `at` on, after the byte at which it ends. By default it is its start."""

    def places_of(self, records: Sequence[tuple[int, Any]]) -> Places | None:
        """A sample for each of these records, or None where only the whole file can tell what they are."""
        ends, starts = np.array(records, np.int64).reshape(-1, 2).T
        return Places(starts, ends - starts)


def segment_limit(start: int) -> int:
    """A segment ends with the record that passes the middle of a page, so the next needs one more page."""
    return (start + PAGE_BYTES // 2) // PAGE_BYTES * PAGE_BYTES + PAGE_BYTES // 2


def marks_of(ends: Ints) -> Ints:
    """A row for each segment: its first record, and the byte at which that starts."""
    marks = [(0, 0)]
    while True:
        first, start = marks[-1]
        stop = min(int(ends.searchsorted(segment_limit(start))) + 1, first + SEGMENT_RECORDS)
        if stop >= len(ends):
            return np.array(marks, np.int64)
        marks.append((stop, int(ends[stop - 1])))
