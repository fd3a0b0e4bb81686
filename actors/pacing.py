"""How many steps to hand out at once, and how many to keep in flight.

A call to Ray and a pass through the graph each cost a millisecond or two of Python, whatever their size.
Quick steps therefore share them, as far as the memory that they hold meanwhile allows.
"""

from raydali.actors.producer import LoaderOptions

_MOST_IN_GROUP = 16
_COPIED_GROUP_SECONDS, _DRAWN_GROUP_SECONDS = 0.004, 0.024
_COPIED_GROUP_BYTES, _DRAWN_GROUP_BYTES = 8 << 20, 320 << 20
_FLIGHT_BYTES = 1 << 30
_LEAST_GROUPS = 3  # One is planned, one is on the GPU, and one is on its way.
_FORESEEN_GROUPS = 3


class Pace:
    """Follows the cost of one producer's steps.

    Args:
        lanes: How many groups it works on at once.
        queued: How many more may wait for a lane.
        options: The user's bounds on what is in flight.

    Attributes:
        group: The steps to hand out at once.
        foreseen: The steps after those in flight whose samples may be read already.
    """

    def __init__(self, lanes: int, queued: int, options: LoaderOptions) -> None:
        self._lanes, self._options = lanes, options
        self.group, self.foreseen = 1, 0
        self._groups = self._most_groups = lanes + queued

    def depth(self, producers: int = 1) -> int:
        """The steps to keep in flight for so many producers of this kind."""
        return self._options.prefetch or producers * self._groups * self.group

    def note(self, seconds: float, step_bytes: int, merges_on_gpu: bool, producers: int = 1) -> None:
        """Adapts to a step that took `seconds` of a lane.

        Args:
            seconds: Its share of its group's time.
            step_bytes: The memory that it holds while in flight.
            merges_on_gpu: Whether a group is one pass that writes straight to the trainer's GPU memory.
            producers: How many share the user's `prefetch`.
        """
        step_bytes, options = max(step_bytes, 1), self._options
        is_roomy = merges_on_gpu and options.gpu_memory_limit is None
        bounds = [
            2 * self.group,
            _MOST_IN_GROUP,
            int((_DRAWN_GROUP_SECONDS if is_roomy else _COPIED_GROUP_SECONDS) * self._lanes / seconds),
            (_DRAWN_GROUP_BYTES if is_roomy else _COPIED_GROUP_BYTES) // step_bytes,
        ]
        if options.prefetch is not None:
            bounds.append(options.prefetch // (producers * min(_LEAST_GROUPS, self._lanes + 1)))
        self.group = max(min(bounds), 1)
        # Slots are scarce, and a step needs none while it is only being read.
        foresees = is_roomy and self.group > 1 and options.prefetch is None
        self.foreseen = _FORESEEN_GROUPS * self.group if foresees else 0
        # Merged steps are worked on side by side already, so they need no more lanes than that takes.
        useful = -(-self._most_groups // self.group) if merges_on_gpu else self._most_groups
        affordable = _FLIGHT_BYTES // (step_bytes * self.group)
        self._groups = min(max(min(useful, affordable), _LEAST_GROUPS), self._most_groups)
