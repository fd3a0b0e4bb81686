"""The values of LMDB databases, in the order of their keys."""

from collections.abc import Sequence

import numpy as np

from raydali.batch import Batch, Ints
from raydali.sources.records.lmdb_keys import chosen_rows, sample_rows
from raydali.sources.records.lmdb_tree import list_entries
from raydali.sources.source import Allocate, Unread
from raydali.sources.storage.containers import ContainerSource
from raydali.sources.storage.indexes import Index, column, index_each
from raydali.sources.storage.locations import locate
from raydali.sources.storage.names import Names
from raydali.sources.storage.shards import Containers

_PROBED_BYTES = 1024


class LmdbSource(ContainerSource):
    """Each value's bytes, with one output for each of `patterns`. Without any, the keys are looked into."""

    def __init__(
        self, paths: Sequence[str], database: str | None = None, patterns: Sequence[str] = ("*",)
    ) -> None:
        locations = locate(paths, lambda name: name == "data.mdb", "LMDB files (data.mdb)")
        self._store = Containers(locations)

        def build(file: int) -> Index:
            entries = list_entries(self._store, file, locations[file].size, database)
            keys, starts, sizes, _ = entries

            def head_of(row: int) -> bytes:
                return self._store.read_one(file, starts[row], min(sizes[row], 512))

            if tuple(patterns) == ("*",):
                rows = np.arange(len(keys))[:, None]
            else:
                rows = (
                    chosen_rows(keys, patterns)
                    if patterns
                    else sample_rows(locations[file].path, entries, head_of)
                )
            names = keys if len(rows) == len(keys) else keys.take(rows[:, 0])
            return {
                "text": names.text,
                "text_starts": names.starts,
                "starts": starts[rows],
                "sizes": sizes[rows],
                "left_out": np.array([len(keys) - len(rows)]),
            }

        # A writer that maps the file need not change its times, so only a remote walk is kept.
        is_remote = all(location.remote for location in locations)
        indexes = index_each(locations, f"lmdb:{database}:{list(patterns)}" if is_remote else None, build)
        self._arrange(locations, [len(index["starts"]) for index in indexes])
        self._keys = Names.joined([Names(index["text"], index["text_starts"]) for index in indexes])
        self._starts, self._sizes = column(indexes, "starts"), column(indexes, "sizes")
        if column(indexes, "left_out").any():
            self.version_1_listing = "keys='*'"

    @property
    def keys(self) -> Names:
        return self._keys

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        outputs = range(self._starts.shape[1])
        return tuple(self._store.read(*self._ranges(indices, output), allocate) for output in outputs)

    def locate(self, indices: Ints, allocate: Allocate) -> Sequence[Batch | Unread]:
        return [self._store.unread(*self._ranges(indices, output)) for output in range(self._starts.shape[1])]

    def describe(self, index: int) -> str:
        return f"{self._place_of(index)[0]}, key {self._keys[index]!r}"

    def fingerprint(self) -> str:
        return self._keys.digest()

    def contents(self) -> str:
        return self._contents_of(self._starts, self._sizes, _PROBED_BYTES, _PROBED_BYTES)

    def _ranges(self, indices: Ints, output: int = 0) -> tuple[Ints, Ints, Ints]:
        return self._files_of(indices), self._starts[indices, output], self._sizes[indices, output]
