"""Operators that read what other operators name."""

from raydali.fn.io import file

__all__ = ["file"]
