"""Keeps Ray's futures a little longer than their answers are needed.

Ray pins a large answer in the object store by a message that the actor does not wait for. A trainer that is
waiting can free the answer before a busy node has read that message. Ray 2.61 may then keep it pinned until
the trainer exits.
"""

import time
from collections import deque
from typing import Any

_SECONDS = 0.1


class Lingering:
    """Futures that have been answered, oldest first."""

    def __init__(self) -> None:
        self._futures: deque[tuple[float, Any]] = deque()

    def keep(self, future: Any) -> None:
        self._futures.append((time.monotonic() + _SECONDS, future))

    def release_old(self) -> None:
        now = time.monotonic()
        while self._futures and self._futures[0][0] <= now:
            self._futures.popleft()

    def clear(self) -> None:
        self._futures.clear()
