"""`DataNode`, where programs for DALI import it from."""

from raydali.graph.node import DataNode

__all__ = ["DataNode"]
