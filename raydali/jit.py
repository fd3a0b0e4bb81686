"""Numba, set up the one way that raydali uses it, and loaded only when compiled code first runs."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_callbacks: list[Any] = []  # Their code must outlive their addresses.


class _Deferred(functools.partial[Any]):
    """Stands for what `make(numba)` returns, to Python and to compiled code, and makes it on first use.

    It is a `partial` because those are called in C: once it points at what was made, no Python runs between.
    """

    _make: Callable[[Any], Any]

    def __new__(cls, make: Callable[[Any], Any]) -> "_Deferred":
        def first_call(*inputs: Any, **arguments: Any) -> Any:
            made = self._made()
            self.__setstate__((made, (), None, vars(self)))  # type: ignore[attr-defined]
            return made(*inputs, **arguments)

        self = super().__new__(cls, first_call)
        vars(self).update(_make=make, _first_call=first_call)  # It must outlive the call that replaces it.
        return self

    def _made(self) -> Any:
        import numba
        from numba.core.compiler_lock import global_compiler_lock

        with global_compiler_lock:  # A lock of our own could deadlock with this one.
            if "_result" not in vars(self):
                self._result = self._make(numba)
            return self._result

    @property
    def _numba_type_(self) -> Any:
        """What Numba asks of an unknown object that compiled code names."""
        from numba.core.registry import cpu_target

        made = self._made()
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(made)


def compiled(function: F) -> F:
    """Compiles `function` on first use, caches it on disk and runs it without the GIL.

    Numba's cache watches only the file that defines a function, so an edit to a compiled helper in
    another file needs the callers' `__pycache__` removed.
    """
    return _compiled(function)


def brief(function: F) -> F:
    """Like `compiled`, for a few steps a sample. It keeps the GIL, which would take longer to get back."""
    return _compiled(function, nogil=False)


def borrowing(function: F) -> F:
    """Like `compiled`, for a helper that neither makes nor returns an array, and that compiled code calls.

    It does not count references to its arguments, which would take longer than a short function's own work.
    """
    return _compiled(function, _nrt=False)


@functools.cache
def callback_address(function: Callable[..., Any], signature: str) -> int:
    """Compiles `function` for the C library to call."""
    import numba

    _callbacks.append(_cached(functools.partial(numba.cfunc, signature), function))
    return int(_callbacks[-1].address)


def intrinsic(declare: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`: a function written in LLVM, for compiled code only."""
    return _Deferred(lambda numba: numba.extending.intrinsic(declare))


def c_function(name: str, signature: str) -> Callable[..., Any]:
    """A function of the C library, for compiled code only. Numba can cache these calls, unlike ctypes'."""

    def make(numba: Any) -> Any:
        arguments, result = numba.core.sigutils.normalize_signature(signature)
        return numba.types.ExternalFunction(name, result(*arguments))

    return _Deferred(make)


carray = _Deferred(lambda numba: numba.carray)
"""Numba's `carray`, for compiled code only."""


def _compiled(function: F, nogil: bool = True, **options: bool) -> F:
    deferred = _Deferred(
        lambda numba: _cached(functools.partial(numba.njit, nogil=nogil, **options), function)
    )
    return cast(F, functools.update_wrapper(deferred, function))


def _cached(decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
    try:
        return decorator(cache=True, error_model="numpy")(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache folder is writable.
        return decorator(error_model="numpy")(function)
