"""Numbers that go with each sample."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import ArgumentError
from raydali.order.digests import digest_of
from raydali.sources.storage.ragged import runs, starts_of

_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True, eq=False)
class Labels:
    """One array a sample.

    Attributes:
        values: The samples' arrays, stacked or, with `starts`, joined along their first axis.
        starts: Where each sample's rows start, followed by where the last one's end.
        shapes: Each sample's shape, where they differ in more than their first axis; `values` is then flat.
    """

    values: HostArray
    starts: Ints | None = None
    shapes: Ints | None = None

    @classmethod
    def numbered(cls, count: int) -> Labels:
        return cls(np.arange(count, dtype=np.int32)[:, None])

    @classmethod
    def of(cls, labels: Any) -> Labels:
        """What a user passed. Python's numbers become int32 or float32, and arrays keep their dtype."""
        if isinstance(labels, str | bytes) or not hasattr(labels, "__len__") or not np.iterable(labels):
            raise ArgumentError(f"`labels` must be a list or an array, but is {labels!r:.80}.")
        starts = shapes = None
        try:
            values = np.array(labels) if isinstance(labels, list | tuple) else np.asarray(labels).copy()
        except ValueError:
            values, shapes = join_labels(labels)
            starts = starts_of(shapes.prod(axis=1))
        if values.dtype.kind not in "buif":
            raise ArgumentError(
                f"`labels` must be numbers, but holds {values.ravel()[:1].tolist()}. Text labels can be "
                "numbered with np.unique(labels, return_inverse=True), or given in a `file_list`."
            )
        first: Any = labels
        while isinstance(first, list | tuple | range) and len(first):
            first = next((item for item in first if np.size(item)), first[0])
        is_python = type(first) in (int, float)
        if values.dtype == np.float64 and is_python:
            values = values.astype(np.float32)
        elif values.dtype == np.int64 and (is_python or (values.ndim == 1 and starts is None)):
            values = narrowed(values)  # DALI's labels are int32, and are often given as NumPy's default.
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        return cls(values[:, None] if values.ndim == 1 and starts is None else values, starts, shapes)

    def __len__(self) -> int:
        return len(self.values) if self.starts is None else len(self.starts) - 1

    def take(self, indices: Ints) -> Batch:
        if self.starts is None:
            return Batch.from_dense(self.values[indices])
        counts = self.starts[indices + 1] - self.starts[indices]
        data = self.values[runs(self.starts[indices], counts)].ravel()
        if self.shapes is not None:
            return Batch(data, self.shapes[indices])
        inner = np.tile(np.array(self.values.shape[1:], np.int64), (len(indices), 1))
        return Batch(data, np.column_stack([counts, inner]))

    def reordered(self, order: Ints) -> Labels:
        if self.starts is None:
            return Labels(self.values[order])
        counts = np.diff(self.starts)[order]
        shapes = None if self.shapes is None else self.shapes[order]
        return Labels(self.values[runs(self.starts[order], counts)], starts_of(counts), shapes)

    def digest(self) -> str:
        arrays = [array for array in (self.values, self.starts, self.shapes) if array is not None]
        return digest_of(piece for array in arrays for piece in stored_pieces(array))


def stored_pieces(array: HostArray) -> list[bytes | memoryview]:
    """An array's type, shape and values, as the same bytes on any machine."""
    stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return [f"{stored.dtype.str}{array.shape}".encode(), stored.reshape(-1).view(np.uint8).data]


def narrowed(integers: HostArray) -> HostArray:
    """As int32 if they all fit, else as int64."""
    fits = integers.min(initial=0) >= _INT32.min and integers.max(initial=0) <= _INT32.max
    return integers.astype(np.int32 if fits else np.int64)


def join_labels(labels: Any) -> tuple[HostArray, Ints]:
    """Labels of different shapes, flat and end to end. An empty list stands for no values of any rank."""
    try:
        arrays = [np.atleast_1d(label) for label in labels]
        filled = [array.ravel() for array in arrays if array.size] or [arrays[0].ravel()]
        model = max(arrays, key=lambda array: array.ndim)
        shapes = [(0, *model.shape[1:]) if array.shape == (0,) else array.shape for array in arrays]
        return np.concatenate(filled), np.array(shapes, np.int64)
    except ValueError:
        raise ArgumentError("each of `labels` must be an array, and all must have one rank.") from None
