"""One thread that runs the Python of all batches bound for a GPU.

Python that hops between threads runs several times slower than Python that stays on one: each lane comes
back from reading its files with cold caches, and the GIL changes hands at every NumPy or CUDA call. So lanes
only read and wait, and hand the part between to this thread.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_SLOW_SECONDS, _SLOW_JOBS = 0.008, 4
_JOBS_OF_REST = 128


class Driver:
    """Runs jobs in turn. It rests while they are slow, as those spend their time where lanes overlap."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="raydali-driver")
        self._slow_in_a_row = self._rest = 0

    def is_worthwhile(self) -> bool:
        """Whether to hand it the next job."""
        self._rest = max(self._rest - 1, 0)
        return not self._rest

    def run(self, job: Callable[[], T], steps: int) -> T:
        """Runs the job that computes so many steps."""
        return self._thread.submit(self._timed, job, steps).result()

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _timed(self, job: Callable[[], T], steps: int) -> T:
        start = time.perf_counter()
        try:
            return job()
        finally:
            is_slow = time.perf_counter() - start > _SLOW_SECONDS * steps
            self._slow_in_a_row = self._slow_in_a_row + 1 if is_slow else 0
            if self._slow_in_a_row >= _SLOW_JOBS:
                self._slow_in_a_row, self._rest = 0, _JOBS_OF_REST
