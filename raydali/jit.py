"""Numba, set up the one way that raydali uses it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compiles `function` on first use, caches it on disk and runs it without the GIL.

    Numba's cache watches only the file that defines a function, so an edit to a compiled helper in
    another file needs the callers' `__pycache__` removed.
    """
    try:
        return cast(F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))
    except RuntimeError:  # Neither the package's folder nor the user's cache folder is writable.
        return cast(F, numba.njit(nogil=True, error_model="numpy")(function))
