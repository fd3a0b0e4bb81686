"""Turns Arrow columns into ranges of bytes and shapes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.sources.storage.faults import FormatError

MISSING, UNEVEN = -1, -2
FAULTS = {
    MISSING: "is null, or holds a null",
    UNEVEN: "holds lists of unequal length, which make no array",
}
"""What a negative start means."""


class Kind(NamedTuple):
    """What a column gives for each row."""

    dtype: str
    rank: int


class Cells(NamedTuple):
    """A column's rows: `table` has each one's start in `data`, or a fault, and then its shape.

    Where a row holds only the path of its file, `data` has that path and its length is negated.
    """

    data: HostArray
    table: Ints


def kind_of(name: str, arrow_type: Any) -> Kind:
    import pyarrow as pa

    types, inner, rank = pa.types, plain_type(arrow_type), 0
    if is_file(inner) or is_bytes(inner):
        return Kind("uint8", 1)
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        if (order := arrow_type.permutation) and order != sorted(order):
            raise FormatError(
                f"its column {name!r} holds tensors whose axes are stored in the order {order}",
                "Write them in C order, as np.ascontiguousarray gives them.",
            )
        return Kind(kind_of(name, arrow_type.value_type).dtype, len(arrow_type.shape))
    while _is_list(inner):
        inner, rank = plain_type(inner.value_type), rank + 1
    if types.is_boolean(inner):
        return Kind("bool", rank)
    if types.is_integer(inner) or types.is_floating(inner):
        letter = "float" if types.is_floating(inner) else "int" if types.is_signed_integer(inner) else "uint"
        return Kind(f"{letter}{inner.bit_width}", rank)
    if types.is_temporal(inner) and inner.bit_width <= 64:
        return Kind(f"int{inner.bit_width}", rank)
    advice = "Columns of numbers, lists of numbers, bytes, strings and images can be read."
    if types.is_struct(inner):
        advice = f"Name one of its fields, such as {name + '.' + inner.field(0).name!r}."
    raise FormatError(f"its column {name!r} has the type {arrow_type}", advice)


def route_to(schema: Any, name: str) -> tuple[list[str], Any]:
    """The fields that lead to a column, which may lie in a struct as "outer.inner", and its type.

    A field of a list of structs has the type of a list of that field.
    """
    import pyarrow as pa

    def search(fields: Any, rest: str) -> tuple[list[str], Any] | None:
        for field in fields:
            if field.name == rest:
                return [rest], field.type
        for field in fields:
            outer, depth = plain_type(field.type), 0
            while _is_list(outer):
                outer, depth = plain_type(outer.value_type), depth + 1
            is_outer = pa.types.is_struct(outer) and rest.startswith(field.name + ".")
            if is_outer and (found := search(outer, rest[len(field.name) + 1 :])):
                route, arrow_type = found
                for _ in range(depth):
                    arrow_type = pa.list_(arrow_type)
                return [field.name, *route], arrow_type
        return None

    if not (found := search(schema, name)):
        raise FormatError(f"it has no column {name!r}", f"Its columns are: {', '.join(schema.names)}.")
    return found


def column_names(fields: Any, outer: str = "") -> list[str]:
    """The names that `route_to` takes for a schema: its columns, with each struct's fields in its place."""
    import pyarrow as pa

    names: list[str] = []
    for field in fields:
        inner = plain_type(field.type)
        while _is_list(inner):
            inner = plain_type(inner.value_type)
        is_outer = pa.types.is_struct(inner) and not is_file(inner)
        names += column_names(inner, f"{outer}{field.name}.") if is_outer else [outer + field.name]
    return names


def values_of(batch: Any, name: str) -> Any:
    """One column of a record batch, as an Arrow array."""
    import pyarrow as pa

    def descend(array: Any, route: list[str]) -> Any:
        array = _entered(array, route)
        if not route:
            return array
        starts = np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum())
        return pa.LargeListArray.from_arrays(starts, descend(array.flatten(), route), mask=array.is_null())

    top, *inner = route_to(batch.schema, name)[0]
    return descend(batch.column(top), inner)


def cells_of(batch: Any, name: str) -> Cells:
    """One column of a record batch. `data` is the column's own buffer wherever that holds plain values."""
    import pyarrow as pa
    import pyarrow.compute as pc

    (top, *inner), arrow_type = route_to(batch.schema, name)
    kind, array = kind_of(name, arrow_type), batch.column(top)
    array = _entered(array, inner)
    faults = np.where(_nulls(array), MISSING, 0)
    if is_file(array.type):
        array, paths = (_entered(array, [field]) for field in ("bytes", "path"))
        is_path = _nulls(array) & ~_nulls(paths)
        faults[_nulls(array) & ~is_path] = MISSING
        if is_path.any():
            array = pc.coalesce(array.cast(pa.large_binary()), paths.cast(pa.large_binary()))
    else:
        is_path = np.zeros(len(array), np.bool_)
    if is_bytes(array.type):
        if not _has_offsets(array.type):
            array = array.cast(pa.large_binary())
        offsets = _offsets(array)
        data, starts, shape = _bytes(array.buffers()[2]), offsets[:-1], [np.diff(offsets) * (1 - 2 * is_path)]
    else:
        array, starts, shape = _descend(array, inner, faults)
        data = _values(array, kind.dtype).view(np.uint8)
        starts = starts * np.dtype(kind.dtype).itemsize
        if isinstance(arrow_type, pa.FixedShapeTensorType):
            shape = [np.full_like(starts, extent) for extent in arrow_type.shape]
    table = np.column_stack([starts, *shape])
    table[faults < 0] = 0
    table[:, 0] += faults
    return Cells(data, table)


def _entered(array: Any, route: list[str]) -> Any:
    """Follows the route through structs, as far as the next list. It drops the fields that it passes."""
    array = _plain(array)
    while route and not _is_list(array.type):
        array = _plain(array.flatten()[array.type.get_field_index(route.pop(0))])
    return array


def _descend(array: Any, route: list[str], faults: Ints) -> tuple[Any, Ints, list[Ints]]:
    """The values under nested lists, and each row's first value and extents. It notes faults as it goes."""
    bounds, shape = np.arange(len(array) + 1), []

    def count_in_rows(flags: HostArray) -> HostArray:
        return np.diff(np.append(0, flags.cumsum())[bounds])

    while _is_list(array.type):
        if hasattr(array.type, "list_size"):
            offsets = (array.offset + np.arange(len(array) + 1)) * array.type.list_size
        else:
            offsets = _offsets(array)
        lengths, members = np.diff(offsets), np.diff(bounds)
        extents = np.where(
            members > 0, np.append(lengths, 0)[bounds[:-1]], getattr(array.type, "list_size", 0)
        )
        differs = np.zeros(len(lengths), np.bool_)
        differs[bounds[0] : bounds[-1]] = lengths[bounds[0] : bounds[-1]] != extents.repeat(members)
        faults[(faults == 0) & (count_in_rows(differs) > 0)] = UNEVEN
        shape.append(extents)
        array, bounds = _entered(array.values, route), offsets[bounds]
        if array.null_count:
            faults[(faults == 0) & (count_in_rows(_nulls(array)) > 0)] = MISSING
    return array, bounds[:-1], shape


def _values(array: Any, dtype: str) -> HostArray:
    if dtype == "bool":
        return np.asarray(array.fill_null(False).to_numpy(zero_copy_only=False))
    width = np.dtype(dtype).itemsize
    return _bytes(array.buffers()[1])[array.offset * width : (array.offset + len(array)) * width]


def _bytes(buffer: Any) -> HostArray:
    return np.empty(0, np.uint8) if buffer is None or not buffer.size else np.frombuffer(buffer, np.uint8)


def _offsets(array: Any) -> Ints:
    if not len(array):
        return np.zeros(1, np.int64)
    dtype = np.int64 if str(array.type).startswith("large_") else np.int32
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + 1)[array.offset :].astype(
        np.int64
    )


def _nulls(array: Any) -> HostArray:
    if not array.null_count:
        return np.zeros(len(array), np.bool_)
    return np.asarray(array.is_null().to_numpy(zero_copy_only=False))


def _plain(array: Any) -> Any:
    array = getattr(array, "storage", array)
    return array.dictionary_decode() if hasattr(array, "dictionary") else array


def plain_type(arrow_type: Any) -> Any:
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    return arrow_type.value_type if hasattr(arrow_type, "index_type") else arrow_type


def _is_list(arrow_type: Any) -> bool:
    return str(arrow_type).startswith(("list<", "large_list<", "fixed_size_list<"))


def _has_offsets(arrow_type: Any) -> bool:
    return str(arrow_type) in ("binary", "string", "large_binary", "large_string")


def is_bytes(arrow_type: Any) -> bool:
    return _has_offsets(arrow_type) or str(arrow_type).startswith(
        ("fixed_size_binary", "binary_view", "string_view")
    )


def is_text(arrow_type: Any) -> bool:
    return str(arrow_type) in ("string", "large_string", "string_view")


def is_file(arrow_type: Any) -> bool:
    """Hugging Face stores an image, or a sound, as its file's bytes and path."""
    return str(arrow_type).startswith("struct<") and {field.name for field in arrow_type} == {"bytes", "path"}
