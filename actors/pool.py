"""Deals a rank's batches to its actors, and gathers the results.

It has no thread of its own, which would contend with the trainer for the GIL. It does its work whenever the
trainer asks for a batch, and the calls in flight cover the time between.
"""

import pickle
from collections.abc import Sequence
from typing import Any

from raydali.actors import balancing
from raydali.actors.faults import Failure
from raydali.actors.messages import Order, Reply, carried_bytes, unpacked
from raydali.actors.pacing import Pace
from raydali.actors.placement import Launcher
from raydali.actors.producer import LoaderOptions
from raydali.actors.receiver import Receiver
from raydali.actors.retention import Retention
from raydali.actors.supervisor import Supervisor
from raydali.actors.threads import fair_threads
from raydali.actors.worker import Call, Ticket, Worker
from raydali.engine.executor import Result
from raydali.engine.program import Program
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request

_QUEUED_CALLS = 2


class Pool:
    """The producer for one or more actors."""

    def __init__(
        self, program: Program, gpu: int | None, options: LoaderOptions, substitutes: Ordering | None
    ) -> None:
        launcher = Launcher(program, gpu, options, substitutes)
        transport = options.transport if options.placement == "colocated" else "object_store"
        self._supervisor = Supervisor(launcher, options.timeout)
        self._supervisor.scale(options.actors)
        self._receiver = Receiver(program.graph, gpu, transport, options.threads or fair_threads())
        self._lanes, self._prefetch, self._can_merge = launcher.lanes, options.prefetch, program.can_merge
        self._pace = Pace(launcher.lanes, _QUEUED_CALLS, options)
        self._tickets: list[Ticket] = []
        self._retention = Retention()

    @property
    def depth(self) -> int:
        return self._dealt_depth + self._foreseen

    @property
    def transport(self) -> str:
        return "ipc" if self._receiver.uses_ring else "object_store"

    @property
    def handles(self) -> list[Any]:
        return [worker.handle for worker in self._supervisor.workers]

    def scale(self, actors: int) -> None:
        self._supervisor.scale(actors)

    def take_replacements(self) -> int:
        """How many actors were replaced since this was last asked."""
        count, self._supervisor.replacements = self._supervisor.replacements, 0
        return count

    def submit(self, request: Request) -> Ticket:
        self._tickets.append(Ticket(request))
        return self._tickets[-1]

    def dispatch(self) -> None:
        waiting = [ticket for ticket in self._tickets if not ticket.calls and ticket.arrival is None]
        later = set(self._tickets[self._dealt_depth :])
        while waiting:
            size = waiting[0].leads or self._pace.group
            is_retry = any(ticket.faults for ticket in waiting[:size])
            size = 1 if is_retry else size
            group = waiting[:size]
            if (len(group) < size or group[-1] in later) and group[0] is not self._tickets[0]:
                break  # Steps that are yet to come will fill this call, or make room for it.
            alone = group[0].faults >= balancing.SUSPECT_AFTER
            worker = balancing.choose(self._supervisor.workers, self._lanes, self._supervisor.now, alone)
            if worker is None:
                break
            group = group if worker.seconds else group[:1]
            del waiting[: len(group)]
            # If reading ahead killed the actor again, the steps that it holds would take the blame.
            self._call(worker, group, [] if is_retry else self._promise(waiting[: self._foreseen]))

    def collect(self, ticket: Ticket) -> Result:
        try:
            if ticket.arrival is not None and self._must_look_ahead():
                self._poll(wait=False)
            while ticket.arrival is None:
                self.dispatch()
                self._poll(wait=True, awaited=self._sole_future(ticket))
                if len(self._supervisor.workers) > 1 and ticket.calls == 1 and ticket.arrival is None:
                    self._hurry(ticket)
            return ticket.arrival()
        finally:
            self.discard(ticket)

    def discard(self, ticket: Ticket) -> None:
        self._tickets.remove(ticket)
        ticket.is_wanted, ticket.arrival = False, None

    def reclaim(self, stream: Any) -> None:
        self._supervisor.require_usable()
        self._retention.release_old()
        if surplus := self._receiver.reclaim(stream):
            handles = [slot.handle for slot in surplus]
            for worker in self._supervisor.workers:
                if worker.opening is None:
                    worker.note(
                        worker.handle.unmap.remote(handles), Call([], [], self._supervisor.now, surplus)
                    )

    def trainer_is_behind(self) -> bool:
        return self._receiver.trainer_is_behind()

    def close(self) -> None:
        try:
            self._supervisor.close()
        finally:  # Ctrl-C can cut that short, and nothing closes a pool twice.
            self._tickets = []
            self._retention.clear()
            self._receiver.close()

    @property
    def _dealt_depth(self) -> int:
        return self._pace.depth(max(sum(worker.opening is None for worker in self._supervisor.workers), 1))

    @property
    def _foreseen(self) -> int:
        """Only of a sole actor is it known which steps it gets next."""
        return self._pace.foreseen if len(self._supervisor.workers) == 1 else 0

    def _promise(self, tickets: list[Ticket]) -> list[list[Request]]:
        """Settles the next calls, and returns the new ones. Regrouping them would waste what was read."""
        expected = []
        while tickets and len(tickets) >= (size := tickets[0].leads or self._pace.group):
            if not tickets[0].leads:
                tickets[0].leads = size
                expected.append([ticket.request for ticket in tickets[:size]])
            tickets = tickets[size:]
        return expected

    def _call(self, worker: Worker, tickets: list[Ticket], expected: Sequence[list[Request]] = ()) -> None:
        leases = [self._receiver.lend() for _ in tickets]
        orders = [
            Order(ticket.request, {number: (it.slot.handle, it.slot.size) for number, it in lent.items()})
            for ticket, lent in zip(tickets, leases, strict=True)
        ]
        future = worker.handle.run.remote(pickle.dumps((orders, expected), pickle.HIGHEST_PROTOCOL))
        worker.note(future, Call(tickets, leases, self._supervisor.now))

    def _hurry(self, ticket: Ticket) -> None:
        """Asks a second actor for the batch that the trainer waits for, if the first is late with it."""
        workers = self._supervisor.workers
        holder, call = next((m, call) for m in workers for call in m.calls.values() if ticket in call.tickets)
        waited = (self._supervisor.now - call.sent_at) / len(call.tickets)
        if ticket.faults < balancing.SUSPECT_AFTER and (
            other := balancing.stand_in(workers, self._lanes, holder, waited)
        ):
            holder.seconds = holder.seconds and max(holder.seconds, waited)
            self._call(other, [late for late in call.tickets if late.is_wanted and late.arrival is None])

    def _must_look_ahead(self) -> bool:
        """Whether answers for later steps matter yet: they may have data to copy, or make room for a call."""
        return len(self._supervisor.workers) > 1 or not self._receiver.uses_ring or self._prefetch is not None

    def _sole_future(self, ticket: Ticket) -> Any:
        """The ticket's future, if there is no need to watch the others."""
        if self._must_look_ahead():
            return None
        calls = self._supervisor.workers[0].calls
        future, call = next(iter(calls.items()), (None, None))
        return future if call is not None and ticket in call.tickets else None

    def _poll(self, wait: bool, awaited: Any = None) -> None:
        for worker, future, answer in self._supervisor.poll(wait, awaited):
            replies = unpacked(answer)
            self._take(worker, worker.calls[future], replies)
            self._retention.keep(future, carried_bytes(replies))
            del worker.calls[future]

    def _take(self, worker: Worker, call: Call, replies: list[Reply]) -> None:
        for ticket, leases, reply in zip(call.tickets, call.leases, replies, strict=True):
            is_needed = ticket.is_wanted and ticket.arrival is None
            if not isinstance(reply, Failure):
                worker.took(reply.counters["seconds.total"])
                if is_needed:
                    ticket.arrival = self._receiver.receive(reply, leases)
            elif is_needed:
                ticket.fail(reply.rebuilt())
        if worker.seconds:
            merges_on_gpu = self._can_merge and self._receiver.uses_ring
            self._pace.note(
                worker.seconds, self._receiver.step_bytes, merges_on_gpu, len(self._supervisor.workers)
            )
