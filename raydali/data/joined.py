"""The samples of several datasets, one after another."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, HostArray, Ints
from raydali.data.fields import Field, conformed, is_null, spread_over
from raydali.data.samples import Query, Samples, Storage
from raydali.errors import BadRowsError, DatasetError
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.sources.source import Unread, filled
from raydali.sources.storage.ragged import copy_ranges, starts_of


class Joined(Samples):
    """It has the fields that all its parts share, and merges their labels by class name."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        self._parts, self._firsts = list(parts), starts_of(np.array(list(map(len, parts))))
        self.depth = max(part.depth for part in parts)
        shared = [name for name in parts[0].fields if all(name in part.fields for part in parts)]
        self.fields = {name: _merged(name, [part.fields[name] for part in parts]) for name in shared}
        if not self.readable:
            held = "; ".join(f"part {n} has {', '.join(part.readable)}" for n, part in enumerate(parts))
            raise DatasetError(f"The parts share no field: {held}. Use rename() to make them agree.")
        self._renumberings = [
            {name: table for name in self.readable if (table := _renumbering(part, self, name)) is not None}
            for part in parts
        ]

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def for_reader(self, streaming: bool) -> Samples:
        opened = {part: part.for_reader(streaming) for part in set(self._parts)}
        return self._with(_parts=[opened[part] for part in self._parts])

    def require_true_numbers(self, stop: int) -> None:
        for first, part in zip(self._firsts.tolist(), self._parts, strict=False):
            if first < stop:
                part.require_true_numbers(min(stop - first, len(part)))

    def open(self, names: Sequence[str]) -> Storage:
        found = [part.open(names) for part in self._parts]
        sizes = [np.diff(storage.blocks) for storage in found if storage.blocks is not None]
        if not sizes:
            return Storage()
        run = int(np.concatenate(sizes).mean())  # A part without blocks is cut into runs like the others'.
        starts = [
            first + (np.arange(0, len(part), run) if storage.blocks is None else storage.blocks[:-1])
            for first, part, storage in zip(self._firsts, self._parts, found, strict=False)
        ]
        unpacked = {source: size for storage in found for source, size in storage.sizes.items()}
        return Storage(np.concatenate([*starts, [len(self)]]), unpacked)

    def locate(self, query: Query) -> list[Batch | Unread]:
        places, found, reasons = [], [], {}
        for number, rows, indices in self._shares(query.indices):
            try:
                found.append(self._locate_in(number, query._replace(indices=indices)))
            except BadRowsError as error:
                reasons.update({int(rows[row]): reason for row, reason in error.reasons.items()})
            places.append(rows)
        if reasons:
            raise BadRowsError(reasons)
        if len(found) == 1:
            return found[0]
        return [_interleaved(pieces, places) for pieces in zip(*found, strict=True)]

    def _locate_in(self, number: int, query: Query) -> list[Batch | Unread]:
        outputs = []
        for name, found in zip(query.names, self._parts[number].locate(query), strict=True):
            found = conformed(found, name, self.fields[name], query.allocate)
            if (table := self._renumberings[number].get(name)) is not None:
                found = _renumbered(filled(found, query.allocate), name, table)
            outputs.append(found)
        return outputs

    def column(self, name: str, indices: Ints) -> Any:
        import pyarrow as pa

        places, chunks = [], list[Any]()
        for number, rows, own in self._shares(indices):
            values = self._parts[number].column(name, own)
            if name in self._renumberings[number]:
                is_present = ~is_null(values)
                values = spread_over(super().column(name, indices[rows[is_present]]), is_present)
            values = values.cast(self.fields[name].arrow_type)
            chunks += getattr(values, "chunks", [values])
            places.append(rows)
        return pa.chunked_array(chunks).take(np.concatenate(places).argsort(kind="stable"))

    def describe(self, index: int) -> str:
        ((number, _, own),) = self._shares(np.array([index]))
        return self._parts[number].describe(int(own[0]))

    def hashes(self, indices: Ints) -> NDArray[np.uint64]:
        hashes = np.empty(len(indices), np.uint64)
        for number, rows, own in self._shares(indices):
            hashes[rows] = self._parts[number].hashes(own)
        return hashes

    def fingerprint(self) -> str:
        return digest_of(f"{len(part)}:{part.fingerprint()},".encode() for part in self._parts)

    def contents(self, names: Sequence[str]) -> str:
        tables = [digest_of_numbers(own[name]) for own in self._renumberings for name in names if name in own]
        return digest_of(text.encode() for text in (*(part.contents(names) for part in self._parts), *tables))

    def _shares(self, indices: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """The number of each part that has any of these samples, their rows, and their indices in it."""
        owners = self._firsts.searchsorted(indices, side="right") - 1
        for number in np.bincount(owners).nonzero()[0].tolist():
            (rows,) = (owners == number).nonzero()
            yield number, rows, indices[rows] - self._firsts[number]


def _interleaved(pieces: Sequence[Batch | Unread], places: Sequence[Ints]) -> Unread:
    """The samples of `pieces[k]` at the rows `places[k]`. Those that are unread are never copied."""
    shapes = np.empty((sum(map(len, places)), pieces[0].shapes.shape[1]), np.int64)
    for piece, rows in zip(pieces, places, strict=True):
        shapes[rows] = piece.shapes

    def fill(addresses: Ints) -> None:
        for piece, rows in zip(pieces, places, strict=True):
            if isinstance(piece, Unread):
                piece.fill(addresses[rows])
            else:
                data, starts = np.ascontiguousarray(piece.data), piece.offsets * piece.dtype.itemsize
                copy_ranges(data.ctypes.data + starts[:-1], starts[1:] - starts[:-1], addresses[rows])

    return Unread(shapes, pieces[0].dtype, fill)


def _merged(name: str, fields: Sequence[Field]) -> Field:
    """The type that holds a field of every part."""
    first, dtype = fields[0], fields[0].dtype
    if unreadable := [field for field in fields if field.problem is not None]:
        return unreadable[0]
    for number, field in enumerate(fields):
        is_alike = (field.rank, field.is_bytes, field.is_text) == (first.rank, first.is_bytes, first.is_text)
        is_rounded = (
            "f" not in field.dtype.kind + dtype.kind and np.result_type(field.dtype, dtype).kind == "f"
        )
        if not is_alike or is_rounded or len({field.layout, first.layout} - {""}) > 1:
            raise DatasetError(
                f"The field {name!r} is {first} in part 0, but {field} in part {number}. Make them agree, "
                "or rename() one if they are different things."
            )
        dtype = np.result_type(dtype, field.dtype)
    is_stored_alike = all(field.stored_type == first.stored_type for field in fields)
    return replace(
        first,
        dtype=dtype,
        class_names=_merged_class_names(name, fields),
        stored_type=first.stored_type if is_stored_alike else None,
    )


def _merged_class_names(name: str, fields: Sequence[Field]) -> Sequence[str] | None:
    """A part's own list if it holds all the classes, and otherwise all of them in byte order."""
    lists = [list(field.class_names) for field in fields if field.class_names is not None]
    if not lists:
        return None
    everything = {class_name for own in lists for class_name in own}
    merged = next((own for own in lists if set(own) == everything), sorted(everything, key=os.fsencode))
    if len(lists) < len(fields) and any(own != merged[: len(own)] for own in lists):
        number = [field.class_names for field in fields].index(None)
        raise DatasetError(
            f"The {name!r} of part {number} has no class names, and the other parts number theirs in "
            "different ways, so its numbers could mean either. Give those parts the same `class_names`."
        )
    return merged


def _renumbering(part: Samples, whole: Samples, name: str) -> Ints | None:
    """The merged label for each of a part's own, unless those are the same."""
    own, merged = part.fields[name].class_names, whole.fields[name].class_names
    if own is None or merged is None or list(own) == list(merged[: len(own)]):
        return None
    numbers = {class_name: number for number, class_name in reversed(list(enumerate(merged)))}
    return np.array([numbers[class_name] for class_name in own], np.int64)


def _renumbered(labels: Batch, name: str, table: Ints) -> Batch:
    """Negative labels, which mark samples that have no class, stay as they are."""
    values: HostArray = labels.data.astype(np.int64)
    if (unknown := np.flatnonzero(values >= len(table))).size:
        rows = labels.offsets.searchsorted(unknown, side="right") - 1
        raise BadRowsError(dict.fromkeys(rows.tolist(), f"its {name!r} is none of its {len(table)} classes"))
    return labels.with_data(np.where(values < 0, values, table[values.clip(0)]).astype(labels.dtype))
