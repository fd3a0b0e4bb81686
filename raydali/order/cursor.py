"""Where an iterator stands, and where its next loop starts."""

from raydali.order.schedule import Step


class Cursor:
    """The rules by which loops, `set_epoch` and loaded states move through epochs.

    Attributes:
        epoch: The epoch last begun or set.
        resume_at: The step that a state saved now would resume at.
        next_loop: The step at which the next loop starts.
    """

    epoch: int
    resume_at: Step
    next_loop: Step
    _loaded: bool

    def __init__(self, seed: int) -> None:
        self._aim(Step(seed, 0), loaded=False)

    def set_epoch(self, epoch: int) -> None:
        # Training loops load a state and then set its epoch, which must not lose the position.
        if self._loaded and epoch == self.next_loop.epoch:
            self.load(self.next_loop)
        else:
            self._aim(Step(self.next_loop.seed, epoch), loaded=False)

    def load(self, step: Step) -> None:
        self._aim(step, loaded=True)

    def begin_loop(self) -> Step:
        """Uses up an epoch, and returns the step at which its loop starts."""
        start = self.next_loop
        self._aim(start, loaded=False)
        self.next_loop = Step(start.seed, start.epoch + 1)
        return start

    def _aim(self, step: Step, loaded: bool) -> None:
        self.epoch, self.resume_at, self.next_loop, self._loaded = step.epoch, step, step, loaded
