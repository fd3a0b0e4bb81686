"""The places at which a shard can be entered: a sample's number and its first byte, about once a page."""

from __future__ import annotations

import bisect
from array import array
from collections.abc import Sequence

import numpy as np

from raydali.batch import Ints
from raydali.sources.storage.indexes import keep, kept
from raydali.sources.storage.pages import AHEAD_BYTES

_SECTION = "marks"
_LOST_SHARE = 64
"""Marks are saved whole, so the more there are, the less often: at most this part of a walk is lost."""


class Marks:
    """Each known segment's first sample and first byte. Without `starts`, the shard was indexed whole."""

    def __init__(self, firsts: Sequence[int], starts: Sequence[int] | None, is_complete: bool) -> None:
        self.firsts, self.starts = array("q", firsts), None if starts is None else array("q", starts)
        self.is_complete, self._saved_to = is_complete, 0

    def before(self, number: int) -> int:
        return bisect.bisect_right(self.firsts, number) - 1

    def extend(self, rows: Ints) -> None:
        """Adds those of a shard's marks that are new. All walks of it leave the same ones."""
        assert self.starts is not None
        new = rows[len(self.firsts) :]
        self.starts.extend(new[:, 1].tolist())
        self.firsts.extend(new[:, 0].tolist())

    def save(self, key: str) -> None:
        """Leaves them to this node's other processes and later runs. They outlast the shard's pages."""
        if self.starts is None or self.is_complete:
            return
        if (end := self.starts[-1]) - self._saved_to >= max(AHEAD_BYTES, end // _LOST_SHARE):
            self._saved_to, firsts = end, self.firsts[:]
            if len(saved(key)) < len(firsts):
                keep(key, {"marks": np.column_stack([firsts, self.starts[: len(firsts)]])}, _SECTION)


def saved(key: str) -> Ints:
    """A row for each mark that a walk on this node has saved."""
    return (kept(key, _SECTION) or {}).get("marks", np.empty((0, 2), np.int64))
