"""CUDA streams as users pass them: any library's object, or a bare handle."""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from raydali.errors import ArgumentError


@dataclass(frozen=True)
class CUDAStream:
    """A stream by its handle."""

    ptr: int = 0


def handle_of(stream: Any) -> int:
    if isinstance(stream, ctypes.c_void_p):
        return stream.value or 0
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for handle in (stream, *(getattr(stream, name, None) for name in ("cuda_stream", "ptr", "handle"))):
        if isinstance(handle, int):
            return handle
    raise ArgumentError(f"`cuda_stream` must be a CUDA stream or its handle, but is {stream!r}.")


@dataclass(frozen=True)
class _Lent:
    """Keeps the user's stream alive for as long as CuPy refers to it."""

    stream: Any

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, handle_of(self.stream)


def made_current(stream: Any) -> AbstractContextManager[Any]:
    """Makes the stream CuPy's current one. None leaves that as it is, and needs no GPU."""
    if stream is None:
        return nullcontext()
    import cupy

    current: AbstractContextManager[Any] = cupy.cuda.Stream.from_external(_Lent(stream))
    return current
