"""Walks and mirrors `fn`, so that `ops` and dynamic mode hold every operator without listing any."""

import difflib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NoReturn

_LEFT_OUT = {
    "opticalflow": "it needs NVIDIA's Optical Flow SDK. Use a model such as RAFT on the delivered frames.",
    "fits": "raydali has no parser for FITS. Use astropy in a dataset for fn.readers.dataset.",
    "ssdrandomcrop": "DALI has deprecated it. Use fn.random_bbox_crop, and then fn.slice.",
}
"""Why one of DALI's operators is missing, by a spelling that fits its function and its class."""


def _modules_in(module: ModuleType, prefix: str = "") -> Iterator[tuple[str, ModuleType]]:
    """The module and its public submodules, each with the prefix of its members' dotted names."""
    yield prefix, module
    for name in getattr(module, "__all__", ()):
        if isinstance(member := getattr(module, name), ModuleType):
            yield from _modules_in(member, f"{prefix}{name}.")


def functions_in(root: ModuleType) -> dict[str, Callable[..., Any]]:
    """Every public function under `root`, by its dotted name."""
    return {
        prefix + name: member
        for prefix, module in _modules_in(root)
        for name in getattr(module, "__all__", ())
        if callable(member := getattr(module, name))
    }


def publish(root: ModuleType, members: Mapping[str, Any]) -> None:
    """Adds public members by their dotted names, making submodules as they are needed."""
    for path, member in members.items():
        module, (*packages, name) = root, path.split(".")
        for package in packages:
            if package not in vars(module):
                made = sys.modules[f"{module.__name__}.{package}"] = ModuleType(
                    f"{module.__name__}.{package}"
                )
                _export(module, package, made)
            module = vars(module)[package]
        _export(module, name, member)
    _refuse_unknown_names(root)


def _refuse_unknown_names(root: ModuleType) -> None:
    """Makes `root` and its submodules answer for an operator that raydali lacks."""
    for _, module in _modules_in(root):
        vars(module)["__getattr__"] = _refusal(module)


def _export(module: ModuleType, name: str, member: Any) -> None:
    vars(module)[name] = member
    vars(module).setdefault("__all__", []).append(name)


def _refusal(module: ModuleType) -> Callable[[str], NoReturn]:
    def refuse(name: str) -> NoReturn:
        if reason := _LEFT_OUT.get(name.replace("_", "").lower()):
            raise AttributeError(f"{module.__name__}.{name} is not supported: {reason}")
        close = difflib.get_close_matches(name, vars(module).get("__all__", ()), n=1, cutoff=0.75)
        advice = f"Did you mean `{close[0]}`?" if close else "docs/operators.md lists what is."
        raise AttributeError(f"{module.__name__}.{name} is not supported. {advice}")

    return refuse
