"""Files that lie in memory, for libraries that want a descriptor."""

import ctypes
import functools
import os
from typing import BinaryIO

_CLOSE_ON_EXEC = 1


def memory_file(name: str) -> BinaryIO:
    """A new, empty file. A Python that was built for an old C library lacks `os.memfd_create`."""
    if (descriptor := _libc().memfd_create(name.encode(), _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "w+b")


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
