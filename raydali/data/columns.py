"""Works out one value for every sample from a few of their fields, and reads no others."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.data.fields import bytes_from_arrow, is_null, whole
from raydali.data.samples import Samples
from raydali.errors import ArgumentError, DatasetError
from raydali.order.splits import hashes_of, sides_of


def matching(samples: Samples, expression: Any) -> HostArray:
    """Whether each sample makes an Arrow expression true."""
    import pyarrow as pa

    names, kept = _names_in(expression, samples), np.zeros(len(samples), np.bool_)
    for indices in samples.chunks(names):
        try:
            table = pa.table([indices, *(samples.column(name, indices) for name in names)], ["", *names])
            kept[table.filter(expression).column(0).to_numpy()] = True
        except pa.ArrowException as error:
            raise ArgumentError(f"The filter {expression} failed: {error}") from None
    return kept


def _names_in(expression: Any, samples: Samples) -> list[str]:
    """An expression does not tell its fields, so these are the ones without which it cannot be bound."""
    import pyarrow as pa

    def failure(names: Sequence[str]) -> str | None:
        schema = pa.schema([("", pa.int64()), *((name, samples.fields[name].arrow_type) for name in names)])
        try:
            schema.empty_table().filter(expression)
        except pa.ArrowException as error:
            return str(error).partition("\n")[0].partition(" in : int64")[0]
        return None

    text = str(expression)
    mentioned = [name for name in samples.fields if name and name in text]
    if reason := failure(mentioned):
        held = ", ".join(f"{name} ({samples.fields[name]})" for name in samples.readable)
        raise ArgumentError(f"The filter {text} does not fit the dataset: {reason}. Its fields are: {held}.")
    names = [name for name in mentioned if failure([other for other in mentioned if other != name])]
    for name in names:
        if samples.fields[name].stored_type is None:  # Arrow can judge a column that no batch could hold.
            samples.field(name)
    return names


def sides(samples: Samples, fractions: Sequence[float], seed: int, by: str | None) -> HostArray:
    """The side of a split that each sample falls on."""
    if by is None:
        hashes = (samples.hashes(indices) for indices in samples.chunks())
    else:
        hashes = (hashes_of(bytes_from_arrow(_keys(by, values))) for values in _complete(samples, by))
    narrow = np.min_scalar_type(len(fractions))
    return np.concatenate([sides_of(some, fractions, seed, samples.depth).astype(narrow) for some in hashes])


def classes(samples: Samples, name: str) -> HostArray:
    """A number for each sample, which is equal where this field is."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = pa.chunked_array(list(_complete(samples, name)))
    return np.asarray(whole(pc.rank(values, tiebreaker="dense")).to_numpy())


def numbers(samples: Samples, name: str) -> HostArray:
    """Each sample's value of a field that is one number."""
    if samples.field(name).rank:
        raise ArgumentError(f"The field {name!r} is {samples.fields[name]}, where one number is due.")
    return np.concatenate([some.to_numpy(zero_copy_only=False) for some in _complete(samples, name)])


def _complete(samples: Samples, name: str) -> Iterator[Any]:
    """The values of a field that every sample has one of."""
    if (field := samples.field(name)).rank and not field.is_bytes:
        raise ArgumentError(f"The field {name!r} is {field}, where one value a sample is due.")
    for indices in samples.chunks([name]):
        values = whole(samples.column(name, indices))
        _require_present(samples, name, indices[is_null(values)])
        yield values


def _require_present(samples: Samples, name: str, absent: Ints) -> None:
    if len(absent):
        raise DatasetError(
            f"{samples.describe(int(absent[0]))} has no {name!r}. Leave such samples out with "
            f"filter(pc.field({name!r}).is_valid())."
        )


def _keys(name: str, values: Any) -> Any:
    """Numbers as their digits, so that an id keeps its side however a format stores it."""
    import pyarrow as pa

    if not pa.types.is_primitive(values.type):
        return values
    try:
        is_narrow = pa.types.is_temporal(values.type) and values.type.bit_width == 32
        wide = values if pa.types.is_integer(values.type) else values.cast("int32" if is_narrow else "int64")
    except pa.ArrowInvalid:
        raise ArgumentError(
            f"`by` needs ids, such as whole numbers or text, but {name!r} has others."
        ) from None
    return wide.cast(pa.large_string())
