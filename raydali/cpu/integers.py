"""Reads the integers in files' headers, for compiled code."""

from raydali.batch import HostArray
from raydali.jit import borrowing


@borrowing
def integer_at(data: HostArray, at: int, size: int, little_endian: bool) -> int:
    """The unsigned integer of `size` bytes, which the caller has checked lie in `data`."""
    value = 0
    for k in range(size):
        value = value * 256 + data[at + (size - 1 - k if little_endian else k)]
    return value
