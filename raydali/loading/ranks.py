"""Finds this process's rank and GPU. It only looks: no framework is imported or initialised here."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from raydali.cuda.device import choose_gpu, gpu_count
from raydali.errors import ArgumentError
from raydali.graph.arguments import require_integer


class Ranks(NamedTuple):
    """A process's place among those that share a dataset."""

    rank: int
    world_size: int


def given_ranks(rank: Any, world_size: Any) -> Ranks | None:
    """Checks the `rank` and `world_size` arguments, and returns None where both are left to detection."""
    if rank is None and world_size is None:
        return None
    if rank is None and world_size == 1:
        return Ranks(0, 1)
    if rank is None or world_size is None:
        raise ArgumentError("Pass both `rank` and `world_size`, or leave both out to have them detected.")
    ranks = Ranks(require_integer("rank", rank, 0), require_integer("world_size", world_size, 1))
    if ranks.rank >= ranks.world_size:
        raise ArgumentError(f"`rank` must be below `world_size`, but they are {rank} and {world_size}.")
    return ranks


def launcher_ranks() -> Ranks:
    """The ranks that Ray Train gave out, else those in the environment, else 0 of 1."""
    if (context := train_context()) is not None:
        return Ranks(context.get_world_rank(), context.get_world_size())
    rank, world_size = _number_in("RANK"), _number_in("WORLD_SIZE")
    if not rank and world_size in (None, 1):
        return Ranks(0, 1)
    if rank is None or world_size is None or rank >= world_size:
        raise ArgumentError(
            f"The environment has RANK={rank} and WORLD_SIZE={world_size}, which name no rank. "
            "Set both, or pass `rank` and `world_size`."
        )
    return Ranks(rank, world_size)


def train_context() -> Any | None:
    """Ray Train's context, if this process is one of its workers."""
    if "ray.train" not in sys.modules or not sys.modules["ray"].is_initialized():
        return None
    try:
        context = sys.modules["ray.train"].get_context()
        # Outside a worker Train V2 raises, while V1 returns a context with no session behind it.
        is_v1 = ".v2." not in type(context).__module__
        if is_v1 and sys.modules["ray.train._internal.session"].get_session() is None:
            return None
        context.get_world_rank()
    except (RuntimeError, DeprecationWarning):
        return None
    return context


def given_device(device: Any, device_id: int | None) -> int | str | None:
    """Checks `device` and the pipeline's `device_id`. Returns a GPU's number, "cpu", or None to detect it."""
    if (chosen := _parsed_device(device)) is None:
        return device_id
    if device_id not in (None, chosen):
        raise ArgumentError(f"`device` is {device!r}, but the pipeline has device_id={device_id}. Drop one.")
    return chosen


def gpu_of(device: int | str | None, detect: Callable[[], int | None]) -> int | None:
    """Where GPU operators run, given what `given_device` returned. None is the CPU."""
    if device is None:
        return detect()
    return choose_gpu(device) if isinstance(device, int) else None


def _parsed_device(device: Any) -> int | str | None:
    if device is None:
        return None
    if isinstance(device, int) or hasattr(device, "__index__"):
        return require_integer("device", device, 0)
    match = re.fullmatch(r"cpu(?::0)?|(?:cuda|gpu)(?::(\d+))?", str(device))
    if match is None:
        raise ArgumentError(f'`device` must be a GPU\'s number, "cuda:N" or "cpu", but is {device!r}.')
    if match[0].startswith("cpu"):
        return "cpu"
    return None if match[1] is None else int(match[1])


def launcher_gpu() -> int | None:
    """The GPU that Ray or the launcher meant for this process, or None where the machine has none."""
    local_rank = _number_in("LOCAL_RANK")
    if (context := train_context()) is not None:
        local_rank = context.get_local_rank()
    if "ray" in sys.modules and sys.modules["ray"].is_initialized() and gpu_count() > 1:
        # Ray Train shows each worker all the GPUs of its node, so the worker's own must be looked up.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        for name in map(str, sys.modules["ray"].get_gpu_ids()):
            if name in visible:
                return choose_gpu(visible.index(name))
    # A launcher that shows each rank one GPU still numbers the ranks from 0.
    return choose_gpu((local_rank or 0) if gpu_count() > 1 else 0)


def _number_in(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text in ("", "-1"):  # Several launchers write -1 for "not distributed".
        return None
    if not text.isdecimal():
        raise ArgumentError(f"The environment variable {variable} must be a whole number, but is {text!r}.")
    return int(text)
