"""Running totals of what the loader did, and of how long it took."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_local = threading.local()


@contextmanager
def collecting() -> Iterator[dict[str, float]]:
    """Gathers what this thread counts until the block ends."""
    outer = getattr(_local, "totals", None)
    _local.totals = totals = dict[str, float]()
    try:
        yield totals
    finally:
        _local.totals = outer


def count(name: str, amount: float) -> None:
    totals = getattr(_local, "totals", None)
    if totals is not None and amount:
        totals[name] = totals.get(name, 0) + amount


@contextmanager
def timed(stage: str) -> Iterator[None]:
    """Counts the block's duration under `seconds.<stage>`."""
    start = time.perf_counter()
    try:
        yield
    finally:
        count(f"seconds.{stage}", time.perf_counter() - start)
