"""raydali as a source node of `torchdata.nodes`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torchdata.nodes import BaseNode  # type: ignore[import-untyped, unused-ignore]

from raydali.errors import ArgumentError
from raydali.loading.iterator import DistributedIterator

__all__ = ["IteratorNode"]


class IteratorNode(BaseNode[dict[str, Any]]):  # type: ignore[misc, unused-ignore]
    """Yields an epoch of a `DistributedIterator` between resets. Its state is the iterator's.

    A state that was saved after an epoch's last step resumes at the start of the next epoch.
    """

    def __init__(self, batches: DistributedIterator) -> None:
        super().__init__()
        if not isinstance(batches, DistributedIterator):
            raise ArgumentError(f"Expected a DistributedIterator, but got a {type(batches).__name__}.")
        self.batches = batches
        self._epoch: Iterator[dict[str, Any]] = iter(())

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        if initial_state is not None:
            self.batches.load_state_dict(initial_state)
        # The new loop skips the rest of an unfinished epoch, so a state saved before its first step must too.
        self.batches._cursor.leave_loop()
        self._epoch = iter(self.batches)

    def next(self) -> dict[str, Any]:
        return next(self._epoch)

    def get_state(self) -> dict[str, Any]:
        return self.batches.state_dict()
