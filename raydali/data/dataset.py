"""The dataset that users hold, and the ways to combine it."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.data import columns
from raydali.data.arrays import Arrays, Column
from raydali.data.fields import Field, whole
from raydali.data.joined import Joined
from raydali.data.samples import Query, Samples
from raydali.data.source import read
from raydali.data.views import Extended, Renamed, Selected
from raydali.errors import ArgumentError, BadRowsError, DatasetError
from raydali.graph.arguments import conform, require_integer
from raydali.order.mixtures import Blend, Mixture, Passes, Rounds

_LONGEST_EPOCH = 1 << 40  # Places in a mix's stream must fit int64 for millions of epochs.


class Dataset:
    """A length and named fields, reached by number. The functions of `raydali.data` make one.

    It never changes: each method returns another, and reads no field but those that it names.

    A label is an int64 of shape (), but a table's columns keep their types. A sample that lacks a field which
    is read is a bad sample. In tables, lists and archives, `ds[i]` has None for that field, and
    `filter(pc.field(name).is_valid())` leaves the sample out.
    """

    def __init__(self, samples: Samples, mixture: Mixture | None = None) -> None:
        self._samples, self._mixture = samples, mixture

    def __len__(self) -> int:
        return len(self._samples) if self._mixture is None else self._mixture.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        """A sample's bytes, strings, numbers and arrays, with None for those that it lacks.

        A mix gives the samples of its first epoch, unshuffled.
        """
        if not hasattr(type(index), "__index__"):
            raise TypeError(
                f"A dataset is indexed by one number, not {index!r:.80}. Use select() or column()."
            )
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"There is no sample {index} among {len(self)}.")
        indices = self._indices(np.array([index % len(self)]))
        try:
            return self._items(self.fields, indices)
        except BadRowsError:  # Each field alone tells whether it is absent or bad.
            return {name: self._item_or_none(name, indices) for name in self.fields}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        mixed = "" if self._mixture is None else f" an epoch, mixed from {len(self._samples):,}"
        fields = ", ".join(f"{name}: {self._samples.fields[name]}" for name in self.fields)
        return f"Dataset({len(self):,} samples{mixed}; {fields})"

    @property
    def fields(self) -> list[str]:
        return self._samples.readable

    @property
    def class_names(self) -> list[str] | None:
        """What each label stands for: in the field `label`, or else in the first that knows."""
        named = (self._samples.fields[name].class_names for name in sorted(self.fields, key="label".__ne__))
        return next((list(names) for names in named if names is not None), None)

    def column(self, name: str) -> HostArray:
        """One field of every sample. An absent number is NaN, and any other absent value is None."""
        self._samples.field(name)
        values = self._samples.column(name, self._indices(np.arange(len(self))))
        return np.asarray(whole(values).to_numpy(zero_copy_only=False, writable=True))

    def select(self, indices: Sequence[int] | HostArray) -> Dataset:
        """The samples at these places, in this order."""
        places = np.asarray(indices)
        if places.ndim != 1 or not len(places) or places.dtype.kind not in "iu":
            raise ArgumentError(
                f"select() takes one or more whole numbers, but got {indices!r:.80}. Booleans go to filter()."
            )
        for place in places[(places < -len(self)) | (places >= len(self))][:1]:
            raise ArgumentError(f"There is no sample {place} among {len(self)}.")
        rows = self._indices(places.astype(np.int64) % len(self))
        self._samples.require_true_numbers(int(rows.max()) + 1)
        return Dataset(Selected(self._samples, rows))

    def filter(self, condition: Any) -> Dataset:
        """The samples for which a `pyarrow.compute` expression, or an array of booleans, is true."""
        import pyarrow.compute as pc

        if isinstance(condition, pc.Expression):
            kept, shown = columns.matching(self._samples, condition), f"filter {condition}"
        else:
            kept, shown = np.asarray(condition), "filter"
            if kept.dtype != np.bool_ or kept.shape != (len(self),):
                raise ArgumentError(
                    f'filter() takes an expression such as pc.field("score") > 5, or {len(self)} booleans, '
                    f"but got {f'{kept.dtype} of shape {kept.shape}' if kept.ndim else repr(condition):.80}."
                )
            self._require_unmixed("Filter by an array")
            self._samples.require_true_numbers(len(self))
        if not kept.any():
            raise DatasetError(f"The {shown} leaves none of the {len(self._samples):,} samples.")
        return self._narrowed(kept)

    def split(self, fractions: Sequence[float], seed: int = 0, by: str | None = None) -> list[Dataset]:
        """Disjoint datasets that hold about these fractions of the samples, and all of them together.

        A hash of each sample's name decides, or of its field `by`, so it keeps its side as others are added.

        A file's name is its path as listed, and a row's or a record's is its file's name and its place there.
        A split can be split again with the same seed. For that, a dataset with a part that was split before
        draws all its sides afresh, so add such a part after splitting the others.
        """
        shares: tuple[float, ...] = conform("fractions", fractions, Sequence[float])
        if len(shares) < 2 or not (min(shares) > 0 and math.isclose(sum(shares), 1, abs_tol=1e-6)):
            raise ArgumentError(
                f"`fractions` must be two or more, above 0, that add up to 1: {list(shares)}."
            )
        sides = columns.sides(self._samples, shares, require_integer("seed", seed, 0), by)
        for side in (side for side in range(len(shares)) if side not in sides):
            raise DatasetError(
                f"None of the {len(sides):,} samples falls in the fraction {shares[side]:g} of the split"
                + ("" if by is None else f" by {by!r}")
                + ". Make that fraction larger, or try another `seed`."
            )
        return [self._narrowed(sides == side, is_split=True) for side in range(len(shares))]

    def rename(self, /, **new_names: str) -> Dataset:
        """Gives fields other names, as in `rename(jpg="image")`."""
        for old, new in new_names.items():
            self._samples.field(old)
            conform(old, new, str)
        names = [new_names.get(name, name) for name in self.fields]
        for name in {name for name in names if names.count(name) > 1}:
            raise ArgumentError(f"Two fields would be called {name!r}. Rename the other one too.")
        return Dataset(Renamed(self._samples, new_names), self._mixture)

    def with_fields(self, /, **values: Any) -> Dataset:
        """Adds or replaces fields, each of which holds one number, array, string or bytes a sample."""
        self._require_unmixed("Add fields")
        added = {name: Column.of(name, given) for name, given in values.items()}
        for name, column in added.items():
            if len(column.values) != len(self):
                raise ArgumentError(f"`{name}` has {len(column.values)} values for {len(self)} samples.")
        self._samples.require_true_numbers(len(self))
        return Dataset(Extended(self._samples, Arrays(added)))

    def balanced(self, by: str = "label", length: int | None = None) -> Dataset:
        """A mix in which every value of the field `by` comes equally often, in epochs of `length`.

        It takes no `shuffle_window`.
        """
        self._require_unmixed("Balance")
        rounds = Rounds.of(columns.classes(self._samples, by))
        return Dataset(self._samples, Mixture(rounds, _epoch_length(length, len(self))))

    def _indices(self, places: Ints) -> Ints:
        return places if self._mixture is None else self._mixture.indices(0, 0, places, shuffle=False)

    def _items(self, names: Sequence[str], indices: Ints) -> dict[str, Any]:
        batches = read(self._samples, Query(names, indices))
        return {name: _item(batch, self._samples.fields[name]) for name, batch in batches.items()}

    def _item_or_none(self, name: str, indices: Ints) -> Any:
        try:
            return self._items([name], indices)[name]
        except BadRowsError as error:
            if self._samples.column(name, indices).null_count:
                return None
            raise self._samples.blame(error, indices) from None

    def _narrowed(self, kept: HostArray, is_split: bool = False) -> Dataset:
        """A mix keeps its weights, and its epoch shrinks as its samples do."""
        samples, mixture = Selected(self._samples, kept, is_split), self._mixture
        if mixture is not None:
            mixture = Mixture(mixture.stream.narrowed(kept), max(len(self) * len(samples) // len(kept), 1))
        return Dataset(samples, mixture)

    def _require_unmixed(self, action: str) -> None:
        if self._mixture is not None:
            raise ArgumentError(
                f"{action} before mix() or balanced(), whose results have other samples in each epoch."
            )


def concat(parts: Sequence[Dataset]) -> Dataset:
    """The parts' samples, one part after another, with the fields that all share.

    If one part has all the classes, its numbering is kept, and otherwise the names are numbered in byte
    order. A part without class names keeps its numbers.
    """
    for part in (parts := _checked(parts)):
        part._require_unmixed("Concatenate")
    return Dataset(Joined([part._samples for part in parts]))


def mix(parts: Sequence[Dataset], weights: Sequence[float], length: int | None = None) -> Dataset:
    """Draws on the parts in proportion to `weights`, in every stretch of an epoch.

    A part repeats a sample only after all its others have come, across epochs too. An epoch has `length`
    positions, by default the sum of the parts' lengths.

    A bad sample is replaced from its own part, and a batch's "index" counts through the parts' samples. A mix
    can be renamed, split, filtered by an expression and mixed again. It keeps its weights, and its epoch
    shrinks with its samples. `ds[i]` and `select` see its first epoch, unshuffled, and so would PyTorch's own
    `DataLoader` in every epoch, unlike raydali's.
    """
    parts, shares = _checked(parts), conform("weights", weights, Sequence[float])
    if len(shares) != len(parts):
        raise ArgumentError(f"`weights` has {len(shares)} values for {len(parts)} parts.")
    if not (min(shares) >= 0 and 0 < sum(shares) < math.inf):
        raise ArgumentError(f"`weights` must be finite, not negative and not all zero: {list(shares)}.")
    streams = tuple(Passes(len(part)) if part._mixture is None else part._mixture.stream for part in parts)
    mixture = Mixture(Blend(streams, shares), _epoch_length(length, sum(map(len, parts))))
    return Dataset(Joined([part._samples for part in parts]), mixture)


def stored(samples: Samples, where: Any) -> Dataset:
    """The dataset that a format has opened."""
    if not len(samples):
        raise DatasetError(f"There are no samples in {where}.")
    return Dataset(samples)


def insides(dataset: Dataset) -> tuple[Samples, Mixture | None]:
    """For readers: the samples, and for a mix, which of them each position takes."""
    return dataset._samples, dataset._mixture


def _checked(parts: Sequence[Dataset]) -> tuple[Dataset, ...]:
    found: tuple[Dataset, ...] = conform("parts", parts, Sequence[Dataset])
    if not found:
        raise ArgumentError("`parts` is empty. Give at least one dataset.")
    return found


def _epoch_length(given: int | None, default: int) -> int:
    if (length := default if given is None else require_integer("length", given, 1)) > _LONGEST_EPOCH:
        raise ArgumentError(f"`length` must be at most {_LONGEST_EPOCH:,}, but is {length:,}.")
    return length


def _item(batch: Batch, field: Field) -> Any:
    if field.is_bytes:
        return batch.texts()[0] if field.is_text else batch.data.tobytes()
    return batch.sample(0) if field.rank else batch.data[0].item()
