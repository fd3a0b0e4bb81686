"""Makes an operator's class from its function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from raydali.errors import ArgumentError

_SPELLINGS = {
    "bbox": "BBox",
    "coco": "COCO",
    "dl": "DL",
    "mfcc": "MFCC",
    "mxnet": "MXNet",
    "rms": "RMS",
    "roi": "ROI",
    "tfrecord": "TFRecord",
}
_POSITIONAL = {
    "dl_tensor_python_function": ("function", "num_outputs"),
    "external_source": ("source", "num_outputs"),
    "python_function": ("function", "num_outputs"),
    "torch_python_function": ("function", "num_outputs"),
}


class OperatorClass:
    """Holds an operator's arguments until it is called with its inputs, and with any further arguments."""

    _function: ClassVar[Callable[..., Any]]
    _positional: ClassVar[tuple[str, ...]]

    def __init__(self, *positional: Any, **arguments: Any) -> None:
        if len(positional) > len(self._positional):
            raise ArgumentError(f"{type(self).__name__}: pass arguments by keyword, and inputs to the call.")
        self._arguments = dict(zip(self._positional, positional, strict=False), **arguments)

    @property
    def device(self) -> str:
        return str(self._arguments.get("device") or "cpu")

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        arguments = {name: value for name, value in arguments.items() if value is not None}
        for name in arguments:
            if self._arguments.get(name) is not None:
                raise ArgumentError(f"{type(self).__name__}: `{name}` was already given to the constructor.")
        return type(self)._function(*inputs, **{**self._arguments, **arguments})


class Compose:
    """Chains operators, so that the outputs of each are the inputs of the next."""

    def __init__(self, op_list: Sequence[Callable[..., Any]]) -> None:
        self._operators = list(op_list)

    def __call__(self, *inputs: Any) -> Any:
        for operator in self._operators:
            outputs = operator(*inputs)
            inputs = tuple(outputs) if isinstance(outputs, list | tuple) else (outputs,)
        return inputs[0] if len(inputs) == 1 else list(inputs)


def class_path(path: str) -> str:
    """DALI's name for a function's class: `readers.coco` becomes `readers.COCO`."""
    package, dot, name = path.rpartition(".")
    return package + dot + "".join(_SPELLINGS.get(word, word.capitalize()) for word in name.split("_"))


def class_of(path: str, function: Callable[..., Any], root: str, base: type = OperatorClass) -> type[Any]:
    """The subclass of `base` for the function at `path`, as a member of the package `root`."""
    module, _, name = f"{root}.{class_path(path)}".rpartition(".")
    members = {
        "__doc__": function.__doc__,
        "__module__": module,
        "_function": staticmethod(function),
        "_positional": _POSITIONAL.get(path, ()),
    }
    return type(name, (base,), members)
