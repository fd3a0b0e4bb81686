"""The errors that several layers share. All that raydali raises on purpose derive from `RaydaliError`."""

from collections.abc import Mapping
from typing import Any

from raydali.printable import plain, plain_lines


class RaydaliError(RuntimeError):
    """Base of raydali's errors."""

    def __str__(self) -> str:
        return plain_lines(super().__str__())


class ArgumentError(RaydaliError, TypeError, ValueError):
    """An operator, a pipeline or an iterator was given an argument that it cannot accept."""


class DatasetError(RaydaliError):
    """A dataset as a whole cannot be opened or read."""


class DeviceError(RaydaliError):
    """The GPU or its software cannot do what the pipeline asks."""


class OperatorError(RaydaliError):
    """An operator failed on the data that reached it."""


class StateError(RaydaliError, ValueError):
    """A saved state cannot be loaded into this iterator."""


class SampleError(RaydaliError):
    """One sample is missing or its bytes are bad.

    Attributes:
        name: The sample's file, or its container and key.
        index: Its place in the dataset.
        reason: What is wrong with it.
    """

    def __init__(self, name: str, index: int, reason: str, advice: str | None = None) -> None:
        advice = advice or 'Mend or remove it, or pass on_error="replace" to a DistributedIterator.'
        super().__init__(f"Cannot load {plain(name)} (sample {index}): {reason}. {advice}")
        self.name, self.index, self.reason, self._advice = name, index, reason, advice

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.index, self.reason, self._advice)


class BadRowsError(RaydaliError):
    """How a source or a decoder reports faults in samples' own bytes; the engine names or replaces them.

    Attributes:
        reasons: What is wrong, by row of the batch.
    """

    def __init__(self, reasons: Mapping[int, str]) -> None:
        super().__init__(dict(reasons))
        self.reasons = dict(reasons)

    def __str__(self) -> str:
        return "; ".join(f"sample {row} of the batch: {why}" for row, why in self.reasons.items())
