"""The trainer's record of one actor, and of the work that it has been given."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import psutil

from raydali.actors.receiver import Arrival
from raydali.order.schedule import Request

if TYPE_CHECKING:
    from raydali.cuda.slots import Lease, Slot


@dataclass(eq=False)
class Ticket:
    """A group of steps that the trainer wants.

    Attributes:
        serial: How many steps were asked for before these.
        requests: The steps.
        faults: How many actors were lost while they had it.
        calls: How many work on it.
        arrival: Its result, once there is one.
        is_wanted: False once it has been collected or given up.
        is_announced: Whether an actor has been told that it is to come.
    """

    serial: int
    requests: list[Request]
    faults: int = 0
    calls: int = 0
    arrival: Arrival | None = None
    is_wanted: bool = True
    is_announced: bool = False

    def fail(self, error: BaseException) -> None:
        def arrive() -> NoReturn:
            raise error

        self.arrival = arrive


@dataclass(eq=False)
class Call:
    """A call to an actor. It keeps the slots that the actor may touch from being reused or freed."""

    sent_at: float
    ticket: Ticket | None = None
    lease: Lease | None = None
    unmapping: list[Slot] = field(default_factory=list)
    met_outage: bool = False


@dataclass(eq=False)
class Worker:
    """An actor of a pool. Times are on the pool's clock.

    Attributes:
        handle: Ray's handle to it.
        opening: The future of its start, until that is done.
        heard_at: When it was launched, last answered, or was given work while it had none.
        calls: What it has not answered, by Ray's future.
        seconds: How long a step takes it. None until it has delivered one.
        process: Its process, if it is on the trainer's node.
        inquiry: The future of the question whether it is waiting for a store.
    """

    handle: Any
    opening: Any
    heard_at: float
    calls: dict[Any, Call] = field(default_factory=dict)
    seconds: float | None = None
    process: psutil.Process | None = None
    inquiry: Any = None

    def found_at(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            self.process = psutil.Process(pid)

    def took(self, seconds: float) -> None:
        # A first batch includes compiling, so the estimate falls at once and rises only by degrees.
        self.seconds = seconds if self.seconds is None else min(seconds, (3 * self.seconds + seconds) / 4)

    def note(self, future: Any, call: Call) -> None:
        if not self.calls:
            self.heard_at = call.sent_at
        self.calls[future] = call
        if call.ticket is not None:
            call.ticket.calls += 1

    def tickets(self) -> list[Ticket]:
        return [call.ticket for call in self.calls.values() if call.ticket is not None]

    def has_exited(self) -> bool:
        """Ray can report an actor's death while its process still writes, so this asks the system."""
        if self.process is None:
            return not any(call.lease for call in self.calls.values())
        try:
            return not self.process.is_running() or (
                self.process.status() == psutil.STATUS_ZOMBIE and self.process.num_threads() <= 1
            )
        except psutil.Error:
            return True
