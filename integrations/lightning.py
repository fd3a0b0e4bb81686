"""What the PyTorch iterator knows of Lightning, which needs no import of it, and none from its users."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch

_LOOPS = ("lightning.pytorch.loops", "pytorch_lightning.loops")


class Caller(NamedTuple):
    """One of Lightning's loops."""

    trainer: Any
    evaluates: bool


def calling_loop() -> Caller | None:
    """The loop that is setting up its loaders or fetching from them, if this call comes from one."""
    frame: FrameType | None = sys._getframe(1)
    is_fetching = False
    while frame is not None:
        package, _, module = str(frame.f_globals.get("__name__")).rpartition(".")
        if package in _LOOPS and module == "fetchers":
            is_fetching = True
        elif package in _LOOPS:
            # Otherwise it is running a hook, whose loops are the user's own.
            is_loading = is_fetching or frame.f_code.co_name == "setup_data"
            evaluates = module in ("evaluation_loop", "prediction_loop")
            return Caller(frame.f_locals["self"].trainer, evaluates) if is_loading else None
        frame = frame.f_back
    return None


def allow_uneven_shares(trainer: Any) -> None:
    """Keeps logged means right where the ranks have unequally many samples.

    Lightning divides by the mean of the ranks' counts, and takes that mean in integers, which rounds it down.
    """
    strategy = trainer.strategy
    if trainer.world_size > 1 and getattr(strategy.reduce, "func", None) is not _reduce:
        strategy.reduce = functools.partial(_reduce, strategy.reduce)


def _reduce(reduce: Callable[..., Any], tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
    is_count = isinstance(tensor, torch.Tensor) and tensor.dtype == torch.int64 and not tensor.ndim
    return reduce(tensor.float() if is_count and reduce_op == "mean" else tensor, group, reduce_op)
