"""Reads NumPy's files from any thread."""

import contextlib
from collections.abc import Callable
from typing import BinaryIO, TypeVar

import numpy as np

from raydali.batch import HostArray

T = TypeVar("T")


def despite_other_threads(read: Callable[[], T]) -> T:
    """NumPy parses headers with `ast`. In Python 3.11.7, that can fail if another thread parses too."""
    with contextlib.suppress(SystemError):  # tenacity would cost every header some CPU.
        return read()
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(SystemError), stop=tenacity.stop_after_attempt(9), reraise=True
    )(read)


def arrays_in(file: BinaryIO) -> dict[str, HostArray]:
    def read() -> dict[str, HostArray]:
        file.seek(0)
        with np.load(file, allow_pickle=False) as arrays:
            return dict(arrays)

    return despite_other_threads(read)
