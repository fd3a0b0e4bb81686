"""Notes the operators that must run although no output depends on them."""

import threading

from raydali.graph.node import DataNode

_tracing = threading.local()


def collect_into(sinks: list[DataNode] | None) -> None:
    """Names the list for those that this thread defines from now on. None is outside any pipeline."""
    _tracing.sinks = sinks


def note_sink(node: DataNode) -> None:
    if (sinks := getattr(_tracing, "sinks", None)) is not None:
        sinks.append(node)
