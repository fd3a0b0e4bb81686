"""Dynamic mode for PyTorch."""

from raydali.experimental.dynamic.pytorch import nodes

__all__ = ["nodes"]
