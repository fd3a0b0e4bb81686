"""Spreads the samples of a batch over threads."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from raydali.cpu import cgroups
from raydali.errors import BadRowsError

_local = threading.local()


def allowed_cores(process: int = 0) -> set[int]:
    """The cores that a process is bound to, by default this one."""
    return os.sched_getaffinity(process)


def usable_cores() -> int:
    """How many cores this process can keep busy. A container's quota may be far below the cores it sees."""
    return math.ceil(min(len(allowed_cores()), cgroups.cpu_quota()))


class Workers:
    """A pool that helps whichever thread calls `for_each_row`. That thread counts as one of `threads`."""

    def __init__(self, threads: int) -> None:
        self.helpers = threads - 1
        self.pool = ThreadPoolExecutor(max(self.helpers, 1), thread_name_prefix="raydali-worker")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        outer, _local.workers = getattr(_local, "workers", None), self
        try:
            yield
        finally:
            _local.workers = outer

    def close(self) -> None:
        self.pool.shutdown(wait=False, cancel_futures=True)


def allowed_threads() -> int:
    """How many threads the calling one may keep busy, itself included."""
    workers: Workers | None = getattr(_local, "workers", None)
    return 1 if workers is None else workers.helpers + 1


def for_each_row(work: Callable[[int], None], rows: Sequence[int]) -> None:
    """Calls `work` for each row. Bad rows are reported together, so the error never depends on timing."""
    turns = itertools.count()
    bad: dict[int, str] = {}

    def drain() -> None:
        while (turn := next(turns)) < len(rows):
            try:
                work(rows[turn])
            except BadRowsError as error:
                bad.update(error.reasons)

    workers: Workers | None = getattr(_local, "workers", None)
    helpers = (
        [workers.pool.submit(drain) for _ in range(min(workers.helpers, len(rows) - 1))] if workers else []
    )
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if bad:
        raise BadRowsError(bad)
