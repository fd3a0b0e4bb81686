"""The values of LMDB databases, in the order of their keys."""

from collections.abc import Sequence

from raydali.batch import Batch, Ints
from raydali.sources.containers import Containers, ContainerSource
from raydali.sources.indexes import Index, column, index_each
from raydali.sources.lmdb_tree import list_entries
from raydali.sources.locations import locate
from raydali.sources.names import Names
from raydali.sources.source import Allocate


class LmdbSource(ContainerSource):
    """Each value's bytes."""

    def __init__(self, paths: Sequence[str], database: str | None = None) -> None:
        locations = locate(paths, lambda name: name == "data.mdb", "LMDB files (data.mdb)")
        self._store = Containers(locations)

        def build(file: int) -> Index:
            keys, starts, sizes, _ = list_entries(self._store, file, locations[file].size, database)
            return {"text": keys.text, "text_starts": keys.starts, "starts": starts, "sizes": sizes}

        # A writer that maps the file need not change its times, so only a remote walk is kept.
        is_remote = all(location.remote for location in locations)
        indexes = index_each(locations, f"lmdb:{database}" if is_remote else None, build)
        self._arrange(locations, [len(index["starts"]) for index in indexes])
        self._keys = Names.joined([Names(index["text"], index["text_starts"]) for index in indexes])
        self._starts, self._sizes = column(indexes, "starts"), column(indexes, "sizes")

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        return (self._store.read(*self._ranges(indices), allocate),)

    def describe(self, index: int) -> str:
        return f"{self._place_of(index)[0]}, key {self._keys[index]!r}"

    def fingerprint(self) -> str:
        return self._keys.digest()

    def _ranges(self, indices: Ints) -> tuple[Ints, Ints, Ints]:
        return self._files_of(indices), self._starts[indices], self._sizes[indices]
