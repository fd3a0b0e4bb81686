"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from raydali.batch import Batch, HostArray, Ints, offsets_of
from raydali.order.mixtures import Mixture

S = TypeVar("S", bound="Source")
Allocate: TypeAlias = Callable[[int], HostArray]
"""Returns that many uninitialised bytes, in pinned memory where the batch is bound for a GPU."""


class Unread(NamedTuple):
    """Samples whose shapes are known, and which `fill(addresses)` reads, each to its own address.

    So the samples of several sources can go straight to their places in one batch.
    """

    shapes: Ints
    dtype: np.dtype[Any]
    fill: Callable[[Ints], None]


def filled(found: Batch | Unread, allocate: Allocate) -> Batch:
    if isinstance(found, Batch):
        return found
    places = offsets_of(found.shapes) * found.dtype.itemsize
    buffer = allocate(int(places[-1]))
    found.fill(buffer.ctypes.data + places[:-1])
    return Batch(buffer.view(found.dtype), found.shapes)


class Source(ABC):
    """An indexed dataset.

    It is opened once, in the trainer, and pickled to the actors, so that all of them see one listing. It
    therefore keeps its index in NumPy arrays and opens handles on first use. Several threads read at once.

    Attributes:
        class_names: The name of each label, where the data has them.
        blocks: Where samples come a block at a time, each block's first index and then the length.
        unpacked_bytes: What all those blocks take in the disk cache.
        is_streamed: Whether it is opened for reading from front to back, so that other reads are costly.
        version_1_listing: Where a state of format version 1 was saved over other samples or labels than
            this data now gives by default, the reader's arguments that list it that way.
        mixture: Where an epoch is not each sample once, what it is.
    """

    class_names: Sequence[str] | None = None
    blocks: Ints | None = None
    unpacked_bytes: int = 0
    is_streamed = False
    version_1_listing: str | None = None
    mixture: Mixture | None = None

    @property
    def epoch_length(self) -> int:
        return len(self) if self.mixture is None else self.mixture.length

    def for_reader(self: S, streaming: bool) -> S:
        """The same samples, opened for a reader that streams or for one that does not."""
        return self

    def require_true_numbers(self, stop: int) -> None:  # noqa: B027
        """Checks the counts, if any were taken on trust, on which the numbers of samples below `stop` rest.

        Reading checks a shard's only at its end, which is too late for what is matched to samples by number.
        """

    def require_output(self, number: int) -> None:  # noqa: B027
        """Raises DatasetError if no sample holds this output, which the pipeline uses."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        """One host batch for each of the reader's outputs.

        Raises:
            BadRowsError: Samples are missing or their own bytes are bad. All such rows are named.
            DatasetError: Anything else, such as an I/O error that outlasted its retries.
        """

    def locate(self, indices: Ints, allocate: Allocate) -> Sequence[Batch | Unread]:
        """Like `read`, but leaves unread those outputs whose sizes it can tell beforehand."""
        return self.read(indices, allocate)

    @abstractmethod
    def describe(self, index: int) -> str:
        """Where a person finds this sample: its file, or its container and key."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the samples' ordered names or keys, which survives moving the data.

        Saved states hold it, so how it is computed is a stored format.
        """

    def contents(self) -> str:
        """A digest of what tells this dataset from another with the same names, such as its labels.

        It survives moving the data, and reads only a small part of it. It is a stored format too.
        """
        return ""
