"""Fills dynamic mode's namespace from `fn` and `math`."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from raydali import fn, math
from raydali.experimental.dynamic._readers import Reader
from raydali.experimental.dynamic._values import call
from raydali.fn import _aliases
from raydali.fn._catalogue import functions_in, publish
from raydali.graph.enums import DALIDataType
from raydali.ops.classes import class_of, class_path

_FED = ("external_source", "experimental.inputs.video")
"""Operators that only a pipeline can give their data."""


def publish_operators(root: str) -> None:
    """Adds every operator, reader and type to the package `root`."""
    functions = functions_in(fn) | {f"math.{name}": function for name, function in functions_in(math).items()}
    members: dict[str, Any] = {dtype.numpy.name: dtype for dtype in DALIDataType}
    for path, function in functions.items():
        if path.removeprefix("experimental.").startswith("readers."):
            members[class_path(path)] = class_of(path, function, root, Reader)
        elif path not in _FED and (path not in _aliases.ALIASES or path.startswith("experimental.")):
            members[path] = _immediate(function, f"{root}.{path}")
    members["copy"] = _unshared(members["copy"])
    package = sys.modules[root]
    publish(package, members)
    refuse = vars(package)["__getattr__"]
    # PyTorch is optional and slow to import, yet users reach `ndd.pytorch` without importing it.
    vars(package)["__getattr__"] = lambda name: (
        importlib.import_module(f"{root}.pytorch") if name == "pytorch" else refuse(name)
    )


def _immediate(function: Callable[..., Any], full_name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def operator(*inputs: Any, **arguments: Any) -> Any:
        return call(function, *inputs, **arguments)

    operator.__module__ = full_name.rpartition(".")[0]
    return operator


def _unshared(copy: Callable[..., Any]) -> Callable[..., Any]:
    """In a graph, a copy to the same device does nothing. Here users can write to what is on the host."""

    @functools.wraps(copy)
    def operator(*inputs: Any, **arguments: Any) -> Any:
        value = copy(*inputs, **arguments)
        return value.to_device("cpu", force_copy=True) if value.device.device_type == "cpu" else value

    return operator
