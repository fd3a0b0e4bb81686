"""Lets compiled code call the C libraries inside other packages, whose Python wrappers copy every result."""

import ctypes
import functools
import importlib

from raydali.errors import OperatorError


@functools.cache
def link(package: str, module: str, names: tuple[str, ...]) -> ctypes.CDLL:
    """Finds functions in an extension module or its libraries. It must precede their `c_function`s' use."""
    import llvmlite.binding

    try:
        library = ctypes.CDLL(importlib.import_module(module).__file__)
        for name in names:
            llvmlite.binding.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    except (ImportError, AttributeError) as error:
        raise OperatorError(
            f"This build of {package} lacks a decoder that its wheel has ({error}). "
            f"Run: pip install --force-reinstall --only-binary :all: {package}"
        ) from None
    return library
