"""A rank's actors: deals batches to them, and replaces those that fail.

It has no thread of its own, which would contend with the trainer for the GIL. It does its work whenever the
trainer asks for a batch, and the calls in flight cover the time between.
"""

from __future__ import annotations

import contextlib
import logging
import pickle
import time
from typing import Any, NoReturn

import ray
from ray.exceptions import RayError

from raydali.actors import cluster, dealing
from raydali.actors.faults import ActorError, Failure
from raydali.actors.member import Call, Member, Ticket
from raydali.actors.parcels import Order, Shipment
from raydali.actors.placement import Launcher, cluster_is_growing
from raydali.actors.producer import LoaderOptions, needs_one_process
from raydali.actors.receiver import Receiver
from raydali.actors.threads import fair_threads
from raydali.engine.executor import Result
from raydali.engine.program import Program
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request

_log = logging.getLogger("raydali")
_MOST_FAULTS = 3
_POLL_SECONDS, _WATCH_SECONDS, _EXIT_SECONDS = 0.05, 0.5, 10
_QUEUED_SECONDS, _LEAST_START_SECONDS, _COMPILE_SECONDS = 20, 60, 15


class Pool:
    """The producer for one or more actors."""

    def __init__(
        self, program: Program, gpu: int | None, options: LoaderOptions, substitutes: Ordering | None
    ) -> None:
        self._replacements = 0
        self._options, self._can_replay = options, not needs_one_process(program.graph)
        self._session = cluster.session()
        self._launcher = Launcher(program, gpu, options, substitutes)
        transport = options.transport if options.placement == "colocated" else "object_store"
        self._receiver = Receiver(program.graph, gpu, transport, options.threads or fair_threads())
        self._members: list[Member] = []
        self._dying: list[Member] = []
        self._tickets: list[Ticket] = []
        self._group, self._failed_starts, self._warned_of_queue = 1, 0, False
        self._now, self._watched_at, self._ticked_at = 0.0, 0.0, time.monotonic()
        self._fatal: BaseException | None = None
        self.scale(options.actors)

    @property
    def depth(self) -> int:
        started = sum(member.opening is None for member in self._members)
        return self._options.prefetch or max(started, 1) * (self._launcher.lanes + 2) * self._group

    @property
    def transport(self) -> str:
        return "ipc" if self._receiver.uses_ring else "object_store"

    @property
    def handles(self) -> list[Any]:
        return [member.handle for member in self._members]

    def scale(self, actors: int) -> None:
        self._require_ray()
        by_worth = sorted(
            self._members, key=lambda member: (member.seconds is None, member.opening is not None)
        )
        for member in by_worth[actors:]:
            self._dismiss(member)
        while len(self._members) < actors:
            self._members.append(Member(*self._launcher.launch(actors), self._now))

    def take_replacements(self) -> int:
        """How many actors were replaced since this was last asked."""
        count, self._replacements = self._replacements, 0
        return count

    def submit(self, request: Request) -> Ticket:
        self._tickets.append(Ticket(request))
        return self._tickets[-1]

    def dispatch(self) -> None:
        self._require_ray()
        waiting = [ticket for ticket in self._tickets if not ticket.calls and ticket.arrival is None]
        while waiting:
            alone = waiting[0].faults >= dealing.SUSPECT_AFTER
            size = 1 if any(ticket.faults for ticket in waiting[: self._group]) else self._group
            group = waiting[:size]
            if len(group) < size and group[0] is not self._tickets[0]:
                break  # The next steps will fill this call.
            member = dealing.choose(self._members, self._launcher.lanes, self._now, alone)
            if member is None:
                break
            group = group if member.seconds else group[:1]
            self._call(member, group)
            del waiting[: len(group)]

    def collect(self, ticket: Ticket) -> Result:
        try:
            if ticket.arrival is not None:
                self._poll(wait=False)
            while ticket.arrival is None:
                self.dispatch()
                self._poll(wait=True)
                if len(self._members) > 1 and ticket.calls == 1 and ticket.arrival is None:
                    self._hurry(ticket)
            return ticket.arrival()
        finally:
            self.discard(ticket)

    def discard(self, ticket: Ticket) -> None:
        self._tickets.remove(ticket)
        ticket.arrival = _discarded

    def reclaim(self, stream: Any) -> None:
        self._require_ray()
        if surplus := self._receiver.reclaim(stream):
            handles = [slot.handle for slot in surplus]
            for member in self._members:
                if member.opening is None:
                    self._note(member, member.handle.unmap.remote(handles), Call([], [], self._now, surplus))

    def close(self) -> None:
        # Any call to Ray after a shutdown would start a new cluster. The actors went with the old one.
        if cluster.session() == self._session:
            for member in self._members:
                with contextlib.suppress(RayError):
                    member.kill()
        deadline = time.monotonic() + _EXIT_SECONDS
        for member in self._members + self._dying:
            while not member.has_exited() and time.monotonic() < deadline:
                time.sleep(0.005)
        self._members, self._dying, self._tickets = [], [], []
        self._receiver.close()
        del self._launcher  # Frees the program in the object store.

    def _require_ray(self) -> None:
        if self._fatal is not None:
            raise self._fatal
        if not ray.is_initialized():
            self._fatal = ActorError("Ray was shut down while this iterator was open. Make a new iterator.")
            raise self._fatal

    def _call(self, member: Member, tickets: list[Ticket]) -> None:
        leases = [self._receiver.lend() for _ in tickets]
        orders = [
            Order(ticket.request, {number: (it.slot.handle, it.slot.size) for number, it in lent.items()})
            for ticket, lent in zip(tickets, leases, strict=True)
        ]
        self._note(member, member.handle.run.remote(pickle.dumps(orders)), Call(tickets, leases, self._now))
        for ticket in tickets:
            ticket.calls += 1

    def _note(self, member: Member, future: Any, call: Call) -> None:
        if not member.calls:
            member.heard_at = self._now
        member.calls[future] = call

    def _hurry(self, ticket: Ticket) -> None:
        """Asks a second actor for the batch that the trainer waits for, if the first is late with it."""
        for holder in self._members:
            for call in holder.calls.values():
                if ticket in call.tickets:
                    waited = (self._now - call.sent_at) / len(call.tickets)
                    if other := dealing.stand_in(self._members, self._launcher.lanes, holder, waited):
                        holder.seconds = holder.seconds and max(holder.seconds, waited)
                        self._call(other, [late for late in call.tickets if late.arrival is None])
                    return

    def _poll(self, wait: bool) -> None:
        """Takes in the answers that have come, and sets the transfer of remote ones going."""
        senders = {
            future: member
            for member in self._members
            for future in (member.calls if member.opening is None else [member.opening])
        }
        count, timeout = (1, _POLL_SECONDS) if wait else (len(senders), 0)
        ready = ray.wait(list(senders), num_returns=count, timeout=timeout)[0] if senders else []
        # Time in which nobody polled is nobody's silence: the trainer was busy, or the job was suspended.
        ticked_at, self._ticked_at = self._ticked_at, time.monotonic()
        self._now += min(self._ticked_at - ticked_at, _WATCH_SECONDS)
        for future in ready:
            if (member := senders[future]) in self._members:
                self._hear(member, future)
        if self._now - self._watched_at >= _WATCH_SECONDS:
            self._watched_at = self._now
            self._watch()

    def _hear(self, member: Member, future: Any) -> None:
        try:
            answer = ray.get(future, timeout=min(self._options.timeout, _LEAST_START_SECONDS))
        except RayError as error:
            self._replace(member, str(error))
            return
        member.heard_at = self._now
        if member.opening is not None:
            self._welcome(member, answer)
            return
        call = member.calls[future]
        for ticket, leases, reply in zip(call.tickets, call.leases, answer, strict=True):
            if isinstance(reply, Shipment):
                member.took(reply.counters["seconds.total"])
            if ticket.arrival is None:
                is_failure = isinstance(reply, Failure)
                ticket.arrival = (
                    _raising(reply.rebuilt()) if is_failure else self._receiver.receive(reply, leases)
                )
        del member.calls[future]
        if member.seconds:
            most = (self._options.prefetch or 1 << 30) // (len(self._members) * (self._launcher.lanes + 1))
            group = dealing.batches_in_call(member.seconds, self._receiver.step_bytes)
            self._group = max(min(group, most, 2 * self._group), 1)

    def _welcome(self, member: Member, answer: tuple[str, int] | Failure) -> None:
        if isinstance(answer, Failure):
            self._fatal = ActorError(
                f"An actor cannot load the pipeline:\n{answer.traceback}Every node needs the pipeline's "
                "modules and data, at the same paths."
            )
            raise self._fatal
        node, pid = answer
        if node == self._launcher.node:
            member.found_at(pid)
        member.opening, self._failed_starts = None, 0

    def _watch(self) -> None:
        """Enforces the deadlines, since Ray reports neither a stopped process nor a hopeless request."""
        timeout = self._options.timeout
        self._dying = [member for member in self._dying if not member.has_exited()]
        for member in list(self._members):
            patience = timeout if member.seconds else timeout + _COMPILE_SECONDS
            if member.calls and self._now - member.heard_at > patience:
                self._replace(
                    member, f"It was silent for {patience:g} s. If a batch takes that long, raise `timeout`."
                )
        starting = [member for member in self._members if member.opening is not None]
        waited = max((self._now - member.heard_at for member in starting), default=0)
        if waited > min(timeout, _QUEUED_SECONDS):
            self._watch_starts(starting, waited)

    def _watch_starts(self, starting: list[Member], waited: float) -> None:
        timeout, is_idle = self._options.timeout, len(starting) == len(self._members)
        if not self._launcher.is_queued():
            for member in starting:
                if self._now - member.heard_at > max(timeout, _LEAST_START_SECONDS):
                    self._replace(member, "It did not start in time. If it needs longer, raise `timeout`.")
            return
        if is_idle and (waited > timeout or not cluster_is_growing()):
            raise ActorError(
                f"Ray has found no room for an actor in {waited:.0f} s. {self._launcher.shortage()} Ask for "
                'less in `actor_options`, add nodes, or use placement="colocated", which needs no resources.'
            )
        if not self._warned_of_queue:
            self._warned_of_queue = True
            _log.warning("%d actor(s) wait for room. %s", len(starting), self._launcher.shortage())
        if not is_idle:
            for member in starting:
                member.heard_at = self._now

    def _replace(self, member: Member, cause: str) -> None:
        blamed = [ticket for call in member.calls.values() for ticket in call.tickets if not ticket.arrival]
        actors = len(self._members)
        self._dismiss(member)
        self._failed_starts += member.opening is not None
        if self._failed_starts >= _MOST_FAULTS:
            self._fatal = ActorError(f"{_MOST_FAULTS} actors in a row failed to start. The last: {cause}")
        elif member.opening is None and not self._can_replay:
            self._fatal = ActorError(
                "The actor was lost, and with it the place in the pipeline's iterable source. A source that "
                f"is a function of the sample's position would survive this. The cause: {cause}"
            )
        self.scale(actors)
        self._replacements += 1
        _log.warning("An actor is replaced, and its batches are asked for again. %s", cause)
        for ticket in blamed:
            ticket.faults += 1
            if ticket.faults >= _MOST_FAULTS:
                request = ticket.request
                ticket.arrival = _raising(
                    ActorError(
                        f"{ticket.faults} actors were lost on the batch at position {request.positions[0]} "
                        f"of epoch {request.epoch}. The last: {cause}"
                    )
                )

    def _dismiss(self, member: Member) -> None:
        self._members.remove(member)
        self._dying.append(member)  # Its calls keep their slots out of use until its process is gone.
        for call in member.calls.values():
            for ticket in call.tickets:
                ticket.calls -= 1
        member.kill()


def _raising(error: BaseException) -> Any:
    def arrive() -> NoReturn:
        raise error

    return arrive


def _discarded() -> NoReturn:
    raise AssertionError("A discarded ticket is never collected.")
