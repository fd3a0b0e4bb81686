"""Gives this process a Ray: the one that is initialised, else RAY_ADDRESS, else an embedded cluster."""

import atexit
import contextlib
import ctypes
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator

from raydali.actors.cluster import internals
from raydali.actors.cluster.embedded import Membership
from raydali.actors.faults import ActorError, ClusterLostError

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextlib.contextmanager
def connect() -> Iterator[None]:
    """Ray is initialised inside this block. An embedded cluster is left when the last such block ends."""
    _embedding.enter()
    try:
        _embedding.initialise()
        yield
    finally:
        _embedding.exit()


def session() -> tuple[str, str] | None:
    """What tells this process's connection to Ray from an earlier or a later one. None if it has none."""
    if "ray" not in sys.modules:
        return None
    import ray

    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def is_embedded() -> bool:
    """Whether this process's Ray is the embedded cluster."""
    return _embedding.is_in_use()


def require_running(connection: tuple[str, str] | None, seconds: float = 0) -> None:
    """Raises if that session was with an embedded cluster which has ended by itself, or soon does."""
    if _embedding.has_lost(connection, seconds):
        raise ClusterLostError("The Ray cluster that raydali started on this machine has ended.")


def is_usable(connection: tuple[str, str] | None) -> bool:
    """Whether Ray can still be called about the actors of that session."""
    return not _embedding.has_lost(connection) and session() == connection


class _Embedding:
    """This process's use of the embedded cluster."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # At exit, the collector can close a loader on the holder's thread.
        self._users = 0
        self._membership: Membership | None = None
        self._session: tuple[str, str] | None = None
        self._lost: set[tuple[str, str] | None] = set()

    def enter(self) -> None:
        with self._lock:
            self._users += 1

    def is_in_use(self) -> bool:
        return self._session is not None and self._session == session()

    def has_lost(self, connection: tuple[str, str] | None, seconds: float = 0) -> bool:
        if self._session is not None and self._membership is not None and self._membership.is_lost(seconds):
            self._lost.add(self._session)
        return connection in self._lost

    def initialise(self) -> None:
        with self._lock:
            if self.has_lost(self._session):
                self._disconnect()
            if "ray" in sys.modules and sys.modules["ray"].is_initialized():
                _refuse_ray_client()
            elif (address := os.environ.get("RAY_ADDRESS", "")) not in ("", "local"):
                _join(address)
            else:
                self._embed()

    def exit(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._membership is not None:
                self._disconnect()
                self._membership.leave()

    def end(self) -> None:
        if self._membership is not None:
            self._disconnect()
            self._membership.leave_for_good()

    def forget(self) -> None:
        """A forked child must neither keep its parent's cluster alive nor end it."""
        if self._membership is not None:
            self._membership.leave()
        self._lock, self._membership, self._session = threading.RLock(), None, None

    def _embed(self) -> None:
        if self._membership is not None:
            self._membership.leave()
        self._membership = Membership()
        self._membership.knock()
        # This import takes about as long as the keeper does to start.
        import ray

        greeting = self._membership.wait()
        with _signals_kept(), internals.joining(greeting["auth_mode"], greeting["token_path"]):
            ray.init(greeting["address"], logging_level=logging.ERROR)
        self._session = session()

    def _disconnect(self) -> None:
        ours, self._session = self._session, None
        if ours is not None and ours == session():
            with _signals_kept():
                sys.modules["ray"].shutdown()
            internals.reload_authentication()


def _join(address: str) -> None:
    if "://" in address:
        raise ActorError(
            f"RAY_ADDRESS is {address}, but a trainer must run on a node of the cluster. Submit it with "
            "`ray job submit`, or set RAY_ADDRESS to the head's host:port, or unset it."
        )
    import ray

    try:
        with _signals_kept():
            ray.init(address, logging_level=logging.WARNING)
    except ConnectionError as error:
        raise ActorError(
            f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}\nStart it, or unset RAY_ADDRESS."
        ) from error


def _refuse_ray_client() -> None:
    from ray.util.client import ray as client

    if client.is_connected():
        raise ActorError(
            "This process is connected through Ray Client, but a trainer must run on a node of the cluster. "
            "Submit it with `ray job submit`, or pass actors=0."
        )


@contextlib.contextmanager
def _signals_kept() -> Iterator[None]:
    """Undoes Ray's changes to signal handlers, which it makes both in Python and beneath it."""
    sigaction = ctypes.CDLL(None).sigaction
    saved = [(number, signal.getsignal(number), ctypes.create_string_buffer(512)) for number in _SIGNALS]
    for number, _, action in saved:
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, handler, action in saved:
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)
            sigaction(number, action, None)


_embedding = _Embedding()
atexit.register(_embedding.end)
os.register_at_fork(after_in_child=_embedding.forget)
