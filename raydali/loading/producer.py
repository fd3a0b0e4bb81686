"""What computes a rank's batches: an engine in this process, or Ray actors."""

from __future__ import annotations

from typing import Any, Protocol

from raydali.actors.options import LoaderOptions
from raydali.actors.threads import fair_threads
from raydali.engine.device import open_device
from raydali.engine.engine import Engine, Settings
from raydali.engine.group import Group
from raydali.engine.program import Program
from raydali.engine.results import Result
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request


class Producer(Protocol):
    """Takes groups of steps, and returns their results. One thread at a time uses it."""

    @property
    def engines(self) -> int:
        """How many are at work."""

    @property
    def transport(self) -> str:
        """How outputs reach the trainer."""

    @property
    def handles(self) -> list[Any]:
        """Ray's handles to the actors, started or not."""

    def submit(self, serial: int, requests: list[Request], faults: int = 0) -> Any:
        """Queues consecutive steps of one epoch, on which `faults` actors were lost. Returns a ticket."""

    def dispatch(self, wanted: int, most_steps: int) -> None:
        """Makes room for the outputs of the first `wanted` groups. The others are only read ahead."""

    def collect(self, ticket: Any) -> Result:
        """Waits for a group. Its GPU outputs must be copied before the result is dropped."""

    def discard(self, ticket: Any) -> None:
        """Forgets a group, whether or not it has been collected."""

    def close(self) -> None: ...


class LocalProducer:
    """The producer for `actors=0`."""

    engines, transport = 1, "in_process"

    def __init__(
        self, program: Program, gpu: int | None, options: LoaderOptions, substitutes: Ordering | None
    ) -> None:
        settings = Settings(
            options.threads or fair_threads(), substitutes, beside_trainer=True, timeout=options.timeout
        )
        self._engine = Engine(program, open_device(gpu, options.working_memory), settings)
        self._groups: list[Group] = []
        self.handles: list[Any] = []

    def submit(self, serial: int, requests: list[Request], faults: int = 0) -> Group:
        self._groups.append(self._engine.submit(serial, requests))
        return self._groups[-1]

    def dispatch(self, wanted: int, most_steps: int) -> None:
        for group in self._groups[:wanted]:
            if not group.is_wanted:
                self._engine.want(group)

    def collect(self, ticket: Group) -> Result:
        with self._engine.generators.lent():
            return ticket.future.result()

    def discard(self, ticket: Group) -> None:
        self._groups.remove(ticket)
        self._engine.drop(ticket)

    def close(self) -> None:
        self._groups = []
        self._engine.close()
