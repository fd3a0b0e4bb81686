"""Millions of names without millions of Python objects."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from raydali.batch import HostArray, Ints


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

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.text[self.starts[index] : self.starts[index + 1] - 1].tobytes())

    def digest(self) -> str:
        return hashlib.blake2b(self.text.data, digest_size=16).hexdigest()
