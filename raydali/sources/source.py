"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from raydali.batch import Batch, HostArray, Ints

Allocate: TypeAlias = Callable[[int], HostArray]
"""Returns that many uninitialised bytes, in pinned memory where the batch is bound for a GPU."""


class Source(ABC):
    """An indexed dataset.

    It is opened once, in the trainer, and pickled to the actors, so that all of them see one listing. It
    therefore keeps its index in NumPy arrays and opens handles on first use. Several threads read at once.

    Attributes:
        class_names: The name of each label, where the data has them.
        blocks: Where samples are unpacked a block at a time, each block's first index and then the length.
        unpacked_bytes: What all those blocks take in the disk cache.
        version_1_listing: Where a state of format version 1 was saved over other samples or labels than
            this data now gives by default, the reader's arguments that list it that way.
    """

    class_names: Sequence[str] | None = None
    blocks: Ints | None = None
    unpacked_bytes: int = 0
    version_1_listing: str | None = None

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
