"""Says which failures are tried again and for how long, and tells watchers that a wait is no hang.

tenacity does the repeating. A client's own retries cannot stand in for it, as they give no notice and cannot
be stopped when an iterator is closed.
"""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 (Its exit function is to run after ours.)
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from raydali.errors import DatasetError
from raydali.printable import log

T = TypeVar("T")

_POLL_SECONDS, _LEAST_PAUSE, _LONGEST_PAUSE = 0.05, 0.1, 10.0
_NOTICE_AFTER, _NOTICE_EVERY = 2.0, 30.0
_DISK_PAUSES = (0.5, 2.0)


class PassingError(Exception):
    """A request failed in a way that waiting may mend. Its text holds no credentials."""


class DiskError(DatasetError):
    """A local read failed in a way that another try may mend."""

    @classmethod
    def of(cls, name: str, reason: object) -> DiskError:
        return cls(f"Cannot read {name}: {reason}.")


class StoppedError(DatasetError):
    """A wait was cut short, as its answer is no longer wanted."""


@dataclass(eq=False)
class Patience:
    """How long each request may go on failing.

    Attributes:
        seconds: The iterator's `timeout`.
        outer: The patience of the work that this is a part of.
    """

    seconds: float = 300
    outer: Patience | None = None
    _has_ended: bool = field(default=False, init=False)

    @staticmethod
    def current() -> Patience:
        return _current.get(_DEFAULT)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Applies to this thread's requests."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def end(self) -> None:
        """Makes all that wait give up, as nobody wants their answers any more."""
        self._has_ended = True

    @property
    def has_ended(self) -> bool:
        if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
            return True
        return self._has_ended or (self.outer is not None and self.outer.has_ended)

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.has_ended and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
        if self.has_ended:
            raise StoppedError("Reading was stopped while it waited.")


@dataclass(eq=False)
class _Wait:
    url: str
    since: float
    reason: str = "no answer yet"


_DEFAULT = Patience()
_current: ContextVar[Patience] = ContextVar("patience")
_waits: dict[int, _Wait] = {}
_noticed_at = -_NOTICE_EVERY
_exiting = threading.Event()
# Python waits for reading threads before it calls `atexit`'s functions, and so would sit out an outage.
vars(threading)["_register_atexit"](_exiting.set)


def patiently(url: str, request: Callable[[], T], verb: str = "read") -> T:
    """Repeats a request for as long as its errors may pass."""
    patience = Patience.current()
    _waits[threading.get_ident()] = wait = _Wait(url, time.monotonic())

    def give_notice(state: Any) -> None:
        global _noticed_at
        wait.reason, now = str(state.outcome.exception()), time.monotonic()
        if now - wait.since >= _NOTICE_AFTER and now - _noticed_at >= _NOTICE_EVERY:
            _noticed_at = now
            log.warning("%s It is tried again for up to %g s.", _describe(wait), patience.seconds)

    try:
        with contextlib.suppress(PassingError):  # tenacity would cost every request some CPU.
            return request()
        import tenacity

        # Pauses grow with the outage, and are random so that the ranks do not all come back at once.
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            wait=tenacity.wait_random_exponential(_LEAST_PAUSE, min(_LONGEST_PAUSE, patience.seconds / 4)),
            stop=lambda state: time.monotonic() - wait.since >= patience.seconds,
            sleep=patience.pause,
            before_sleep=give_notice,
            reraise=True,
        )(request)
    except PassingError as error:
        raise DatasetError(
            f"Cannot {verb} {url}: {error}, for {time.monotonic() - wait.since:.0f} s. Check the store and "
            "the network, or to wait out a longer outage, raise the iterator's `timeout`."
        ) from None
    finally:
        del _waits[threading.get_ident()]


def briefly(read: Callable[[], T]) -> T:
    """Repeats a read of a disk a few times. Unlike a store's, its errors seldom pass."""
    with contextlib.suppress(DiskError):
        return read()
    import tenacity

    try:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(DiskError),
            wait=tenacity.wait_chain(*map(tenacity.wait_fixed, _DISK_PAUSES)),
            stop=tenacity.stop_after_attempt(len(_DISK_PAUSES) + 1),
            reraise=True,
        )(read)
    except DiskError as error:
        raise DatasetError(f"{error} Tried {len(_DISK_PAUSES) + 2} times.") from error.__cause__


def longest_wait() -> tuple[float, str] | None:
    """The age of this process's oldest unanswered request, and a sentence about it."""
    wait = min(_waits.copy().values(), key=lambda wait: wait.since, default=None)
    return None if wait is None else (time.monotonic() - wait.since, _describe(wait))


def _describe(wait: _Wait) -> str:
    return f"Waiting for {wait.url}: {wait.reason}."
