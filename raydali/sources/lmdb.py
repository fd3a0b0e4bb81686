"""The values of LMDB databases, in the order of their keys."""

import os
from collections.abc import Sequence

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import DatasetError
from raydali.sources.faults import FormatError
from raydali.sources.lmdb_tree import list_entries
from raydali.sources.names import Names
from raydali.sources.source import Allocate, Source
from raydali.sources.store import LocalStore


class LmdbSource(Source):
    """Each value's bytes."""

    def __init__(self, paths: Sequence[str], database: str | None = None) -> None:
        self._paths = [os.path.abspath(f"{path}/data.mdb" if os.path.isdir(path) else path) for path in paths]
        self._store = LocalStore(self._paths)
        parts = []
        for file, path in enumerate(self._paths):
            if not os.path.isfile(path):
                raise DatasetError(f"There is no LMDB at {path}.")
            try:
                parts.append(list_entries(self._store, file, os.path.getsize(path), database))
            except FormatError as error:
                raise error.naming(path) from None
        self._keys = Names.joined([part.keys for part in parts])
        self._files = np.arange(len(parts)).repeat([len(part.keys) for part in parts])
        self._starts = np.concatenate([part.starts for part in parts])
        self._sizes = np.concatenate([part.sizes for part in parts])

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        return (self._store.read(*self._ranges(indices), allocate),)

    def describe(self, index: int) -> str:
        return f"{self._paths[self._files[index]]}, key {self._keys[index]!r}"

    def fingerprint(self) -> str:
        return self._keys.digest()

    def _ranges(self, indices: Ints) -> tuple[Ints, Ints, Ints]:
        return self._files[indices], self._starts[indices], self._sizes[indices]
