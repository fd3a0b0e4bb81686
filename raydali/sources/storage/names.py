"""Millions of names without millions of Python objects."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.order.digests import digest_of
from raydali.sources.storage.ragged import copy_ranges, gather, starts_of

_CHUNK = 1 << 15


@dataclass(frozen=True, eq=False)
class Names:
    """Byte strings laid end to end, each followed by a NUL.

    Attributes:
        text: The bytes.
        starts: Where each name starts, followed by the length of `text`.
    """

    text: HostArray
    starts: Ints

    @classmethod
    def of(cls, names: Iterable[bytes]) -> Names:
        text = np.frombuffer(b"\0".join([*names, b""]), np.uint8)
        return cls(text, np.concatenate([[0], np.flatnonzero(text == 0) + 1]))

    @classmethod
    def cut_from(cls, data: HostArray, starts: Ints, sizes: Ints) -> Names:
        """Ranges of a buffer, which may themselves hold NULs."""
        places = starts_of(sizes + 1)
        text = np.zeros(places[-1], np.uint8)
        copy_ranges(data.ctypes.data + starts, sizes, text.ctypes.data + places[:-1])
        return cls(text, places)

    @classmethod
    def joined(cls, parts: Sequence[Names]) -> Names:
        if len(parts) == 1:
            return parts[0]
        text = np.concatenate([np.empty(0, np.uint8), *(part.text for part in parts)])
        sizes = np.concatenate([np.empty(0, np.int64), *(np.diff(part.starts) for part in parts)])
        return cls(text, starts_of(sizes))

    def take(self, indices: Ints) -> Names:
        starts = self.starts[indices]
        return Names.cut_from(self.text, starts, self.starts[indices + 1] - starts - 1)

    def batch(self, indices: Ints) -> Batch:
        starts = self.starts[indices]
        return gather(self.text.ctypes.data + starts, self.starts[indices + 1] - starts - 1)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.text[self.starts[index] : self.starts[index + 1] - 1].tobytes())

    def common_folder(self) -> int:
        """The length of the longest start that all the names share and that ends in a slash."""
        first = self.text[: self.starts[1] - 1]
        shared = len(first)
        for chunk in self._chunks():
            shared = min(shared, int(np.diff(self.starts[chunk[0] : chunk[-1] + 2]).min()) - 1)
            heads = np.lib.stride_tricks.sliding_window_view(self.text, shared)[self.starts[chunk]]
            shared = int(np.append((heads != first[:shared]).any(axis=0), True).argmax())
        return first[:shared].tobytes().rfind(b"/") + 1

    def digest(self, skipped: int = 0) -> str:
        """A digest of the names, without the first `skipped` bytes of each."""

        def shortened(chunk: Ints) -> Names:
            starts = self.starts[chunk] + skipped
            return Names.cut_from(self.text, starts, self.starts[chunk + 1] - starts - 1)

        return digest_of(names.text.data for names in (map(shortened, self._chunks()) if skipped else [self]))

    def _chunks(self) -> Iterator[Ints]:
        for first in range(0, len(self), _CHUNK):
            yield np.arange(first, min(first + _CHUNK, len(self)))
