"""The operators that DALI calls experimental."""

from raydali.fn.experimental import inputs, readers

__all__ = ["inputs", "readers"]
