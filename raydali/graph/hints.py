"""The arguments of DALI's `Pipeline` that only tune its executor, or switch on what is always on."""

import enum
from typing import Any

from raydali.errors import ArgumentError


class StreamPolicy(enum.Enum):
    """The values of the hint `stream_policy`."""

    UNSPECIFIED = enum.auto()
    SINGLE = enum.auto()
    PER_BACKEND = enum.auto()
    PER_OPERATOR = enum.auto()


class OperatorConcurrency(enum.Enum):
    """The values of the hint `concurrency`."""

    UNSPECIFIED = enum.auto()
    NONE = enum.auto()
    BACKEND = enum.auto()
    FULL = enum.auto()


_POSITIONAL = {
    "exec_pipelined": True,
    "prefetch_queue_depth": 2,
    "exec_async": True,
    "bytes_per_sample": 0,
    "set_affinity": False,
    "max_streams": -1,
    "default_cuda_stream_priority": 0,
}
_DEFAULTS = {
    **_POSITIONAL,
    "concurrency": OperatorConcurrency.UNSPECIFIED,
    "enable_memory_stats": False,
    "exec_dynamic": True,
    "py_num_workers": 1,
    "py_start_method": "fork",
    "stream_policy": StreamPolicy.UNSPECIFIED,
}
TUNING_HINTS = frozenset(
    {*_DEFAULTS, "enable_checkpointing", "experimental_exec_dynamic", "py_callback_pickler"}
)


def hint_attributes(positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """What a pipeline that was given these hints answers when programs read them back."""
    if len(positional) > len(_POSITIONAL):
        raise ArgumentError(f"Pipeline: pass the arguments after `{[*_POSITIONAL][-1]}` by keyword.")
    given = dict(zip(_POSITIONAL, positional, strict=False)) | named
    hints = {name: default if given.get(name) is None else given[name] for name, default in _DEFAULTS.items()}
    depth = hints["prefetch_queue_depth"]
    hints["exec_separated"] = isinstance(depth, dict)
    for side in ("cpu", "gpu"):
        hints[f"{side}_queue_size"] = depth[f"{side}_size"] if isinstance(depth, dict) else depth
    return hints
