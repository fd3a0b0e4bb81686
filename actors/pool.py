"""Deals a rank's groups of steps to its actors, and gathers the results.

It has no thread of its own, which would contend with the trainer for the GIL. It does its work whenever the
trainer asks for a group, and the calls in flight cover the time between.
"""

import bisect
import pickle
import time
from typing import Any

from raydali.actors import balancing
from raydali.actors.messages import Order, unpacked
from raydali.actors.options import LoaderOptions
from raydali.actors.placement import Launcher
from raydali.actors.receiver import Receiver
from raydali.actors.retention import Retention
from raydali.actors.supervisor import Supervisor
from raydali.actors.threads import fair_threads
from raydali.actors.worker import Call, Ticket, Worker
from raydali.engine.program import Program
from raydali.engine.results import Result
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request


class Pool:
    """The `loading.producer.Producer` for one or more actors."""

    def __init__(
        self, program: Program, gpu: int | None, options: LoaderOptions, substitutes: Ordering | None
    ) -> None:
        launcher = Launcher(program, gpu, options, substitutes)
        transport = options.transport if options.placement == "colocated" else "object_store"
        self._supervisor = Supervisor(launcher, options.timeout)
        self._supervisor.scale(options.actors)
        self._receiver = Receiver(program.graph, gpu, transport, options.threads or fair_threads())
        self._at_once, self._retention = launcher.calls, Retention()
        self._tickets: list[Ticket] = []
        self._wanted = self._slot_steps = 1

    @property
    def engines(self) -> int:
        return max(sum(worker.opening is None for worker in self._supervisor.workers), 1)

    @property
    def transport(self) -> str:
        return "ipc" if self._receiver.uses_slots else "object_store"

    @property
    def handles(self) -> list[Any]:
        return [worker.handle for worker in self._supervisor.workers]

    def scale(self, actors: int) -> None:
        self._supervisor.scale(actors)

    def take_replacements(self) -> int:
        """How many actors were replaced since this was last asked."""
        count, self._supervisor.replacements = self._supervisor.replacements, 0
        return count

    def submit(self, serial: int, requests: list[Request], faults: int = 0) -> Ticket:
        bisect.insort(self._tickets, ticket := Ticket(serial, requests, faults), key=lambda it: it.serial)
        return ticket

    def dispatch(self, wanted: int, most_steps: int) -> None:
        self._wanted, self._slot_steps = wanted, most_steps
        self._supervisor.require_usable()
        self._retention.release_old()
        with self._supervisor.calling_ray():
            self._deal()
            self._unmap_outgrown()

    def collect(self, ticket: Ticket) -> Result:
        with self._supervisor.calling_ray():
            if ticket.arrival is not None and self._must_look_ahead():
                self._poll(wait=False)
            while ticket.arrival is None:
                self._deal()
                self._poll(wait=True, awaited=self._sole_future(ticket))
                if len(self._supervisor.workers) > 1 and ticket.calls == 1 and ticket.arrival is None:
                    self._hurry(ticket)
        arrived_at = time.perf_counter()
        result = ticket.arrival()
        result.counters["awaited.receive"] = time.perf_counter() - arrived_at
        return result

    def discard(self, ticket: Ticket) -> None:
        self._tickets.remove(ticket)
        ticket.is_wanted, ticket.arrival = False, None

    def close(self) -> None:
        try:
            self._supervisor.close()
        finally:  # Ctrl-C can cut that short, and nothing closes a pool twice.
            self._tickets = []
            self._retention.clear()
            self._receiver.close()

    def _deal(self) -> None:
        supervisor = self._supervisor
        for ticket in self._tickets[: self._wanted]:
            if not ticket.calls and ticket.arrival is None:
                alone = ticket.faults >= balancing.SUSPECT_AFTER
                worker = balancing.choose(supervisor.workers, self._at_once, supervisor.now, alone)
                if worker is None:
                    break
                self._call(worker, ticket)

    def _unmap_outgrown(self) -> None:
        if outgrown := self._receiver.take_outgrown():
            handles = [slot.handle for slot in outgrown]
            for worker in self._supervisor.workers:
                if worker.opening is None:
                    worker.note(
                        worker.handle.unmap.remote(handles), Call(self._supervisor.now, unmapping=outgrown)
                    )

    def _upcoming(self, after: Ticket) -> list[Ticket]:
        """The groups that an actor can be told are to come. Only of a sole actor is that known."""
        # If working ahead killed the actor again, the steps that it holds would take the blame.
        if len(self._supervisor.workers) > 1 or any(ticket.faults for ticket in self._tickets):
            return []
        later = [
            it for it in self._tickets if it.serial > after.serial and not it.calls and it.arrival is None
        ]
        return [ticket for ticket in later if not ticket.is_announced]

    def _call(self, worker: Worker, ticket: Ticket) -> None:
        lease = self._receiver.lend(max(self._slot_steps, len(ticket.requests)))
        slot = None if lease is None else (lease.slot.handle, lease.slot.size)
        upcoming = self._upcoming(ticket)
        for later in upcoming:
            later.is_announced = True
        groups = [(later.serial, later.requests) for later in upcoming]
        order = Order(ticket.serial, ticket.requests, slot, groups, self._tickets[0].serial)
        future = worker.handle.run.remote(pickle.dumps(order, pickle.HIGHEST_PROTOCOL))
        worker.note(future, Call(self._supervisor.now, ticket, lease))

    def _hurry(self, ticket: Ticket) -> None:
        """Asks a second actor for the group that the trainer waits for, if the first is late with it."""
        workers, steps = self._supervisor.workers, len(ticket.requests)
        holder, call = next(
            (it, call) for it in workers for call in it.calls.values() if call.ticket is ticket
        )
        # Time spent behind the holder's earlier groups is no delay: users' code takes them one at a time.
        waited = self._supervisor.now - max(call.sent_at, holder.heard_at)
        if ticket.faults < balancing.SUSPECT_AFTER and (
            other := balancing.stand_in(workers, self._at_once, holder, waited, steps)
        ):
            holder.seconds = holder.seconds and max(holder.seconds, waited / steps)
            self._call(other, ticket)

    def _must_look_ahead(self) -> bool:
        """Whether answers for later groups matter yet: they may have data to copy, or free an actor."""
        return len(self._supervisor.workers) > 1 or not self._receiver.uses_slots

    def _sole_future(self, ticket: Ticket) -> Any:
        """The ticket's future, if there is no need to watch the others."""
        if self._must_look_ahead():
            return None
        future, call = next(iter(self._supervisor.workers[0].calls.items()), (None, None))
        return future if call is not None and call.ticket is ticket else None

    def _poll(self, wait: bool, awaited: Any = None) -> None:
        for worker, future, answer in self._supervisor.poll(wait, awaited):
            call = worker.calls[future]
            if (ticket := call.ticket) is not None:
                shipment = unpacked(answer)
                if not call.met_outage:  # The actor would be left idle for ten times as long, as a slow one.
                    worker.took(shipment.rest.seconds / len(ticket.requests))
                if ticket.is_wanted and ticket.arrival is None:
                    ticket.arrival = self._receiver.receive(shipment, len(ticket.requests), call.lease)
                self._retention.keep(future, shipment.carried_bytes)
            del worker.calls[future]
