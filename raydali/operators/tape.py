"""Numbers the items of a source that can only be read in order, so that any step can ask for its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from raydali.errors import OperatorError, RaydaliError, StateError

T = TypeVar("T")


class EndOfTapeError(RaydaliError):
    """The source raised StopIteration in place of the item with this `number`."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Stretch(NamedTuple):
    """What one step asks of a tape.

    Attributes:
        lap: Which reading of the source, each from its beginning.
        numbers: The items that the step takes over all ranks, counted within the lap.
        ours: Those of them that this process needs.
        opens_epoch: Whether a StopIteration just before them only ended the last epoch.
        steps_kept: For how many steps the items stay, since steps that were prefetched are asked for again.
    """

    lap: int
    numbers: range
    ours: Collection[int]
    opens_epoch: bool
    steps_kept: int


class Tape(Generic[T]):
    """Goes forwards by reading, and backwards by starting the source again.

    Args:
        source: An iterable, a generator function, or a function of no argument.
        cycle: Whether the source starts again at its end: "no", "quiet", or "raise", which reports the end.
        keep: Makes what is kept of an item.

    Attributes:
        firsts: What was kept of item 0 of the latest laps.
    """

    def __init__(self, source: Any, cycle: str, keep: Callable[[Any], T]) -> None:
        self._source, self._cycle, self._keep = source, cycle, keep
        self._most_kept = 0
        self.rewind()

    def rewind(self) -> None:
        self.firsts: dict[int, T] = {}
        self._kept: dict[tuple[int, int], T | OperatorError] = {}
        self._begin(0)

    def take(self, stretch: Stretch, start_lap: Callable[[int], None]) -> dict[int, T]:
        """Our items of the stretch, by number. `start_lap` is called before a lap's first is read."""
        lap, numbers = stretch.lap, stretch.numbers
        missing = [number for number in stretch.ours if (lap, number) not in self._kept]
        if missing and (lap, min(missing)) < (self._lap, self._next):
            if inspect.isgenerator(self._source) and numbers.start:
                raise StateError(
                    "A generator object cannot go back to an earlier step. Pass external_source the "
                    "generator function itself, or build the pipeline again with a new generator."
                )
            self.rewind()
        while self._lap < lap:
            if not self._next:  # Iterables shuffle themselves as they begin, so no lap is left out wholly.
                self._read_through(Stretch(self._lap, range(1), (), True, 0), start_lap)
            self._begin(self._lap + 1)
        if self._lap == lap:
            self._read_through(stretch, start_lap)
        found = {}
        for number in stretch.ours:
            if isinstance(item := self._kept[lap, number], OperatorError):
                raise item
            found[number] = item
        self._most_kept = max(self._most_kept, stretch.steps_kept * len(found))
        while len(self._kept) > self._most_kept:
            del self._kept[next(iter(self._kept))]
        return found

    def _begin(self, lap: int) -> None:
        self._lap, self._next = lap, 0
        self._iterator: Iterator[Any] | None = None
        self._ends: set[int] = set()
        self._failure: Exception | None = None

    def _read_through(self, stretch: Stretch, start_lap: Callable[[int], None]) -> None:
        numbers = stretch.numbers
        first_end = numbers.start + stretch.opens_epoch
        # Steps past an end were already in flight, and must not make the source begin its next epoch.
        is_stopped = self._next in self._ends and self._next < numbers.start
        if (
            ends := [end for end in self._ends if first_end <= end < numbers.stop]
            or [self._next] * is_stopped
        ):
            raise EndOfTapeError(min(ends))
        if not self._next:
            start_lap(self._lap)
        while (number := self._next) < numbers.stop:
            try:
                item = self._read()
            except StopIteration:
                is_second = number in self._ends
                self._ends.add(number)
                if is_second or number >= first_end:
                    raise EndOfTapeError(number) from None
                continue
            self._next += 1
            if number in stretch.ours or not number:
                self._store(number, item)

    def _store(self, number: int, item: Any) -> None:
        try:
            kept = self._kept[self._lap, number] = self._keep(item)
        except OperatorError as error:
            self._kept[self._lap, number] = error
        else:
            if not number:
                laps = {lap for lap, _ in self._kept}
                self.firsts = {lap: it for lap, it in self.firsts.items() if lap in laps} | {self._lap: kept}

    def _read(self) -> Any:
        if not is_iterable(self._source):
            return self._source()
        try:
            return self._advance()
        except StopIteration:
            if self._cycle != "quiet":
                raise
        return self._advance()

    def _advance(self) -> Any:
        if self._failure is not None:
            raise self._failure
        if self._iterator is None:
            self._iterator = iter(self._source if hasattr(self._source, "__iter__") else self._source())
        try:
            return next(self._iterator)
        except StopIteration:
            if self._cycle != "no":
                self._iterator = None
            raise
        except Exception as error:
            if inspect.isgenerator(self._iterator):  # Asked again, it would seem to have ended.
                self._failure = error
            raise


def is_iterable(source: Any) -> bool:
    """Whether a source is an iterable or a generator function, and so is not called for each item."""
    return hasattr(source, "__iter__") or is_generator_function(source)


def is_generator_function(source: Any) -> bool:
    """Whether a source makes a new generator each time that it is started."""
    functions = source, type(source).__call__, getattr(type(source), "__iter__", None)
    return any(map(inspect.isgeneratorfunction, functions))
