"""Running totals of what the loader did, and of how long it took."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

TIMES = ("seconds.", "working.", "awaited.")
"""The prefixes of a duration, of the processor time used meanwhile, and of how long it held up a batch."""

_local = threading.local()
_profiler: tuple[Callable[[str], object], Callable[[], object]] | None = None


def mark_for_profilers(push: Callable[[str], object], pop: Callable[[], object]) -> None:
    """From now on, each timed block is also a named range."""
    global _profiler
    _profiler = push, pop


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
    """Counts the block's times under `seconds.<stage>` and `working.<stage>`."""
    profiler, start, used = _profiler, time.perf_counter(), time.thread_time()
    if profiler is not None:
        profiler[0](f"raydali {stage}")
    try:
        yield
    finally:
        if profiler is not None:
            profiler[1]()
        count(f"working.{stage}", time.thread_time() - used)
        count(f"seconds.{stage}", time.perf_counter() - start)


def add_stage(into: dict[str, float], totals: Mapping[str, float], awaited: float, kept: float) -> None:
    """Adds what a stage counted, of whose images the share `kept` need not be decoded again.

    The seconds for which it was `awaited` are divided among its timed blocks.
    """
    for name, amount in totals.items():
        is_decoded = name.startswith(("images.", "clips."))
        into[name] = into.get(name, 0) + (round(amount * kept) if is_decoded else amount)
        if name.startswith("seconds."):
            part = name.replace("seconds", "awaited", 1)
            into[part] = into.get(part, 0) + awaited * amount / totals["seconds.total"]


def share_of(totals: Mapping[str, float], rows: range, all_rows: int) -> dict[str, float]:
    """The part of a batch's totals that falls to some of its rows. Whole counts stay whole, and add up."""
    return {
        name: amount * len(rows) / all_rows
        if name.startswith(TIMES)
        else amount * rows.stop // all_rows - amount * rows.start // all_rows
        for name, amount in totals.items()
    }
