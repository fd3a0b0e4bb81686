"""Hands dynamic mode's arrays to other libraries.

GPU memory is reused as soon as its last owner lets go, though work that another library has queued may not
have read it yet. So those libraries get a copy in memory that follows their own stream.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

import numpy as np

from raydali.batch import Array
from raydali.cuda.device import on_gpu

_being_copied: deque[tuple[Any, Array]] = deque()
_lock = threading.Lock()


def as_torch(array: Array, copy: bool | None) -> Any:
    import torch

    from raydali.integrations.torch.iterator import to_torch

    tensor = to_torch(array)
    if not tensor.is_cuda:
        return tensor.clone() if copy else tensor
    clone = tensor.clone()
    with _lock:
        while _being_copied and _being_copied[0][0].query():
            _being_copied.popleft()
        _being_copied.append((torch.cuda.current_stream(tensor.device).record_event(), array))
    return clone


def as_dlpack(array: Array, **options: Any) -> Any:
    if isinstance(array, np.ndarray):
        return (array if array.flags.writeable else array.copy()).__dlpack__(**options)
    import cupy

    with on_gpu(array.device.id):
        copy = array.copy()
        cupy.cuda.get_current_stream().synchronize()
        return copy.__dlpack__(**options)
