"""Which actor gets the next batch. Batches are delivered in order, so a slow actor would stall them all."""

from collections.abc import Sequence

from raydali.actors.member import Member

SUSPECT_AFTER = 2
"""The faults after which a batch runs alone, so that the next one is known to be its own."""

_SLOWNESS_ALLOWED = 2.5
_RETRY_SLOW_AFTER = 10
_OVERDUE, _OVERDUE_SECONDS = 3, 0.1


def choose(members: Sequence[Member], lanes: int, now: float, alone: bool = False) -> Member | None:
    """The actor that should take the next call, or None to keep it until a better one has room."""
    ready = [member for member in members if _has_room(member, lanes) and not (alone and member.calls)]
    if len(members) == 1 or not ready:
        return ready[0] if ready else None
    for member in ready:
        # An actor that is new, or was slow some time ago, is given one call to show its speed.
        if not member.calls and now - member.heard_at >= _RETRY_SLOW_AFTER * (member.seconds or 0):
            return member
    best = min(ready, key=lambda member: (_answer_time(member, lanes), len(member.calls)))
    speeds = [1 / member.seconds for member in members if member.seconds]
    return best if _answer_time(best, lanes) * sum(speeds) <= _SLOWNESS_ALLOWED * len(speeds) else None


def stand_in(members: Sequence[Member], lanes: int, holder: Member, waited: float) -> Member | None:
    """An actor that should also be asked for a batch that `holder` has had for `waited` seconds."""
    others = [other for other in members if other is not holder and other.seconds and _has_room(other, lanes)]
    best = min(others, key=lambda member: _answer_time(member, lanes), default=None)
    return best if best and waited > _OVERDUE * _answer_time(best, lanes) + _OVERDUE_SECONDS else None


def _has_room(member: Member, lanes: int) -> bool:
    if member.opening is not None:
        return False
    if member.seconds is None:  # Its first batch compiles the kernels, and shows how large the slots must be.
        return not member.calls
    return len(member.calls) <= lanes and not any(
        call.tickets and call.tickets[0].faults >= SUSPECT_AFTER for call in member.calls.values()
    )


def _answer_time(member: Member, lanes: int) -> float:
    return (member.seconds or 0) * max((len(member.calls) + 1) / lanes, 1)
