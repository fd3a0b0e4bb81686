"""Tar archives, with a field for each kind of member."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, HostArray, Ints
from raydali.data.dataset import Dataset, stored
from raydali.data.fields import BYTES, INTEGER, TEXT, Field, spread_over, to_arrow
from raydali.data.formats.json_members import JsonValue, json_values
from raydali.data.formats.outputs import Outputs, Path, Paths, index_folder, listed
from raydali.data.samples import Query
from raydali.errors import ArgumentError, DatasetError
from raydali.graph.arguments import conform
from raydali.jit import brief
from raydali.order.splits import hashes_of
from raydali.sources.records.side_index import locate_indexes
from raydali.sources.records.tar_layout import NUMBERED_NAME
from raydali.sources.records.tar_samples import Components, extensions_in
from raydali.sources.records.webdataset import WebdatasetSource, locate_archives
from raydali.sources.source import Unread, filled
from raydali.sources.storage.containers import spread
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ragged import host_bytes
from raydali.sources.storage.row_faults import Faults

_KINDS = {"cls": INTEGER, "cls2": INTEGER, **dict.fromkeys(("txt", "text", "caption", "json"), TEXT)}
_PROBED_DOCUMENTS = 256
_KEY = "name"
_SPACES, _MINUS, _ZERO = tuple(b" \t\n\v\f\r"), ord("-"), ord("0")


def webdataset(
    path: Paths,
    *,
    ext: str | Sequence[str] | None = None,
    json_types: Mapping[str, type] | None = None,
    index_paths: Paths | None = None,
    dotted_names: bool | None = None,
    index: Path | None = None,
) -> Dataset:
    """A field for each extension, and `name`. `cls` is an integer, `txt` text, and `json.score` a key.

    A `NaN` or `Infinity` in JSON counts as lacking.

    Args:
        path: A file, a folder, a glob, a brace range, or a list of these.
        ext: The extensions to take, by default those in the first archive. "jpg;png" is one field, `jpg`.
        json_types: The type of keys that a few hundred samples do not show, as in `{"json.score": float}`.
        index_paths: As in `fn.readers.webdataset`.
        dotted_names: As there.
        index: As there.
    """
    locations, indexes = locate_archives(listed("path", path)), listed("index_paths", index_paths) or None
    extensions = extensions_in(
        listed("ext", ext, str) or _extensions_of(locations, indexes, index_folder(index))
    )
    components = Components(extensions, dotted_names=conform("dotted_names", dotted_names, bool | None))
    source = WebdatasetSource(locations, indexes, components, [BYTES.dtype] * len(extensions), index, None)
    outputs = {}
    for number, choices in enumerate(extensions):
        if len(source.holders(number, files=1 if ext is None else None)):
            outputs[choices[0]] = number
        elif ext is not None:
            raise source.absent(number)
    return stored(_Members(source, outputs, conform("json_types", json_types or {}, Mapping)), path)


def _extensions_of(
    locations: Sequence[Location], index_paths: Sequence[str] | None, index: Path | None
) -> list[str]:
    """Those in the first archive that has any. The number in `img.1.jpg` belongs to the sample's name."""
    indexes = None if index_paths is None else locate_indexes(index_paths, locations)
    for number, location in enumerate(locations):
        own = None if indexes is None else [indexes[number].path]
        if found := WebdatasetSource([location], own, Components(()), (), index, None).found_extensions:
            return list(dict.fromkeys(NUMBERED_NAME.sub("", extension) for extension in found))
    raise DatasetError(f"There are no samples in {locations[0].path}.")


class _Members(Outputs[WebdatasetSource]):
    def __init__(
        self, source: WebdatasetSource, outputs: Mapping[str, int], types: Mapping[str, type]
    ) -> None:
        self._numbers, fields = dict(outputs), dict[str, Field]()
        self._values: dict[str, JsonValue] = {}
        for member, number in outputs.items():
            kind = member.rpartition(".")[2].lower()
            fields[member] = _KINDS.get(kind, BYTES)
            if kind == "json":
                holders = source.holders(number)
                if source.blocks is not None:  # Only one archive is unpacked for this.
                    holders = holders[holders < source.blocks[source.blocks > holders[0]][0]]
                probed = source.members([number], holders[spread(len(holders), _PROBED_DOCUMENTS)])[0]
                values = json_values(member, filled(probed, host_bytes), types, source.describe(holders[0]))
                self._values.update(values)
                self._numbers.update(dict.fromkeys(values, number))
                fields.update({name: value.field for name, value in values.items()})
        for name in types.keys() - self._values.keys():
            raise ArgumentError(
                f"`json_types` has {name!r}, which lies in no JSON member of {list(outputs)}."
            )
        super().__init__(source, {**fields, _KEY: fields.get(_KEY, TEXT)})

    def hashes(self, indices: Ints) -> NDArray[np.uint64]:
        return hashes_of(self._source.keys(indices, in_bulk=True))

    def _outputs(self, query: Query) -> Mapping[str, Batch | Unread]:
        names, faults = [name for name in query.names if name in self._numbers], Faults()
        numbers = list(dict.fromkeys(self._numbers[name] for name in names))
        members = dict(zip(numbers, self._source.members(numbers, query.indices), strict=True))
        for name in names:
            if not members[self._numbers[name]].shapes.all():
                faults.add(~self._source.holds(self._numbers[name], query.indices), f"it has no {name!r}")
        faults.raise_any()
        found: dict[str, Batch | Unread] = {}
        if len(names) < len(query.names):
            found[_KEY] = self._source.keys(query.indices)
        for name in names:
            found[name] = member = members[self._numbers[name]]
            if name in self._values:
                found[name] = self._values[name].batch(member)
            elif self.fields[name] == INTEGER:
                found[name] = _integers(name, filled(member, host_bytes))
        return found

    def column(self, name: str, indices: Ints) -> Any:
        import pyarrow as pa

        if name not in self._numbers:
            return pa.chunked_array([to_arrow(self._source.keys(indices, in_bulk=True), TEXT)])
        is_present = self._source.holds(number := self._numbers[name], indices)
        indices = indices[is_present]
        if name not in self._values:
            return spread_over(super().column(name, indices), is_present)
        value = self._values[name]
        found = self._in_runs(
            name, indices, lambda some: value.column(self._source.members([number], some)[0])
        )
        return spread_over(found, is_present)


def _integers(name: str, digits: Batch) -> Batch:
    """Arrow could do this, but loading it would delay each actor's first batch."""
    faults, numbers = Faults(), np.zeros(len(digits), np.int64)
    faults.add(~_parse(digits.data, digits.offsets, numbers), f"its {name!r} is not a whole number")
    faults.raise_any()
    return Batch.from_dense(numbers)


@brief
def _parse(text: HostArray, offsets: Ints, numbers: Ints) -> HostArray:
    """Returns whether each is up to 18 digits, perhaps after a minus, with only white space round them."""
    is_number = np.zeros(len(numbers), np.bool_)
    for row in range(len(numbers)):
        start, stop = offsets[row], offsets[row + 1]
        while start < stop and text[start] in _SPACES:
            start += 1
        while start < stop and text[stop - 1] in _SPACES:
            stop -= 1
        sign = -1 if start < stop and text[start] == _MINUS else 1
        start += sign < 0
        is_number[row] = 0 < stop - start <= 18
        for at in range(start, stop):
            digit = np.int64(text[at]) - _ZERO
            is_number[row] &= 0 <= digit <= 9
            numbers[row] = 10 * numbers[row] + sign * digit
    return is_number
