"""`node[...]`."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.indexing import NewAxis
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.tensors.expression import small_array
from raydali.operators.tensors.views import sliced
from raydali.operators.values import Value, realise


class Index(Op, name="_index"):
    """What `node[...]` makes. It follows NumPy's basic indexing.

    Args:
        data: Any batch.
        kinds: For each entry between the brackets: "at", "range", "rest" for `...`, or a new axis.
        index: One number for each "at", and the start, stop and step of each "range".
    """

    data: DataNode
    _: KW_ONLY
    kinds: Sequence[Literal["at", "range", "rest"] | NewAxis]
    index: Sequence[int | DataNode | None]

    def check(self) -> None:
        if self.kinds.count("rest") > 1:
            raise ArgumentError("an index may hold only one `...`.")
        self._numpy_index: list[Any] | None = None
        if not any(isinstance(entry, DataNode | NewAxis) for entry in (*self.index, *self.kinds)):
            numbers = iter(self.index)
            entries: dict[Any, Callable[[], Any]] = {
                "at": lambda: next(numbers),
                "range": lambda: slice(*islice(numbers, 3)),
                "rest": lambda: ...,
            }
            self._numpy_index = [entries[kind]() for kind in self.kinds]

    def run(self, context: Context) -> Value:
        value = context.peek(self.data)
        if self._numpy_index is not None and not (context.on_gpu or value.layout):
            array = small_array(value)
            if array is not None and len(array) == len(value):
                with contextlib.suppress(IndexError, ValueError):  # The general path below explains these.
                    return Batch.from_dense(array[(slice(None), *self._numpy_index)].copy())
        shapes, numbers = value.shapes, (self._per_sample(context, number) for number in self.index)
        corners, extents, steps = np.zeros_like(shapes), shapes.copy(), np.ones_like(shapes)
        axes: list[int] = []  # Those of the result, where -1 is a new one.
        letters, axis = "", 0
        for kind in self._for_every_axis(shapes.shape[1]):
            if isinstance(kind, NewAxis):
                axes.append(-1)
                letters += kind.name
                continue
            if kind == "at":
                corners[:, axis], extents[:, axis] = _position(next(numbers), shapes[:, axis], axis), 1
            else:
                if kind == "range":
                    bounds = next(numbers), next(numbers), next(numbers)
                    corners[:, axis], extents[:, axis], steps[:, axis] = _range(*bounds, shapes[:, axis])
                axes.append(axis)
                letters += value.layout[axis : axis + 1]
            axis += 1
        result = sliced(context, self.data, corners, extents, steps)
        if axes == list(range(shapes.shape[1])):
            return result
        shapes = np.column_stack([extents, np.ones(len(extents), np.int64)])[:, axes]
        return replace(realise(result), shapes=shapes, layout=letters if len(letters) == len(axes) else "")

    def _for_every_axis(self, rank: int) -> list[str | NewAxis]:
        """The kinds, with one "rest" for each axis that is taken whole."""
        used = self.kinds.count("at") + self.kinds.count("range")
        if used > rank:
            raise OperatorError(f"There are {used} indices, but the samples have {rank} axes.")
        kinds: list[str | NewAxis] = [*self.kinds, *([] if "rest" in self.kinds else ["rest"])]
        at = kinds.index("rest")
        kinds[at : at + 1] = ["rest"] * (rank - used)
        return kinds

    @staticmethod
    def _per_sample(context: Context, number: int | DataNode | None) -> Ints | None:
        if not isinstance(number, DataNode):
            return None if number is None else np.full(context.batch_size, number, np.int64)
        batch = context.host(number)
        if batch.dtype.kind not in "iu" or batch.ndim:
            raise OperatorError(
                f"An index must be one integer a sample, with no axes, but is {batch.ndim}-D {batch.dtype}."
            )
        return np.asarray(batch.data, np.int64)


def _position(index: Ints | None, sizes: Ints, axis: int) -> Ints:
    assert index is not None, "None in an index is a new axis."
    if (wrong := (index < -sizes) | (index >= sizes)).any():
        raise OperatorError(
            f"The index {index[wrong][0]} lies outside axis {axis}, of extent {sizes[wrong][0]}."
        )
    return index % sizes


def _range(start: Ints | None, stop: Ints | None, step: Ints | None, sizes: Ints) -> tuple[Ints, Ints, Ints]:
    """`slice.indices` for every sample at once: the first element, the count and the step."""
    step = np.ones_like(sizes) if step is None else step
    if not step.all():
        raise OperatorError("A slice's step must not be 0.")
    before = -(step < 0).astype(np.int64)
    ends = np.where(step < 0, sizes - 1, 0), np.where(step < 0, -1, sizes)
    first, last = (
        end if bound is None else np.where(bound < 0, bound + sizes, bound).clip(before, sizes + before)
        for bound, end in zip((start, stop), ends, strict=True)
    )
    return first.clip(0), np.maximum(-((first - last) // step), 0), step
