"""Fields that are held in memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, HostArray, Ints
from raydali.data.fields import (
    BYTES,
    TEXT,
    Field,
    bytes_from_arrow,
    conformed,
    is_null,
    spread_over,
    to_arrow,
    whole,
)
from raydali.data.samples import Query, Samples
from raydali.errors import ArgumentError
from raydali.order.digests import digest_of
from raydali.sources.files.labels import Labels, join_labels
from raydali.sources.source import Unread, filled
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import host_bytes, starts_of
from raydali.sources.storage.row_faults import Faults
from raydali.sources.tables.columns import is_bytes, is_text


@dataclass(frozen=True, eq=False)
class Column:
    """One field's type and values, and which of those are absent, if any are."""

    field: Field
    values: Labels | Names
    nulls: HostArray | None = None

    @classmethod
    def of(cls, name: str, given: Any) -> Column:
        """A private copy of a user's numbers, arrays, strings or bytes."""
        import pyarrow as pa

        if isinstance(given, str | bytes | Mapping) or not (hasattr(given, "__len__") and np.iterable(given)):
            raise ArgumentError(f"`{name}` must be a list or an array, but is {given!r:.80}.")
        try:
            return cls._of_any(given)
        except (pa.ArrowException, ArgumentError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"`{name}` must hold numbers, arrays of one rank, strings or bytes, but {error}"
            ) from None

    @classmethod
    def _of_any(cls, given: Any) -> Column:
        import pyarrow as pa

        if isinstance(given, pa.Array | pa.ChunkedArray):
            return cls.of_arrow(given)
        if hasattr(getattr(given, "array", None), "__arrow_array__"):  # Pandas' types that hold nulls.
            return cls.of_arrow(pa.array(given))
        if len(getattr(given, "shape", ())) > 1:
            return cls._of_arrays(np.asarray(given))
        first: Any = next((item for item in given if not _is_blank(item)), None)
        if isinstance(first, str | bytes):
            return cls.of_arrow(pa.array(given, from_pandas=True))
        if np.ndim(first):
            nulls = np.array([_is_blank(item) for item in given])
            column = cls._of_arrays([first if _is_blank(item) else item for item in given])
            return replace(column, nulls=nulls if nulls.any() else None)
        values = np.asarray(given)
        return cls.of_arrow(pa.array(values)) if values.dtype == object else cls._of_arrays(values)

    @classmethod
    def _of_arrays(cls, given: Any) -> Column:
        if len(getattr(given, "shape", ())) and getattr(given, "dtype", None) != np.dtype(object):
            labels = Labels(np.array(given))
            rank = labels.values.ndim - 1
        else:
            flat, shapes = join_labels(given.tolist() if isinstance(given, np.ndarray) else given)
            labels, rank = Labels(flat, starts_of(shapes.prod(axis=1)), shapes), shapes.shape[1]
        if labels.values.dtype.kind not in "buif":
            raise TypeError(f"it holds {labels.values.dtype}.")
        dtype = labels.values.dtype.newbyteorder("=")
        return cls(Field(dtype, rank), replace(labels, values=labels.values.astype(dtype, copy=False)))

    @classmethod
    def of_arrow(cls, array: Any) -> Column:
        array = whole(array)
        array = array.dictionary_decode() if hasattr(array, "dictionary") else array
        nulls = is_null(array) if array.null_count else None
        if is_bytes(array.type):
            batch = bytes_from_arrow(array)
            return cls(TEXT if is_text(array.type) else BYTES, Labels(batch.data, batch.offsets), nulls)
        if nulls is not None:
            array = array.fill_null(array.drop_null()[0] if array.null_count < len(array) else 0)
        return replace(cls._of_arrays(array.to_numpy(zero_copy_only=False)), nulls=nulls)

    def take(self, indices: Ints) -> Batch:
        return self.values.take(indices) if isinstance(self.values, Labels) else self.values.batch(indices)


def _is_blank(item: Any) -> bool:
    """Pandas marks an absent string or array with NaN."""
    return item is None or (isinstance(item, float) and math.isnan(item))


class Arrays(Samples):
    """Columns of one length. They only ever extend other samples, which give them their names."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = dict(columns)
        self.fields = {name: column.field for name, column in columns.items()}

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())).values)

    def locate(self, query: Query) -> list[Batch | Unread]:
        faults = Faults()
        for name in query.names:
            if (nulls := self._columns[name].nulls) is not None:
                faults.add(nulls[query.indices], f"it has no {name!r}")
        faults.raise_any()
        return [self._take(name, query.indices) for name in query.names]

    def column(self, name: str, indices: Ints) -> Any:
        nulls = self._columns[name].nulls
        is_present = np.ones(len(indices), np.bool_) if nulls is None else ~nulls[indices]
        values = to_arrow(self._take(name, indices[is_present]), self.fields[name])
        return spread_over(values, is_present)

    def _take(self, name: str, indices: Ints) -> Batch:
        found = conformed(self._columns[name].take(indices), name, self.fields[name], host_bytes)
        return filled(found, host_bytes)

    def describe(self, index: int) -> str:
        return f"sample {index}"

    def hashes(self, indices: Ints) -> NDArray[np.uint64]:
        return indices.astype(np.uint64)

    def fingerprint(self) -> str:
        return str(len(self))

    def contents(self, names: Sequence[str]) -> str:
        """Names may be paths, which move with the data. The fingerprint covers the rest of them."""
        columns = (self._columns[name].values for name in names)
        return digest_of(values.digest().encode() for values in columns if isinstance(values, Labels))
