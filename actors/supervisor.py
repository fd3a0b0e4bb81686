"""Keeps a number of actors alive: starts them, and replaces those that die, hang or never start."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from raydali.actors import cluster
from raydali.actors.actor import WATCH_GROUP
from raydali.actors.balancing import SUSPECT_AFTER
from raydali.actors.faults import ActorError, Failure, SuspectGroupError
from raydali.actors.placement import Launcher, cluster_is_growing
from raydali.actors.worker import Worker
from raydali.printable import log

_MOST_FAULTS = 3
_POLL_SECONDS, _WATCH_SECONDS, _EXIT_SECONDS = 0.05, 0.5, 10
_FINISH_SECONDS, _NOTICE_SECONDS = 0.25, 10
_QUEUED_SECONDS, _LEAST_START_SECONDS, _COMPILE_SECONDS = 20, 60, 30
_INQUIRE_SECONDS, _TELL_SECONDS = 2, 30


class Supervisor:
    """The actors of a pool.

    Attributes:
        workers: Those that work, or are starting.
        now: The clock for deadlines. It all but stops while nobody polls, so that a busy trainer or a
            suspended job is not taken for a silent actor.
        replacements: How many have been lost and replaced.
    """

    def __init__(self, launcher: Launcher, timeout: float) -> None:
        self.workers: list[Worker] = []
        self.now, self.replacements = 0.0, 0
        self._launcher, self._timeout = launcher, timeout
        self._session = cluster.session()
        self._dying: list[Worker] = []
        self._failed_starts, self._warned_of_queue = 0, False
        self._watched_at, self._ticked_at = 0.0, time.monotonic()
        self._told_at = -math.inf
        self._fatal: str | None = None

    def require_usable(self) -> None:
        cluster.require_running(self._session)
        # Any call to Ray after a shutdown would start a new cluster.
        if not ray.is_initialized():
            self._fatal = "Ray was shut down while this iterator was open. Make a new iterator."
        if self._fatal is not None:
            raise ActorError(self._fatal)

    @contextlib.contextmanager
    def calling_ray(self) -> Iterator[None]:
        """Any call to Ray can fail as the embedded cluster dies, a moment before its keeper notices."""
        try:
            yield
        except (OSError, RayError):
            cluster.require_running(self._session, _NOTICE_SECONDS)
            raise

    def scale(self, actors: int) -> None:
        self.require_usable()
        self.workers.sort(key=lambda worker: (worker.opening is not None, worker.seconds is None))
        _let_finish(self.workers[actors:])
        for worker in self.workers[actors:]:
            self._dismiss(worker)
        while len(self.workers) < actors:
            self.workers.append(Worker(*self._launcher.launch(actors), self.now))

    def poll(self, wait: bool, awaited: Any = None) -> Iterator[tuple[Worker, Any, Any]]:
        """Yields the worker, the future and the answer of finished calls, and starts fetching remote ones.

        Given `awaited`, it looks at that future alone, which saves a call to Ray.
        """
        cluster.require_running(self._session)
        senders = {
            future: worker
            for worker in self.workers
            for future in (worker.calls if worker.opening is None else [worker.opening])
        }
        count, timeout = (1, _POLL_SECONDS) if wait else (len(senders), 0)
        if awaited is not None:
            ready = [awaited]
        else:
            ready = ray.wait(list(senders), num_returns=count, timeout=timeout)[0] if senders else []
        ticked_at, self._ticked_at = self._ticked_at, time.monotonic()
        self.now += min(self._ticked_at - ticked_at, _WATCH_SECONDS)
        for future in ready:
            if (worker := senders[future]) not in self.workers:
                continue
            try:
                answer = ray.get(future, timeout=_POLL_SECONDS)
            except GetTimeoutError:  # It stays among the calls, under their deadline.
                continue
            except RayError as error:
                self._replace(worker, str(error))
                continue
            worker.heard_at = self.now
            if worker.opening is None:
                yield worker, future, answer
            else:
                self._welcome(worker, answer)
        if self.now - self._watched_at >= _WATCH_SECONDS:
            self._watched_at = self.now
            self._watch()

    def close(self) -> None:
        """Ends the actors, and waits for those on this node, which may still write to the slots."""
        try:
            if cluster.is_usable(self._session):
                _let_finish(self.workers)
        finally:
            self._end_all()

    def _end_all(self) -> None:
        if cluster.is_usable(self._session):
            for worker in self.workers:
                with contextlib.suppress(RayError):
                    ray.kill(worker.handle)
        deadline = time.monotonic() + _EXIT_SECONDS
        for worker in self.workers + self._dying:
            while not worker.has_exited() and time.monotonic() < deadline:
                time.sleep(0.005)
        self.workers, self._dying = [], []
        self._launcher.close()

    def _welcome(self, worker: Worker, answer: tuple[str, int] | Failure) -> None:
        if isinstance(answer, Failure):
            self._fatal = (
                f"An actor cannot load the pipeline:\n{answer.traceback}Every node needs the pipeline's "
                "modules and data, at the same paths."
            )
            raise ActorError(self._fatal)
        node, pid = answer
        if node == self._launcher.node:
            worker.found_at(pid)
        worker.opening, self._failed_starts = None, 0

    def _watch(self) -> None:
        """Enforces the deadlines, since Ray reports neither a stopped process nor a hopeless request."""
        self._dying = [worker for worker in self._dying if not worker.has_exited()]
        for worker in list(self.workers):
            if worker.calls and self.now - worker.heard_at > min(self._timeout / 4, _INQUIRE_SECONDS):
                self._inquire(worker)
            patience = self._timeout + (0 if worker.seconds else _COMPILE_SECONDS)
            if worker.calls and self.now - worker.heard_at > patience:
                cause = f"It was silent for {patience:g} s. If a batch takes that long, raise `timeout`."
                self._replace(worker, cause)
        starting = [worker for worker in self.workers if worker.opening is not None]
        waited = max((self.now - worker.heard_at for worker in starting), default=0)
        if waited <= min(self._timeout, _QUEUED_SECONDS):
            return
        if queued := self._launcher.count_queued():
            self._watch_queue(starting, queued, waited)
            return
        for worker in starting:
            if self.now - worker.heard_at > max(self._timeout, _LEAST_START_SECONDS):
                self._replace(worker, "It did not start in time. If it needs longer, raise `timeout`.")

    def _inquire(self, worker: Worker) -> None:
        """An actor that waits for a store is not hung. It gives up by itself, with an error that says why."""
        if worker.inquiry is not None:
            if not ray.wait([worker.inquiry], timeout=0)[0]:
                return
            inquiry, worker.inquiry = worker.inquiry, None
            with contextlib.suppress(RayError):  # Its calls report its death.
                if (wait := ray.get(inquiry)) is not None:
                    worker.heard_at = self.now
                    for call in worker.calls.values():
                        call.met_outage |= wait[0] > _INQUIRE_SECONDS
                    if wait[0] > _INQUIRE_SECONDS and self.now - self._told_at > _TELL_SECONDS:
                        self._told_at = self.now
                        log.warning("%s An actor tries again for up to %g s.", wait[1], self._timeout)
                    return
        worker.inquiry = worker.handle.longest_wait.options(concurrency_group=WATCH_GROUP).remote()

    def _watch_queue(self, starting: list[Worker], queued: int, waited: float) -> None:
        if min(len(starting), queued) < len(self.workers):
            for worker in starting:  # Some have room and will carry on, so the rest may wait for ever.
                worker.heard_at = self.now
        elif waited > self._timeout or not cluster_is_growing():
            raise ActorError(
                f"Ray has found no room for an actor in {waited:.0f} s. {self._launcher.shortage()} Ask for "
                'less in `actor_options`, add nodes, or use placement="colocated", which needs no resources.'
            )
        if not self._warned_of_queue:
            self._warned_of_queue = True
            log.warning("Some actors are waiting for room. %s", self._launcher.shortage())

    def _replace(self, worker: Worker, cause: str) -> None:
        cluster.require_running(self._session)
        actors = len(self.workers)
        self._dismiss(worker)
        self._failed_starts += worker.opening is not None
        if self._failed_starts >= _MOST_FAULTS:
            self._fatal = f"{_MOST_FAULTS} actors in a row failed to start. The last: {cause}"
        self.scale(actors)
        self.replacements += 1
        log.warning("An actor is replaced, and its batches are asked for again. %s", cause)
        for ticket in worker.tickets():
            ticket.faults += 1
            if ticket.arrival is not None:
                continue
            if ticket.faults >= SUSPECT_AFTER and len(ticket.requests) > 1:
                ticket.fail(SuspectGroupError(ticket.faults))
            elif ticket.faults >= _MOST_FAULTS:
                where = f"position {ticket.requests[0].positions[0]} of epoch {ticket.requests[0].epoch}"
                ticket.fail(
                    ActorError(f"{ticket.faults} actors were lost on the batch at {where}. The last: {cause}")
                )

    def _dismiss(self, worker: Worker) -> None:
        self.workers.remove(worker)
        self._dying.append(worker)  # Its calls keep their slots out of use until its process is gone.
        for ticket in worker.tickets():
            ticket.calls -= 1
        ray.kill(worker.handle)


def _let_finish(workers: list[Worker]) -> None:
    """Ray can abort, with a long stack trace, in an actor that it kills as a call begins or ends.

    That is likely only where calls are quick, so slow ones are not waited out.
    """
    if futures := [future for worker in workers for future in worker.calls]:
        with contextlib.suppress(RayError):
            ray.wait(futures, num_returns=len(futures), timeout=_FINISH_SECONDS, fetch_local=False)
