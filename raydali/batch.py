"""The value that flows between operators: one buffer and a table of shapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from raydali.errors import OperatorError

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""
HostArray: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Batch:
    """Samples of one dtype and rank, laid end to end in C order. Nothing writes to a finished batch.

    Attributes:
        data: The flat buffer, on the host or the GPU.
        shapes: One row a sample, int64, always on the host.
        layout: One letter an axis, such as "HWC", or "" where the axes have no names.
        is_text: Whether each sample, 1-D uint8, is the UTF-8 of a string, which users get as `str`.
    """

    data: Array
    shapes: Ints
    layout: str = ""
    is_text: bool = False

    @classmethod
    def from_dense(cls, array: Array, layout: str = "") -> Batch:
        """Wraps an array whose first axis counts the samples."""
        shapes = np.empty((array.shape[0], array.ndim - 1), np.int64)
        shapes[:] = array.shape[1:]
        return cls(array.ravel(), shapes, layout)

    @classmethod
    def from_samples(cls, samples: Sequence[HostArray], layout: str = "") -> Batch:
        """Copies host arrays of one dtype and rank into a batch."""
        dtypes = list(map(attrgetter("dtype"), samples))
        if dtypes and dtypes.count(dtypes[0]) == len(dtypes) and isinstance(samples[0], np.ndarray):
            with suppress(ValueError):  # Their shapes differ, which NumPy finds sooner than Python would.
                return cls.from_dense(np.array(samples), layout)
        if len(kinds := set(map(attrgetter("dtype", "ndim"), samples))) != 1:
            found = ", ".join(sorted(f"{rank}-D {dtype}" for dtype, rank in kinds)) or "no samples"
            raise OperatorError(f"A batch needs samples of one dtype and rank, but got {found}.")
        shapes = np.array([sample.shape for sample in samples], np.int64)
        return cls(np.concatenate([sample.ravel() for sample in samples]), shapes, layout)

    @classmethod
    def from_text(cls, texts: Iterable[str]) -> Batch:
        """Encodes strings. A file's name keeps those of its bytes that are not UTF-8."""
        try:
            encoded = [text.encode(errors="surrogateescape") for text in texts]
        except UnicodeEncodeError as error:
            raise OperatorError(f"The text {error.object!r:.80} is not valid Unicode: {error}.") from None
        sizes = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls(np.frombuffer(bytearray().join(encoded), np.uint8), sizes[:, None], is_text=True)

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.data.dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The rank of each sample."""
        return int(self.shapes.shape[1])

    @property
    def on_gpu(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    @cached_property
    def offsets(self) -> Ints:
        """Where each sample starts in `data`, followed by where the last one ends."""
        return offsets_of(self.shapes)

    @cached_property
    def is_uniform(self) -> bool:
        return _are_alike(self.shapes)

    def sample(self, row: int) -> Array:
        """A view of one sample."""
        return self.data[self.offsets[row] : self.offsets[row + 1]].reshape(self.shapes[row].tolist())

    def samples(self) -> list[Array]:
        """A view of each sample."""
        if self.ndim and self.is_uniform:
            return list(self.dense())
        return [self.sample(row) for row in range(len(self))]

    def texts(self) -> list[str]:
        """The string of each sample of a text batch."""
        data = (self.data.get() if self.on_gpu else self.data).tobytes()
        bounds = itertools.pairwise(self.offsets.tolist())
        return [data[start:end].decode(errors="surrogateescape") for start, end in bounds]

    def part(self, rows: range) -> Batch:
        """A view of consecutive samples."""
        start, end = int(self.offsets[rows.start]), int(self.offsets[rows.stop])
        return Batch(self.data[start:end], self.shapes[rows.start : rows.stop], self.layout, self.is_text)

    def dense(self) -> Array:
        """A view of the whole batch as one array. Its samples must have one shape."""
        if not self.is_uniform:
            raise OperatorError(self.unevenness())
        return self.data.reshape(len(self), *(self.shapes[0].tolist() if len(self) else [0] * self.ndim))

    def unevenness(self) -> str:
        """Why a batch that is not uniform cannot be one array."""
        other = self.shapes[(self.shapes != self.shapes[0]).any(axis=1)][0]
        return (
            f"The samples have different shapes, such as {tuple(self.shapes[0].tolist())} and "
            f"{tuple(other.tolist())}, so they cannot form one array. Resize, crop or pad them first."
        )

    def with_data(self, data: Array) -> Batch:
        """The same kind of batch over another buffer."""
        return Batch(data, self.shapes, self.layout, self.is_text)


def offsets_of(shapes: Ints) -> Ints:
    """Where samples of these shapes start when laid end to end, followed by their total size."""
    if len(shapes) and _are_alike(shapes):
        return np.arange(len(shapes) + 1, dtype=np.int64) * math.prod(shapes[0].tolist())
    offsets = np.zeros(len(shapes) + 1, np.int64)
    shapes.prod(axis=1).cumsum(out=offsets[1:])
    return offsets


def _are_alike(shapes: Ints) -> bool:
    """NumPy's comparison takes ten times as long, and lets go of the GIL."""
    return shapes.tobytes() == shapes[:1].tobytes() * len(shapes)


def strides_of(shapes: Ints) -> Ints:
    """The C-order strides, in elements, of samples of these shapes."""
    strides = np.ones_like(shapes)
    strides[:, :-1] = shapes[:, :0:-1].cumprod(axis=1)[:, ::-1]
    return strides


def saturate(values: HostArray, dtype: DTypeLike) -> HostArray:
    """Converts as DALI does: to an integer type, halves round away from zero and the range clamps."""
    target: np.dtype[Any] = np.dtype(dtype)
    if target.kind not in "iu" or values.dtype.kind == "b" or values.dtype == target:
        with np.errstate(over="ignore"):
            return values.astype(target, copy=False)
    limits = np.iinfo(target)
    if values.dtype.kind in "iu":
        own = np.iinfo(values.dtype)
        return np.asarray(values.clip(max(limits.min, own.min), min(limits.max, own.max))).astype(target)
    wide = np.nan_to_num(values.astype(np.float64))
    rounded = np.trunc(wide + np.copysign(np.nextafter(0.5, 0), wide))  # With 0.5, the sum could round up.
    # The largest 64-bit integers have no float64, so they are set after the conversion.
    too_large = rounded >= limits.max
    converted = np.where(too_large, 0, np.maximum(rounded, limits.min)).astype(target)
    converted[too_large] = limits.max
    return converted
