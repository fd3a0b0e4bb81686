"""Closes what an object holds, once: on request, when the object is collected, or at exit."""

import _thread
import os
import threading
import weakref
from collections.abc import Callable

_PATIENCE_SECONDS = 5.0


class Closer:
    """Calls `close` in the process that made it. `close` may wait for threads, and must not hold `owner`."""

    def __init__(self, owner: object, close: Callable[[], None]) -> None:
        self._finalizer = weakref.finalize(owner, _close_unasked, close, os.getpid())

    @property
    def is_open(self) -> bool:
        return self._finalizer.alive

    def __call__(self) -> None:
        if (detached := self._finalizer.detach()) is not None:
            close, process = detached[2]
            _close(close, process, may_hold_locks=False)


def _close_unasked(close: Callable[[], None], process: int) -> None:
    # The collector can interrupt any code, even `threading` while it holds the lock that `join` needs.
    main = threading.main_thread()
    is_exiting = threading.get_ident() == main.ident and not main.is_alive()
    _close(close, process, may_hold_locks=not is_exiting)


def _close(close: Callable[[], None], process: int, may_hold_locks: bool) -> None:
    if os.getpid() != process:
        return
    if threading.current_thread().name.startswith(("raydali-", "ray_")):
        _close_aside(close)  # Closing would wait for this very thread.
    elif may_hold_locks:
        try:
            closed = _close_aside(close)
        except RuntimeError:  # Early Python 3.12 starts no thread once the main one has ended.
            close()
        else:
            closed.wait(_PATIENCE_SECONDS)  # If a lock is in the way, going on releases it.
    else:
        close()


def _close_aside(close: Callable[[], None]) -> threading.Event:
    closed = threading.Event()

    def run() -> None:
        try:
            close()
        finally:
            closed.set()

    # `start` waits for the new thread to take that same lock, so a bare thread calls it.
    _thread.start_new_thread(threading.Thread(target=run, name="raydali-close", daemon=False).start, ())
    return closed
