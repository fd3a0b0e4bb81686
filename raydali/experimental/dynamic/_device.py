"""Where dynamic mode's values live, and which GPU its operators use."""

from __future__ import annotations

import re
import sys
import threading
from typing import Any

from raydali.cuda.device import choose_gpu, gpu_count
from raydali.errors import ArgumentError

_local = threading.local()


class Device:
    """The host ("cpu") or a GPU ("gpu", "gpu:1"). In a `with` block, a GPU is the one that "gpu" means."""

    def __init__(self, name: Any, device_id: int | None = None) -> None:
        match = re.fullmatch(r"(cpu|gpu|cuda|mixed)(?::(\d+))?", str(name))
        if match is None:
            raise ArgumentError(f'`device` must be "cpu", "gpu" or "gpu:N", but is {name!r}.')
        self.device_type = "cpu" if match[1] == "cpu" else "gpu"
        self.device_id: int | None = None
        if self.device_type == "gpu":
            self.device_id = device_id if match[2] is None else int(match[2])
            if self.device_id is None:
                self.device_id = _current_gpu()

    def resolve(self) -> int | None:
        """The GPU that really does this device's work, or None for the CPU."""
        return None if self.device_id is None else choose_gpu(self.device_id)

    def __enter__(self) -> Device:
        vars(_local).setdefault("stack", []).append(self.device_id)
        return self

    def __exit__(self, *exception: object) -> None:
        _local.stack.pop()

    def __eq__(self, other: object) -> bool:
        return str(self) == str(Device(other)) if isinstance(other, Device | str) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return "cpu" if self.device_id is None else f"gpu:{self.device_id}"

    def __repr__(self) -> str:
        return f"Device({str(self)!r})"


def _current_gpu() -> int:
    for chosen in reversed(vars(_local).get("stack", [])):
        if chosen is not None:
            return int(chosen)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    if (cupy := sys.modules.get("cupy")) and gpu_count():
        return int(cupy.cuda.runtime.getDevice())
    return 0
