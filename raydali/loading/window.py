"""How many steps to ask for at once, and how many such groups to keep in flight.

A call to Ray and a pass through the graph each cost a millisecond or two of Python, whatever their size. So
steps share them, as far as the memory that they hold meanwhile allows.
"""

import math

from raydali.actors.options import WANTED_GROUPS, LoaderOptions
from raydali.engine.results import Result
from raydali.engine.scheduler import QUEUE_BYTES
from raydali.errors import DeviceError

_MOST_STEPS = 32
_GROUP_BYTES = QUEUE_BYTES
_SLOTS_BYTES = 1152 << 20  # The outputs of an engine's wanted groups, out of the model's memory.
_LEAST_WANTED = 2  # One is computed while the other is delivered.
_COPIED_GROUP_BYTES = 8 << 20  # A larger message saves Ray nothing.
_GROUP_SECONDS = 1.0  # Bytes say nothing of how slow a user's function is.
_MOST_AHEAD = 8
_STEPS_IN_USE = 4
"""Besides those in flight, there are the trainer's last two batches, and two that its stream is on."""


class Window:
    """Starts at one step, which compiles the kernels and shows the sizes, and then opens by doubling.

    Attributes:
        steps: Those of the next group.
        most_steps: The most that a group can come to have.
    """

    def __init__(self, options: LoaderOptions, on_gpu: bool) -> None:
        self._prefetch, self._actors = options.prefetch, max(options.actors, 1)
        self._memory_limit = options.gpu_memory_limit if on_gpu else None
        self.steps = self.most_steps = self._wanted = 1
        self._ahead, self._least_step_bytes = -1, math.inf

    def wanted(self, engines: int) -> int:
        """The groups whose outputs may be written."""
        return self._wanted if self._ahead < 0 or self._memory_limit else self._wanted * engines

    def has_room(self, groups: int, steps: int, engines: int) -> bool:
        """Whether another group may join so many, which with those that wait to be delivered have `steps`."""
        if self._prefetch is not None and self._ahead >= 0:
            return steps + self.steps <= self._prefetch
        return groups < self.wanted(engines) + max(self._ahead, 0)

    def note(self, result: Result, steps: int, transport: str) -> None:
        """Adapts to what a group of so many steps took."""
        sizes = [
            (piece.batch.on_gpu, piece.batch.data.nbytes) for pieces in result.pieces for piece in pieces
        ]
        on_gpu, in_all = sum(size for on_gpu, size in sizes if on_gpu), sum(size for _, size in sizes)
        copied = in_all if transport == "object_store" or self._memory_limit else in_all - on_gpu
        # Two groups must fit a queue, or one slow sample would leave the cores idle.
        step_bytes = max(in_all, result.largest_bytes, 2 * result.queued_bytes, 1) / steps
        # Slots are made for the largest group, which large files keep small, whatever the outputs' size.
        self._least_step_bytes = min(self._least_step_bytes, step_bytes)
        in_slots = _SLOTS_BYTES * steps // max(on_gpu, 1)
        bounds = [
            _MOST_STEPS,
            int(_GROUP_BYTES / self._least_step_bytes),
            # Large steps give up the third slot if two can then share a pass, and its Python.
            max(in_slots // WANTED_GROUPS, min(in_slots // _LEAST_WANTED, 2)),
            _COPIED_GROUP_BYTES * steps // max(copied, 1),
        ]
        if self._prefetch is not None:
            bounds.append(self._prefetch // (WANTED_GROUPS * self._actors))
        if self._memory_limit:
            room = self._steps_that_fit(self._memory_limit, max(on_gpu // steps, 1))
            self.most_steps = max(min(*bounds, room // (WANTED_GROUPS * self._actors + 1)), 1)
            self._wanted = min(WANTED_GROUPS * self._actors, room)
        else:
            self.most_steps = max(min(bounds), 1)
            self._wanted = min(max(in_slots // self.most_steps, _LEAST_WANTED), WANTED_GROUPS)
        quick = _GROUP_SECONDS * steps / result.seconds
        self.steps = max(int(min(2 * self.steps, self.most_steps, _GROUP_BYTES / step_bytes, quick)), 1)
        # An engine takes no more than its queues hold, but a source that is read in order keeps all of them.
        self._ahead = min(self._ahead + 1, _MOST_AHEAD, int(4 * _GROUP_BYTES / (self.steps * step_bytes)) + 1)

    def _steps_that_fit(self, limit: int, step_bytes: int) -> int:
        """Finished batches may take half of each actor's limit."""
        room = limit * self._actors // 2 // step_bytes - _STEPS_IN_USE
        if room < 1:
            raise DeviceError(
                f"gpu_memory_limit is {limit:,} bytes, but batches of {step_bytes:,} bytes need "
                f"{2 * (_STEPS_IN_USE + 1) * step_bytes // self._actors + 2:,} or more. Raise it, or lower "
                "the batch size."
            )
        return room
