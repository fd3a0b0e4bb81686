"""Samples whose fields are the outputs of a source."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, Ints
from raydali.data.arrays import Arrays, Column
from raydali.data.fields import TEXT, Field, conformed
from raydali.data.samples import Query, Samples, Storage
from raydali.errors import BadRowsError, DatasetError
from raydali.graph.arguments import conform
from raydali.order.splits import hashes_of, hashes_of_rows
from raydali.sources.source import Source, Unread
from raydali.sources.storage.containers import ContainerSource, probed
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import host_bytes
from raydali.sources.tables.partitions import partitions_of

S = TypeVar("S", bound=Source)
Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path]
_PROBED_SAMPLES = 64


class Outputs(Samples, Generic[S]):
    """A field for each output. Samples without `keys` are named by their file and their place in it."""

    def __init__(self, source: S, fields: Mapping[str, Field], keys: Names | None = None) -> None:
        self._source, self.fields, self._keys = source, fields, keys

    def _source_of(self, names: Sequence[str]) -> S:
        """The source that reads these fields."""
        return self._source

    def _outputs(self, query: Query) -> Mapping[str, Batch | Unread]:
        return dict(zip(self.fields, self._source.locate(query.indices, query.allocate), strict=True))

    def __len__(self) -> int:
        return len(self._source)

    def for_reader(self, streaming: bool) -> Samples:
        return self._with(_source=self._source.for_reader(streaming))

    def require_true_numbers(self, stop: int) -> None:
        self._source.require_true_numbers(stop)

    def open(self, names: Sequence[str]) -> Storage:
        source = self._source_of(names)
        return Storage(source.blocks, {id(source): source.unpacked_bytes})

    def locate(self, query: Query) -> list[Batch | Unread]:
        found = self._outputs(query)
        return [conformed(found[name], name, self.fields[name], query.allocate) for name in query.names]

    def describe(self, index: int) -> str:
        return self._source.describe(index)

    def hashes(self, indices: Ints) -> NDArray[np.uint64]:
        if self._keys is not None:
            return hashes_of(self._keys.batch(indices))
        assert isinstance(self._source, ContainerSource)
        paths, firsts = self._source.file_starts
        names = (
            "".join(f"{key}={value}/" for key, value in partitions_of(path).items()) + os.path.basename(path)
            for path in paths
        )
        files = firsts.searchsorted(indices, side="right") - 1
        return hashes_of_rows(hashes_of(Batch.from_text(names))[files], indices - firsts[files])

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    def contents(self, names: Sequence[str]) -> str:
        return self._source_of(names).contents()


def named(keys: Names) -> Arrays:
    return Arrays({"name": Column(TEXT, keys)})


def listed(name: str, given: Any, kind: Any = Path) -> tuple[Any, ...]:
    """An argument that is one value, several or None."""
    found = conform(name, given, kind | Sequence[kind] | None)
    return found if isinstance(found, tuple) else () if found is None else (found,)


def index_folder(given: Any) -> Path | None:
    """The argument `index`, which names what `raydali index` wrote."""
    found: Path | None = conform("index", given, Path | None)
    return found


def probe(source: Source) -> tuple[Batch, ...]:
    """The outputs of sound samples from all over a source, or over its first block if it is unpacked."""
    if not len(source):
        raise DatasetError("The dataset has no samples.")
    indices = probed(source, _PROBED_SAMPLES)
    while True:
        try:
            return source.read(indices, host_bytes)
        except BadRowsError as error:
            if len(error.reasons) == len(indices):
                raise DatasetError(
                    f"Cannot read {source.describe(indices[0])}: {error.reasons[0]}."
                ) from None
            indices = np.delete(indices, list(error.reasons))


def field_like(found: Batch) -> Field:
    """The type of these samples, where a list of one number is that number."""
    field = Field(found.dtype, found.ndim, layout=found.layout)
    if field.is_bytes or found.ndim != 1 or (found.shapes != 1).any():
        return field
    return replace(field, rank=0, dtype=np.dtype(np.int64) if found.dtype.kind == "i" else found.dtype)
