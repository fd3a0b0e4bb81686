"""Lets a pass go on past images that its decoders cannot vouch for, so that only those are done again."""

from collections.abc import Callable, Collection, Iterable, Mapping

from raydali.batch import Ints
from raydali.errors import BadRowsError


class Verdicts:
    """What the decoders of one pass have found. Samples are known by their positions.

    Attributes:
        suspects: Those that failed in an earlier pass. The CPU decodes them, and its error is final.
    """

    def __init__(self, suspects: Collection[int] = ()) -> None:
        self.suspects = frozenset(suspects)
        self._failed: set[int] = set()
        self._pending: list[Callable[[], Iterable[int]]] = []

    def fail(self, positions: Ints, reasons: Mapping[int, str]) -> None:
        """Notes the rows that the CPU could not decode. Their pixels may then be anything."""
        if final := {row: why for row, why in reasons.items() if positions[row] in self.suspects}:
            raise BadRowsError(final)
        self._failed.update(positions[list(reasons)].tolist())

    def defer(self, find_failed: Callable[[], Iterable[int]]) -> None:
        """Takes a function that can tell, once the device has done what is queued, which positions failed."""
        self._pending.append(find_failed)

    @property
    def are_pending(self) -> bool:
        return bool(self._pending)

    def failed(self) -> set[int]:
        """The positions to do again. The device must be idle if any verdicts are pending."""
        while self._pending:
            self._failed.update(self._pending.pop()())
        return self._failed


def report(verdicts: Verdicts | None, positions: Ints, reasons: Mapping[int, str]) -> None:
    """Passes on the rows that the CPU could not decode, or raises them where no pass keeps verdicts."""
    if reasons and verdicts is None:
        raise BadRowsError(reasons)
    if reasons and verdicts is not None:
        verdicts.fail(positions, reasons)
