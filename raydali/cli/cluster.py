"""Joins the cluster that `--address` or RAY_ADDRESS names."""

import contextlib
import os
import socket
from collections.abc import Iterator

from raydali.actors.cluster import connect, session
from raydali.actors.faults import ActorError

_KNOCK_SECONDS = 5


def is_available(address: str | None) -> bool:
    """Whether there is a cluster to use without starting one."""
    return bool(address or session() or os.environ.get("RAY_ADDRESS", "") not in ("", "local"))


@contextlib.contextmanager
def joined(address: str | None) -> Iterator[None]:
    """Ray is initialised inside this block."""
    if address:
        os.environ["RAY_ADDRESS"] = address
    if session() is None:
        _knock(os.environ.get("RAY_ADDRESS", ""))
    with connect():
        yield


def _knock(address: str) -> None:
    """Ray itself would try a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdecimal():
        return
    try:
        socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise ActorError(
            f"No Ray cluster answers at {address}: {error}. Check the address and RAY_ADDRESS, or start one "
            "there with `ray start --head`."
        ) from None
