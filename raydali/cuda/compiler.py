"""Compiles the `.cu` files of this package with NVRTC. CuPy keeps the results on disk."""

import functools
import hashlib
import threading
from pathlib import Path
from typing import Any

import cupy
import numpy as np

_compiling = threading.Lock()
_FOLDER = Path(__file__).parent
C_TYPES = {
    "bool": "bool",
    "float16": "__half",
    "float32": "float",
    "float64": "double",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@functools.cache
def kernel(file: str, name: str, **macros: np.dtype[Any] | int | str) -> Any:
    """The `extern "C"` kernel `name` of a file in this package, to be called as `(grid, block, arguments)`.

    Each of `macros` is defined while the file compiles: a dtype as its C type, an integer or text as itself.
    The file gives each a default, so that it also compiles alone.
    """
    with _compiling:  # Of two modules made at once, one would be unloaded while its kernel runs.
        return _module(file, tuple(sorted(macros.items()))).get_function(name)


def blocks_for(items: int, per_block: int) -> int:
    """Blocks enough to cover `items`; at least one, since an empty launch is an error."""
    return max(-(-int(items) // per_block), 1)


@functools.cache
def _module(file: str, macros: tuple[tuple[str, np.dtype[Any] | int | str], ...]) -> Any:
    definitions = "".join(f"#define {macro} {_as_c(value)}\n" for macro, value in macros)
    source = f"{definitions}{(_FOLDER / file).read_text()}\n// Headers: {_headers_digest()}\n"
    return cupy.RawModule(code=source, options=("--std=c++17", f"-I{_FOLDER}"))


def _as_c(value: np.dtype[Any] | int | str) -> str:
    if isinstance(value, np.dtype):
        return C_TYPES[value.name]
    return value if isinstance(value, str) else str(int(value))


@functools.cache
def _headers_digest() -> str:
    """CuPy's cache is keyed by the source alone, so the headers' digest is made part of it."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_FOLDER.rglob("*.cuh")))).hexdigest()
