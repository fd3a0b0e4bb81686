"""One thread that runs the Python of all batches bound for a GPU.

Python that hops between threads runs several times slower than Python that stays on one: each lane comes
back from reading its files with cold caches, and the GIL changes hands at every NumPy or CUDA call. So lanes
only read and wait, and hand the part between to this thread.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from raydali import counters

T = TypeVar("T")

_LONG_SECONDS, _LONG_JOBS = 0.003, 4
_JOBS_OF_REST = 128


class Driver:
    """Runs jobs in turn. It rests while they spend long in stages that hold no GIL, where lanes overlap."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="raydali-driver")
        self._long_in_a_row = self._rest = 0

    def is_worthwhile(self) -> bool:
        """Whether to hand it the next job."""
        self._rest = max(self._rest - 1, 0)
        return not self._rest

    def run(self, job: Callable[[], T], steps: int) -> tuple[T, dict[str, float]]:
        """Runs the job that computes so many steps. Returns its result, and what it counted."""
        return self._thread.submit(self._watched, job, steps).result()

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _watched(self, job: Callable[[], T], steps: int) -> tuple[T, dict[str, float]]:
        with counters.collecting() as totals:
            used = time.thread_time()
            result = job()
            counters.count("working.total", time.thread_time() - used)  # The lane counts the duration.
        in_stages = sum(amount for name, amount in totals.items() if name.startswith("seconds."))
        self._long_in_a_row = self._long_in_a_row + 1 if in_stages > _LONG_SECONDS * steps else 0
        if self._long_in_a_row >= _LONG_JOBS:
            self._long_in_a_row, self._rest = 0, _JOBS_OF_REST
        return result, totals
