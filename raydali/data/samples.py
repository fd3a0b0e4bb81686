"""What lies behind a dataset: numbered samples with named fields."""

from __future__ import annotations

import copy
import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, Ints
from raydali.data.fields import Field, to_arrow
from raydali.errors import ArgumentError, BadRowsError, DatasetError, SampleError
from raydali.sources.source import Allocate, Unread, filled
from raydali.sources.storage.ragged import host_bytes

SMALL_VALUES, LARGE_VALUES = 1 << 18, 1 << 10
"""How many numbers or texts, and how many files or arrays, are in memory at once."""


class Query(NamedTuple):
    """Some fields of some samples.

    Attributes:
        names: The fields, each once.
        indices: The samples.
        allocate: Makes the buffers to read into.
        upright: Whether the images will be decoded upright or as stored, which their annotations must fit.
            None leaves those as they are written.
    """

    names: Sequence[str]
    indices: Ints
    allocate: Allocate = host_bytes
    upright: bool | None = None


class Storage(NamedTuple):
    """What reading some fields unpacks into the disk cache.

    Attributes:
        blocks: As in `Source`.
        sizes: The unpacked bytes, by the id of each source, as several parts may share one.
    """

    blocks: Ints | None = None
    sizes: Mapping[int, int] = {}


class Samples(ABC):
    """It is pickled to the actors like a `Source`, and several threads read at once.

    Attributes:
        fields: Their types, by name.
        depth: How many splits in a row made it.
    """

    fields: Mapping[str, Field]
    depth = 0

    @abstractmethod
    def __len__(self) -> int: ...

    def for_reader(self, streaming: bool) -> Samples:
        """As in `Source`."""
        return self

    def _with(self, **attributes: Any) -> Samples:
        """A copy with these attributes, unless they are its own."""
        if all(vars(self)[name] == value for name, value in attributes.items()):
            return self
        vars(other := copy.copy(self)).update(attributes)
        return other

    def require_true_numbers(self, stop: int) -> None:  # noqa: B027
        """As in `Source`."""

    def open(self, names: Sequence[str]) -> Storage:
        """Indexes what a query for these fields needs, so that the actors need not."""
        return Storage()

    @abstractmethod
    def locate(self, query: Query) -> list[Batch | Unread]:
        """The values of each field, with its dtype and rank. It raises as `Source.read` does."""

    def column(self, name: str, indices: Ints) -> Any:
        """One field of these samples as an Arrow array, with nulls for the values that are absent."""

        def values(some: Ints) -> Any:
            return to_arrow(filled(self.locate(Query([name], some))[0], host_bytes), self.fields[name])

        return self._in_runs(name, indices, values)

    def _in_runs(self, name: str, indices: Ints, values: Callable[[Ints], Any]) -> Any:
        """A field as one Arrow array, from `values` of runs whose files or arrays fit in memory."""
        import pyarrow as pa

        chunks = []
        for start in range(0, len(indices), LARGE_VALUES):
            try:
                chunks.append(values(some := indices[start : start + LARGE_VALUES]))
            except BadRowsError as error:
                raise self.blame(error, some) from None
        return pa.chunked_array(chunks, None if chunks else self.fields[name].arrow_type)

    @abstractmethod
    def describe(self, index: int) -> str:
        """As in `Source`."""

    @abstractmethod
    def hashes(self, indices: Ints) -> NDArray[np.uint64]:
        """Those of the samples' names, by which they are split. They survive moving the data."""

    @abstractmethod
    def fingerprint(self) -> str:
        """As in `Source`."""

    @abstractmethod
    def contents(self, names: Sequence[str]) -> str:
        """As in `Source`, for these fields."""

    @property
    def readable(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.problem is None]

    def field(self, name: Any) -> Field:
        """The field of this name, if it can be read."""
        if not isinstance(name, str) or name not in self.fields:
            close = difflib.get_close_matches(str(name), self.readable, n=1)
            raise ArgumentError(
                f"The dataset has no field {name!r}. It has: {', '.join(self.readable)}."
                + "".join(f" Did you mean {other!r}?" for other in close)
            )
        if (problem := self.fields[name].problem) is not None:
            raise DatasetError(problem)
        return self.fields[name]

    def chunks(self, names: Sequence[str] = ()) -> Iterator[Ints]:
        """All the indices, in runs for which these fields fit in memory."""
        are_small = all(self.fields[name].is_text or not self.fields[name].rank for name in names)
        size = SMALL_VALUES if are_small else LARGE_VALUES
        for start in range(0, len(self), size):
            yield np.arange(start, min(start + size, len(self)))

    def blame(self, error: BadRowsError, indices: Ints) -> SampleError:
        row, reason = min(error.reasons.items())
        index = int(indices[row])
        return SampleError(self.describe(index), index, reason, "Mend it, or leave it out with select().")
