"""Errors of actors, and how an exception travels from one to the trainer."""

import contextlib
import pickle
import traceback
from typing import NamedTuple

from raydali.errors import OperatorError, RaydaliError


class ActorError(RaydaliError):
    """Ray, or an actor, cannot be started or keeps failing."""


class ClusterLostError(ActorError):
    """The embedded cluster has ended under its users."""


class SuspectGroupError(ActorError):
    """So many actors were lost on a group that its steps must be asked for singly, to find the guilty one."""

    def __init__(self, faults: int) -> None:
        super().__init__(f"{faults} actors were lost on a group of steps.")
        self.faults = faults


class ActorTraceback(Exception):
    """The cause of an exception that was raised in an actor. Its text is the traceback there."""


class Failure(NamedTuple):
    """An exception on its way. It is pickled apart, so that one which cannot be rebuilt harms nothing."""

    pickled: bytes
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        from ray import cloudpickle

        pickled = b""
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return cls(pickled, "".join(traceback.format_exception(error)))

    def rebuilt(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception:
            return OperatorError(f"An actor raised:\n{self.traceback}")
        error.__cause__ = ActorTraceback(f"\n{self.traceback}")
        return error
