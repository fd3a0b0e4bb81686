"""Tries again after an I/O error that may pass."""

import time
from collections.abc import Iterator

from raydali.errors import DatasetError

DELAYS = (0.1, 0.5, 2.0)


def attempts() -> Iterator[None]:
    """Yields once for each try, and waits between them."""
    yield
    for delay in DELAYS:
        time.sleep(delay)
        yield


def given_up(name: str, reason: object) -> DatasetError:
    """The error for when every attempt has failed."""
    return DatasetError(f"Cannot read {name}: {reason}. Tried {len(DELAYS) + 1} times.")
