"""A GPU as the engine's device."""

from __future__ import annotations

from collections import deque
from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np

from raydali.batch import Array
from raydali.cuda.device import on_gpu
from raydali.cuda.lane import Lane, pinned_bytes
from raydali.cuda.nvdec.engines import Nvdec

_LANES = 3  # One pass is being queued, one is uploading, and one is on the multiprocessors.
_LEAST_LANE_BYTES = 192 << 20


class Gpu:
    """Implements `engine.device.Device`."""

    is_gpu = True
    host_bytes = staticmethod(pinned_bytes)

    def __init__(self, number: int, memory_limit: int | None = None) -> None:
        self.lanes = (
            _LANES if memory_limit is None else min(max(memory_limit // _LEAST_LANE_BYTES, 1), _LANES)
        )
        self._number, self._lane_limit = number, memory_limit and max(memory_limit // self.lanes, 1)
        self._idle: deque[Lane] = deque()
        self._all: list[Lane] = []
        self._outputs = cupy.cuda.MemoryPool()
        # NVDEC's memory is the driver's, which cannot be held to a limit.
        self.video_engines = Nvdec(number) if memory_limit is None else None

    def take_lane(self) -> Lane:
        try:
            return self._idle.pop()
        except IndexError:
            self._all.append(lane := Lane(self._number, self._lane_limit))
            return lane

    def give_back(self, lane: Lane) -> None:
        self._idle.append(lane)

    def current(self) -> AbstractContextManager[object]:
        return on_gpu(self._number)

    def empty(self, count: int, dtype: np.dtype[Any]) -> Array:
        with cupy.cuda.Stream.null:  # CuPy reuses a block only on the stream that took it.
            held = self._outputs.total_bytes()
            memory = self._outputs.malloc(count * dtype.itemsize)
            if self._outputs.total_bytes() > held:  # The idle blocks were too small, and would pile up.
                self._outputs.free_all_blocks()
            return cupy.ndarray((count,), dtype, memory)

    def trim(self) -> None:
        for lane in list(self._all):
            lane.trim()
        if self.video_engines is not None:
            self.video_engines.trim()
        with self.current():
            self._outputs.free_all_blocks()

    def close(self) -> None:
        if self.video_engines is not None:
            self.video_engines.close()
        with self.current():
            for lane in self._all:
                lane.stream.synchronize()
                lane.close()
            self._outputs.free_all_blocks()
        self._idle, self._all = deque(), []
