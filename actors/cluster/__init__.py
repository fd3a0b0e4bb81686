"""Which Ray a trainer uses, and the embedded cluster that it gets where there is none."""

from raydali.actors.cluster.connection import connect, is_embedded, is_usable, require_running, session

__all__ = ["connect", "is_embedded", "is_usable", "require_running", "session"]
