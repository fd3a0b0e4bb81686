"""Lends each thread that works on a GPU a lane of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from raydali.sources.source import Allocate
from raydali.sources.storage.ragged import host_bytes

if TYPE_CHECKING:
    from raydali.cuda.lane import Lane


class Lanes:
    """The lanes of `gpu`, which may each hold `memory_limit` bytes. Where `gpu` is None, there are none."""

    def __init__(self, gpu: int | None, memory_limit: int | None = None) -> None:
        self._gpu, self._memory_limit = gpu, memory_limit
        self._idle: list[Lane] = []

    @contextmanager
    def borrowed(self) -> Iterator[Allocate]:
        """Puts a lane in use, and yields the maker of the host buffers that suit it."""
        if self._gpu is None:
            yield host_bytes
            return
        from raydali.cuda.lane import Lane, pinned_bytes

        try:
            lane = self._idle.pop()
        except IndexError:
            lane = Lane(self._gpu, self._memory_limit)
        try:
            with lane.in_use():
                yield pinned_bytes
        finally:
            self._idle.append(lane)

    def trim(self) -> None:
        for lane in list(self._idle):
            lane.trim()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
