"""Work that is begun before it is asked for."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from raydali import counters
from raydali.order.schedule import Request

T = TypeVar("T")

_THREADS, _MOST_KEPT = 4, 8


class Forecasts(Generic[T]):
    """Starts a pure function of a request early. A wrong forecast costs time, and nothing else."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="raydali-ahead")
        self._begun: dict[object, Future[tuple[T, dict[str, float]]]] = {}

    def begin(self, request: Request, work: Callable[[Request], T]) -> None:
        """Starts the work, unless it has been started."""
        identity = _identity(request)
        with self._lock:
            if identity not in self._begun:
                self._begun[identity] = self._threads.submit(_counted, work, request)
            if len(self._begun) > _MOST_KEPT:
                self._begun.pop(next(iter(self._begun))).cancel()

    def take(self, request: Request) -> T | None:
        """What was begun for this request, if anything. Its time counts as if the caller had spent it."""
        with self._lock:
            begun = self._begun.pop(_identity(request), None)
        if begun is None or begun.cancel():
            return None
        start = time.perf_counter()
        result, totals = begun.result()
        totals["seconds.total"] -= time.perf_counter() - start
        counters.count_all(totals)
        return result

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._begun = {}


def _counted(work: Callable[[Request], T], request: Request) -> tuple[T, dict[str, float]]:
    with counters.collecting() as totals, counters.timed("total"):
        return work(request), totals


def _identity(request: Request) -> object:
    return request.seed, request.epoch, request.positions.tobytes(), request.indices.tobytes()
