"""Where an iterator stands, and where its next loop starts."""

from typing import NamedTuple

from raydali.order.schedule import Step


class Place(NamedTuple):
    """Where a loop stands.

    Attributes:
        step: The next step, at which a state saved now would resume.
        taken: The rows that the loop has delivered, padding included.
        ended: Whether an external source has ended the epoch.
    """

    step: Step
    taken: int = 0
    ended: bool = False


class Cursor:
    """The rules by which loops, `set_epoch`, `reset` and loaded states move through epochs.

    Attributes:
        place: Where the running loop stands.
        epoch: The epoch last begun or set.
        next_loop: The step at which the next loop starts.
        is_loaded: Whether that step is a loaded state's.
        was_aimed: Whether the user said where the running loop was to start.
    """

    place: Place
    epoch: int
    next_loop: Step
    is_loaded: bool
    _steps: int
    _may_be_peek: bool

    def __init__(self, seed: int) -> None:
        self._aim(Step(seed, 0), loaded=False)
        self._is_aimed = self.was_aimed = False

    def set_epoch(self, epoch: int) -> None:
        # Training loops load a state and then set its epoch, which must not lose the position.
        if self.is_loaded and epoch == self.next_loop.epoch:
            self.load(self.next_loop)
        else:
            self._aim(self.next_loop._replace(epoch=epoch, delivered=0), loaded=False)

    def load(self, step: Step) -> None:
        self._aim(step, loaded=True)

    def leave_loop(self) -> None:
        """Moves to where the next loop starts."""
        self.epoch, self.place = self.next_loop.epoch, Place(self.next_loop)

    def begin_loop(self) -> Step:
        """The step at which a new loop starts."""
        self.leave_loop()
        self.was_aimed = self._is_aimed or (self.was_aimed and self._may_be_peek and self._steps < 2)
        self._may_be_peek, self._steps, self._is_aimed = self._steps != 1, 0, False
        return self.next_loop

    def advance(self, step: Step, rows: int) -> None:
        """Notes that the running loop has delivered a batch, and stands at `step`."""
        self.place, self._steps = Place(step, self.place.taken + rows), self._steps + 1
        if self._steps > 1 or not self._may_be_peek:
            self._use_epoch()

    def end_loop(self, step: Step) -> None:
        """Notes that the running loop has run out at `step`."""
        if not self._is_aimed:
            self.place, self._steps, self._may_be_peek = Place(step), 0, False
            self._use_epoch()

    def run_out(self, lost: int = 0) -> None:
        """Notes that an external source has ended the epoch, after `lost` rows that filled no batch."""
        step = self.place.step
        self.place = Place(step._replace(read=step.read + lost), self.place.taken, ended=True)

    def reset(self, skips_rest: bool) -> None:
        """DALI's new loop, which carries on where the last stopped, unless it `skips_rest` of the epoch."""
        step, _, ended = self.place
        self._aim(step.next_epoch() if ended or (skips_rest and step.delivered) else step, loaded=False)

    def _use_epoch(self) -> None:
        if self._is_aimed:  # It was set while this loop ran, and only follows the sources that loop reads.
            if not self.is_loaded:
                self.next_loop = self.next_loop._replace(read=self.place.step.read)
        else:
            self.next_loop, self.is_loaded = (
                self.place.step._replace(epoch=self.epoch + 1, delivered=0),
                False,
            )

    def _aim(self, step: Step, loaded: bool) -> None:
        self.epoch, self.place, self.next_loop, self.is_loaded = step.epoch, Place(step), step, loaded
        self._is_aimed, self._may_be_peek, self._steps = True, False, 0
