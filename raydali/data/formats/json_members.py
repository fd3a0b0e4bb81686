"""The values inside the JSON members of tar archives. Arrow parses a whole batch of those at once."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.data.fields import Field
from raydali.data.formats.tables import fields_in
from raydali.errors import ArgumentError, BadRowsError
from raydali.sources.source import Unread
from raydali.sources.storage.ragged import gather, starts_of
from raydali.sources.storage.row_faults import Faults
from raydali.sources.tables.columns import FAULTS, cells_of, route_to, values_of

_TYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}


@dataclass(frozen=True, eq=False)
class JsonValue:
    """One key's values.

    Attributes:
        name: The field, such as "json.score".
        field: Its type.
        member: The extension of its member.
        struct: The Arrow type of a document that holds nothing else.
    """

    name: str
    field: Field
    member: str
    struct: Any

    def column(self, documents: Unread) -> Any:
        return values_of(self._parsed(documents), self.name).cast(self.field.arrow_type)

    def batch(self, documents: Unread) -> Batch:
        (data, table), faults = cells_of(self._parsed(documents), self.name), Faults()
        for code, fault in FAULTS.items():
            faults.add(table[:, 0] == code, f"its {self.name!r} {fault}")
        faults.raise_any()
        shapes = table[:, 1:].copy()
        cells = gather(data.ctypes.data + table[:, 0], shapes.prod(axis=1) * self.field.dtype.itemsize)
        return Batch(cells.data.view(self.field.dtype), shapes)

    def _parsed(self, documents: Unread) -> Any:
        """A record batch whose only column is the member."""
        import pyarrow as pa

        starts = starts_of(documents.shapes[:, 0] + 1)
        text = np.full(starts[-1], ord("\n"), np.uint8)
        documents.fill(text.ctypes.data + starts[:-1])
        has_constants = any(
            word in text.tobytes() for word in (b"NaN", b"Infinity")
        )  # Some Arrows take them.
        if has_constants or isinstance(table := self._table(text, starts), str):
            strict = [self._strict(document.tobytes()) for document in np.split(text, starts[1:-1])]
            text, starts = np.frombuffer(b"".join(strict), np.uint8), starts_of(np.array([*map(len, strict)]))
            table = self._table(text, starts)
        if isinstance(table, str):  # Parsing them one by one tells whose fault it is.
            each = (self._table(text, starts[row : row + 2]) for row in range(len(starts) - 1))
            reasons = {row: found for row, found in enumerate(each) if isinstance(found, str)}
            raise BadRowsError(reasons or dict.fromkeys(range(len(starts) - 1), table))
        return pa.record_batch([table.to_struct_array().combine_chunks()], [self.member])

    def _strict(self, document: bytes) -> bytes:
        """This key alone, without what Python writes and Arrow refuses, such as NaN and half an emoji."""
        if (found := _loaded(document)) is None:
            return document
        key = self.struct.field(0).name
        return json.dumps({key: found.get(key)}).encode() + b"\n"

    def _table(self, text: HostArray, starts: Ints) -> Any:
        """The documents that start at these places, or as a string, why they cannot be parsed."""
        import pyarrow as pa
        from pyarrow import json as arrow_json

        reading = arrow_json.ReadOptions(use_threads=False, block_size=int(starts[-1] - starts[0]) + 1)
        parsing = arrow_json.ParseOptions(pa.schema(self.struct), True, "ignore")
        try:
            table = arrow_json.read_json(pa.BufferReader(text[starts[0] : starts[-1]]), reading, parsing)
        except pa.ArrowInvalid as error:
            return f"it has no JSON in which {self.name!r} is {self.field} (see `json_types`): {error}"
        return table if len(table) == len(starts) - 1 else f"its {self.member} is not one JSON object"


def json_values(member: str, probed: Batch, types: Mapping[str, type], where: str) -> dict[str, JsonValue]:
    """Those that the probed documents hold, and those of this member that the user has given `types`."""
    import pyarrow as pa

    documents = [found for sample in probed.samples() if (found := _loaded(sample.tobytes())) is not None]
    keys = []
    for key in dict.fromkeys(key for document in documents for key in document):
        with contextlib.suppress(pa.ArrowException, OverflowError):  # Values of several types make no field.
            keys.append((key, pa.array([document.get(key) for document in documents]).type))
    schema = pa.schema([(member, pa.struct(keys))])
    values = {}
    for name, field in fields_in(schema, where).items() if keys else ():
        route = route_to(schema, name)[0][1:]
        values[name] = JsonValue(name, field, member, _only(schema.field(0).type, route))
    for name, kind in types.items():
        if name.startswith(f"{member}."):
            if kind not in _TYPES:
                raise ArgumentError(f"`json_types` takes bool, int, float or str, but {name!r} is {kind!r}.")
            struct = pa.type_for_alias(_TYPES[kind])
            for key in reversed(name[len(member) + 1 :].split(".")):
                struct = pa.struct([(key, struct)])
            values[name] = JsonValue(
                name, fields_in(pa.schema([(member, struct)]), where)[name], member, struct
            )
    return values


def _loaded(document: bytes) -> dict[str, Any] | None:
    """None unless it is a JSON object. It has nulls for NaN and infinities, and "?" for half a character."""
    with contextlib.suppress(ValueError, RecursionError):  # It is a bad sample, once it is read.
        found = json.loads(document, parse_constant=lambda _: None)
        if b"\\ud" in document.lower():
            found = json.loads(json.dumps(found, ensure_ascii=False).encode(errors="replace"))
        return found if isinstance(found, dict) else None
    return None


def _only(arrow_type: Any, route: list[str]) -> Any:
    """The type without the keys that lie off this route, so that their values cannot fail the parse."""
    import pyarrow as pa

    if not route:
        return arrow_type
    if pa.types.is_list(arrow_type):
        return pa.list_(_only(arrow_type.value_type, route))
    return pa.struct([(route[0], _only(arrow_type.field(route[0]).type, route[1:]))])
