"""Which actor gets the next batch. Batches are delivered in order, so a slow actor would stall them all."""

from collections.abc import Sequence

from raydali.actors.worker import Worker

SUSPECT_AFTER = 2
"""The faults after which a batch runs alone, so that the next one is known to be its own."""

_SLOWNESS_ALLOWED = 2.5
_RETRY_SLOW_AFTER = 10
_OVERDUE, _OVERDUE_SECONDS = 3, 0.1


def choose(workers: Sequence[Worker], at_once: int, now: float, alone: bool = False) -> Worker | None:
    """The actor that should take the next call, or None to keep it until a better one has room."""
    ready = [worker for worker in workers if _has_room(worker, at_once) and not (alone and worker.calls)]
    if len(workers) == 1 or not ready:
        return ready[0] if ready else None
    for worker in ready:
        # An actor that is new, or was slow some time ago, is given one call to show its speed.
        if not worker.calls and now - worker.heard_at >= _RETRY_SLOW_AFTER * (worker.seconds or 0):
            return worker
    best = min(ready, key=lambda worker: (_answer_time(worker, at_once), len(worker.calls)))
    speeds = [1 / worker.seconds for worker in workers if worker.seconds]
    return best if _answer_time(best, at_once) * sum(speeds) <= _SLOWNESS_ALLOWED * len(speeds) else None


def stand_in(
    workers: Sequence[Worker], at_once: int, holder: Worker, waited: float, steps: int
) -> Worker | None:
    """An actor that should also be asked for the steps that `holder` has had for `waited` seconds."""
    others = [
        other for other in workers if other is not holder and other.seconds and _has_room(other, at_once)
    ]
    best = min(others, key=lambda worker: _answer_time(worker, at_once), default=None)
    return (
        best if best and waited > _OVERDUE * steps * _answer_time(best, at_once) + _OVERDUE_SECONDS else None
    )


def _has_room(worker: Worker, at_once: int) -> bool:
    if worker.opening is not None:
        return False
    if worker.seconds is None:  # Its first batch compiles the kernels, and shows how large the slots must be.
        return not worker.calls
    return len(worker.calls) <= at_once and all(ticket.faults < SUSPECT_AFTER for ticket in worker.tickets())


def _answer_time(worker: Worker, at_once: int) -> float:
    return (worker.seconds or 0) * max((len(worker.calls) + 1) / at_once, 1)
