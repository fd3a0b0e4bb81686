"""The type of a field, and its values as Arrow arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.sources.source import Allocate, Unread, filled
from raydali.sources.storage.ragged import starts_of
from raydali.sources.storage.row_faults import Faults


@dataclass(frozen=True)
class Field:
    """What each sample holds under one name.

    Attributes:
        dtype: The type of its values.
        rank: Its number of axes. Bytes and text are 1-D uint8.
        is_text: Whether those bytes are UTF-8.
        layout: As in `Batch`.
        class_names: What its values stand for, where they are labels.
        stored_type: What a filter sees, where that is a table's own Arrow type.
        problem: Why it cannot be read, if so.
    """

    dtype: np.dtype[Any]
    rank: int
    is_text: bool = False
    layout: str = ""
    class_names: Sequence[str] | None = None
    stored_type: Any = None
    problem: str | None = None

    @property
    def is_bytes(self) -> bool:
        """Whether it is bytes or text."""
        return self.rank == 1 and self.dtype == np.uint8

    @property
    def arrow_type(self) -> Any:
        import pyarrow as pa

        if self.stored_type is not None:
            return self.stored_type
        if self.is_bytes:
            return pa.large_string() if self.is_text else pa.large_binary()
        found = pa.from_numpy_dtype(self.dtype)
        for _ in range(self.rank):
            found = pa.large_list(found)
        return found

    def __str__(self) -> str:
        if self.is_bytes:
            return "text" if self.is_text else "bytes"
        classes = "" if self.class_names is None else f" of {len(self.class_names):,} classes"
        return (f"{self.rank}-D " if self.rank else "") + f"{self.dtype}{classes}"


BYTES, TEXT = Field(np.dtype(np.uint8), 1), Field(np.dtype(np.uint8), 1, is_text=True)
INTEGER = Field(np.dtype(np.int64), 0)


def conformed(found: Batch | Unread, name: str, field: Field, allocate: Allocate) -> Batch | Unread:
    """With the field's dtype and rank. Most formats store one label as a list of one."""
    if found.dtype == field.dtype and found.shapes.shape[1] == field.rank:
        return found
    batch, faults = filled(found, allocate), Faults()
    with np.errstate(invalid="ignore"):
        data = batch.data.astype(field.dtype, copy=False)
    if field.rank:
        return batch.with_data(data)
    faults.add(batch.shapes.prod(axis=1) != 1, f"its {name!r} is not one number, as the others' are")
    faults.raise_any()
    if field.dtype.kind != "f":
        faults.add(data != batch.data, f"its {name!r} is not a whole number, as the others' are")
        faults.raise_any()
    return Batch.from_dense(data)


def to_arrow(batch: Batch, field: Field) -> Any:
    import pyarrow as pa

    if field.is_bytes:
        buffers = [None, pa.py_buffer(batch.offsets), pa.py_buffer(np.ascontiguousarray(batch.data))]
        kind = pa.large_string() if field.is_text else pa.large_binary()
        return pa.Array.from_buffers(kind, len(batch), buffers)
    array = pa.array(batch.data)
    for axis in reversed(range(batch.ndim)):
        lengths = batch.shapes[:, axis].repeat(batch.shapes[:, :axis].prod(axis=1))
        array = pa.LargeListArray.from_arrays(starts_of(lengths), array)
    return array


def bytes_from_arrow(array: Any) -> Batch:
    """The bytes of each of an array's strings. A null has none."""
    import pyarrow as pa

    array = whole(array.cast(pa.large_binary()).fill_null(b""))
    offsets = np.frombuffer(array.buffers()[1], np.int64)[array.offset :][: len(array) + 1]
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return Batch(data, np.diff(offsets)[:, None])


def whole(array: Any) -> Any:
    """An Arrow array in one piece."""
    return array.combine_chunks() if hasattr(array, "chunks") else array


def spread_over(values: Any, is_present: HostArray) -> Any:
    """An Arrow array with these values at the places that are present, and nulls at the others."""
    import pyarrow as pa

    if is_present.all():
        return values
    if not is_present.any():
        return pa.nulls(len(is_present), values.type)
    return values.take(pa.array((is_present.cumsum() - 1).clip(0), mask=~is_present))


def is_null(array: Any) -> HostArray:
    return np.asarray(whole(array).is_null().to_numpy(zero_copy_only=False))
