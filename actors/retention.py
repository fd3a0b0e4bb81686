"""Keeps Ray's futures a little longer than their answers are needed.

Ray pins a large answer in the object store by a message that the actor does not wait for. A trainer that is
waiting can free the answer before a busy node has read that message. Ray 2.61 may then keep it pinned until
the trainer exits.
"""

import time
from collections import deque
from typing import Any

_SECONDS = 0.1
_MOST_BYTES = 32 << 20  # A fast stream's tenth of a second could fill the store, and Ray would spill it.
_ALWAYS_ROOM_FOR = 2  # One training batch can pass that size, and is as much at risk as a small one.


class Retention:
    """Futures that have been answered, oldest first."""

    def __init__(self) -> None:
        self._futures: deque[tuple[float, int, Any]] = deque()
        self._bytes = 0

    def keep(self, future: Any, size: int) -> None:
        """Keeps the future of an answer of `size` bytes."""
        self._futures.append((time.monotonic() + _SECONDS, size, future))
        self._bytes += size
        self.release_old()

    def release_old(self) -> None:
        now = time.monotonic()
        while self._futures and (self._futures[0][0] <= now or self._is_overfull()):
            self._bytes -= self._futures.popleft()[1]

    def clear(self) -> None:
        self._futures.clear()
        self._bytes = 0

    def _is_overfull(self) -> bool:
        return self._bytes > _MOST_BYTES and len(self._futures) > _ALWAYS_ROOM_FOR
