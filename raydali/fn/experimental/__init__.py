"""The operators that DALI calls experimental."""

from raydali.fn.experimental import readers

__all__ = ["readers"]
