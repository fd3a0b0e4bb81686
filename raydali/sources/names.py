"""Millions of names without millions of Python objects."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.sources.ragged import copy_ranges, starts_of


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

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.text[self.starts[index] : self.starts[index + 1] - 1].tobytes())

    def digest(self) -> str:
        return hashlib.blake2b(self.text.data, digest_size=16).hexdigest()
