"""Samples chosen from a batch, which are copied only if an operator needs them laid end to end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints
from raydali.cpu.arrange import assemble
from raydali.operators.values import Value, kernel_on, move


@dataclass(frozen=True, eq=False)
class Selection:
    """A lazy value whose sample r is sample `rows[r]` of `batch`: a branch's share, or a constant.

    Attributes:
        batch: The samples to choose from. They may be on the host where the selection is on the GPU.
        rows: The choice, which may repeat samples.
        on_gpu: Where it is rendered.
    """

    batch: Batch
    rows: Ints
    on_gpu: bool

    @classmethod
    def of(cls, value: Batch | Selection) -> Selection:
        return value if isinstance(value, Selection) else cls(value, np.arange(len(value)), value.on_gpu)

    @classmethod
    def repeating(cls, sample: HostArray, count: int, on_gpu: bool, layout: str = "") -> Selection:
        return cls(Batch.from_dense(sample[None], layout), np.zeros(count, np.int64), on_gpu)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def shapes(self) -> Ints:
        return self.batch.shapes[self.rows]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.batch.dtype

    @property
    def layout(self) -> str:
        return self.batch.layout

    @property
    def starts(self) -> Ints:
        """Where each sample starts in `batch.data`."""
        return self.batch.offsets[self.rows]

    def narrowed(self, rows: Ints) -> Selection:
        return Selection(self.batch, self.rows[rows], self.on_gpu)

    def part(self, rows: range) -> Selection:
        return Selection(self.batch, self.rows[rows.start : rows.stop], self.on_gpu)

    def render(self, out: Array | None = None) -> Batch:
        batch = move(self.batch, self.on_gpu)
        if not self.on_gpu and out is None and batch.is_uniform:
            data = batch.data.reshape(len(batch), batch.data.size // len(batch))[self.rows].ravel()
        else:
            which, sizes = np.zeros_like(self.rows), self.shapes.prod(axis=1)
            data = kernel_on(self.on_gpu, assemble)([batch.data], which, self.starts, sizes, out)
        return Batch(data, self.shapes, self.layout, batch.is_text)


def interleave(parts: Sequence[Selection], places: Sequence[Ints], on_gpu: bool) -> Batch:
    """One batch from parts of one dtype and rank: the samples of `parts[k]` go to the rows `places[k]`."""
    count = sum(map(len, parts))
    which, starts = np.empty(count, np.int64), np.empty(count, np.int64)
    shapes = np.empty((count, parts[0].batch.ndim), np.int64)
    for number, (part, rows) in enumerate(zip(parts, places, strict=True)):
        which[rows], starts[rows], shapes[rows] = number, part.starts, part.shapes
    buffers = [move(part.batch, on_gpu).data for part in parts]
    data = kernel_on(on_gpu, assemble)(buffers, which, starts, shapes.prod(axis=1), None)
    return Batch(data, shapes, max(part.layout for part in parts), parts[0].batch.is_text)


def is_text(value: Value) -> bool:
    batch = value.batch if isinstance(value, Selection) else value
    return isinstance(batch, Batch) and batch.is_text


def as_numbers(value: Value) -> Value:
    """The value itself, or its bytes if it is text."""
    if isinstance(value, Batch) and value.is_text:
        return replace(value, is_text=False)
    if isinstance(value, Selection) and value.batch.is_text:
        return replace(value, batch=replace(value.batch, is_text=False))
    return value
