"""Samples that are made of others, by changing their numbers, their fields' names or their fields."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, HostArray, Ints
from raydali.data.arrays import Arrays
from raydali.data.samples import Query, Samples, Storage
from raydali.errors import BadRowsError
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.sources.source import Unread


class _View(Samples):
    def __init__(self, inner: Samples) -> None:
        self._inner, self.fields, self.depth = inner, inner.fields, inner.depth

    def _inner_indices(self, indices: Ints) -> Ints:
        return indices

    def _inner_names(self, names: Sequence[str]) -> Sequence[str]:
        return names

    def __len__(self) -> int:
        return len(self._inner)

    def for_reader(self, streaming: bool) -> Samples:
        return self._with(_inner=self._inner.for_reader(streaming))

    def require_true_numbers(self, stop: int) -> None:
        self._inner.require_true_numbers(stop)

    def open(self, names: Sequence[str]) -> Storage:
        return self._inner.open(self._inner_names(names))

    def locate(self, query: Query) -> list[Batch | Unread]:
        names, indices = self._inner_names(query.names), self._inner_indices(query.indices)
        return self._inner.locate(query._replace(names=names, indices=indices))

    def column(self, name: str, indices: Ints) -> Any:
        return self._inner.column(self._inner_names([name])[0], self._inner_indices(indices))

    def describe(self, index: int) -> str:
        return self._inner.describe(int(self._inner_indices(np.array([index]))[0]))

    def hashes(self, indices: Ints) -> NDArray[np.uint64]:
        return self._inner.hashes(self._inner_indices(indices))

    def fingerprint(self) -> str:
        return self._inner.fingerprint()

    def contents(self, names: Sequence[str]) -> str:
        return self._inner.contents(self._inner_names(names))


class Selected(_View):
    """The samples at `rows`, or where those are true. They take four bytes each where they can."""

    _rows: HostArray

    def __init__(self, inner: Samples, rows: HostArray, is_split: bool = False) -> None:
        super().__init__(inner._inner if isinstance(inner, Selected) else inner)
        narrow = np.int32 if len(self._inner) <= np.iinfo(np.int32).max else np.int64
        if isinstance(inner, Selected):
            self._rows = inner._rows[rows]
        elif rows.dtype == np.bool_:
            self._rows, done = np.empty(np.count_nonzero(rows), narrow), 0
            for indices in inner.chunks():
                kept = indices[rows[indices]]
                self._rows[done : done + len(kept)], done = kept, done + len(kept)
        else:
            self._rows = rows.astype(narrow)
        self.depth = inner.depth + is_split

    def _inner_indices(self, indices: Ints) -> Ints:
        return self._rows[indices].astype(np.int64)

    def __len__(self) -> int:
        return len(self._rows)

    def require_true_numbers(self, stop: int) -> None:
        self._inner.require_true_numbers(int(self._rows[:stop].max()) + 1)

    def open(self, names: Sequence[str]) -> Storage:
        if (storage := super().open(names)).blocks is None:
            return storage
        starts, last = [], -1
        for indices in self.chunks():
            owners = storage.blocks.searchsorted(self._rows[indices], side="right")
            starts.append(indices[np.diff(owners, prepend=last) != 0])
            last = owners[-1]
        return storage._replace(blocks=np.concatenate([*starts, [len(self)]]))

    def fingerprint(self) -> str:
        return digest_of([super().fingerprint().encode(), digest_of_numbers(self._rows).encode()])


class Renamed(_View):
    def __init__(self, inner: Samples, new_names: Mapping[str, str]) -> None:
        super().__init__(inner)
        # A field that cannot be read gives way to one that takes its name.
        kept = [old for old in inner.fields if old in new_names or old not in new_names.values()]
        self._old_names = {new_names.get(old, old): old for old in kept}
        self.fields = {new: inner.fields[old] for new, old in self._old_names.items()}

    def _inner_names(self, names: Sequence[str]) -> Sequence[str]:
        return [self._old_names[name] for name in names]


class Extended(_View):
    """The first's samples, with the fields of all. Where two have a name, the later one's counts."""

    def __init__(self, *parts: Samples) -> None:
        super().__init__(parts[0])
        self._parts = parts
        self._stored = [part for part in parts if not isinstance(part, Arrays)]
        self._owners = {name: number for number, part in enumerate(parts) for name in part.fields}
        self.fields = {name: parts[number].fields[name] for name, number in self._owners.items()}

    def for_reader(self, streaming: bool) -> Samples:
        parts = tuple(part.for_reader(streaming) for part in self._parts)
        return self if parts == self._parts else Extended(*parts)

    def _shares(self, names: Sequence[str]) -> Iterator[tuple[Samples, list[str]]]:
        for number, part in enumerate(self._parts):
            if own := [name for name in names if self._owners[name] == number]:
                yield part, own

    def open(self, names: Sequence[str]) -> Storage:
        found = [part.open(own) for part, own in self._shares(names)]
        return next((storage for storage in found if storage.blocks is not None), Storage())

    def locate(self, query: Query) -> list[Batch | Unread]:
        found: dict[str, Batch | Unread] = {}
        for part, own in self._shares(query.names):
            try:
                found.update(zip(own, part.locate(query._replace(names=own)), strict=True))
            except BadRowsError as error:
                if part not in self._stored[1:]:
                    raise
                which = f"its {own[0]!r} cannot be read"
                raise BadRowsError({row: f"{which}: {why}" for row, why in error.reasons.items()}) from None
        return [found[name] for name in query.names]

    def column(self, name: str, indices: Ints) -> Any:
        return self._parts[self._owners[name]].column(name, indices)

    def describe(self, index: int) -> str:
        return " with ".join(part.describe(index) for part in self._stored)

    def contents(self, names: Sequence[str]) -> str:
        return digest_of(part.contents(own).encode() for part, own in self._shares(names))
