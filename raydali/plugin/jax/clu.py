"""An iterator that can show its next batch without using it up, as CLU's training loops expect."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from typing_extensions import Self

from raydali.errors import OperatorError
from raydali.loading.cursor import Place
from raydali.plugin.jax.iterator import DALIGenericIterator, iterator_def

__all__ = ["DALIGenericPeekableIterator", "peekable_data_iterator"]


class _Peeked(NamedTuple):
    """A batch that is still to come, and where the pipelines stood before it."""

    arrays: dict[str, Any]
    places: list[Place]


class DALIGenericPeekableIterator(DALIGenericIterator):
    """A `DALIGenericIterator` with `peek`. Its outputs must keep their shapes and types."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._lock = threading.RLock()
        self._peeker = ThreadPoolExecutor(1, thread_name_prefix="raydali-peek")
        self._peeked: _Peeked | None = None
        self._signature: dict[str, tuple[Any, Any]] = {}
        self._valid: list[Any] = []

    def __iter__(self) -> Self:
        with self._lock:
            return self if self._peeked else super().__iter__()

    def __next__(self) -> dict[str, jax.Array]:
        with self._lock:
            peeked, self._peeked = self._peeked, None
            return peeked.arrays if peeked else self._load()

    def peek(self) -> dict[str, jax.Array]:
        """The batch that `next` will return."""
        with self._lock:
            if self._peeked is None:
                before = super()._places()
                self._peeked = _Peeked(self._load(), before)
            return self._peeked.arrays

    def peek_async(self) -> Future[dict[str, jax.Array]]:
        """`peek`, on another thread."""
        return self._peeker.submit(self.peek)

    def reset(self) -> Self:
        with self._lock:
            if self._peeked and self._streams[0].cursor.place.taken == self.batch_size:
                return self  # Only peeked at, the epoch is untouched.
            return super().reset()

    @property
    def element_spec(self) -> dict[str, Any]:
        """Each output's shape and type, as CLU's `ArraySpec`."""
        from clu.data.dataset_iterator import ArraySpec  # type: ignore[import-not-found, import-untyped, unused-ignore]

        if not self._signature:
            self.peek()
        return {name: ArraySpec(dtype=dtype, shape=shape) for name, (shape, dtype) in self._signature.items()}

    @property
    def is_nonpadding(self) -> Any:
        """For each row of the batch last returned or peeked at, whether it lies within its shard."""
        if not self._signature:
            self.peek()
        return np.concatenate(self._valid) if self._sharding is None else self._joined(self._valid)

    def _places(self) -> list[Place]:
        with self._lock:
            return self._peeked.places if self._peeked else super()._places()

    def _begin_epoch(self) -> None:
        self._peeked = None
        super()._begin_epoch()

    def _move_to(self, places: list[Place]) -> None:
        self._peeked = None
        super()._move_to(places)

    def _load(self) -> dict[str, jax.Array]:
        deliveries = self._advance()
        arrays, self._valid = self._converted(deliveries), [delivery.request.valid for delivery in deliveries]
        for name, array in arrays.items():
            if isinstance(array, list):  # Text has neither.
                continue
            found = (array.shape, array.dtype)
            if found != (first := self._signature.setdefault(name, found)):
                raise OperatorError(f"Output {name!r} must keep its shape and type {first}, but has {found}.")
        return arrays


def peekable_data_iterator(
    pipeline_fn: Callable[..., Any] | None = None, *arguments: Any, **keywords: Any
) -> Any:
    """`data_iterator` for a `DALIGenericPeekableIterator`."""
    return iterator_def(DALIGenericPeekableIterator, pipeline_fn, *arguments, **keywords)
