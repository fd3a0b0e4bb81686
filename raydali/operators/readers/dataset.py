"""`fn.readers.dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from raydali.errors import ArgumentError
from raydali.operators.readers.reader import Reader
from raydali.sources.dataset import DatasetSource


class Dataset(Reader, name="readers.dataset"):
    """Reads any object with a length and indexing, and gives it sharding, shuffling and exact resume.

    Numbers and arrays keep their shape, bytes and strings become 1-D uint8, and Pillow images become HWC
    pixels. The images of a Hugging Face dataset stay encoded, for `fn.decoders`.

    Args:
        source: The dataset. It is pickled to the actors, and one index must always give the same item.
        fields: The keys, attributes or tuple positions to return, one output each. By default the whole
            item is the only output.
    """

    _: KW_ONLY
    source: Any
    fields: str | int | Sequence[str | int] | None = None

    runs_user_code = True

    @property
    def output_count(self) -> int:
        return len(self.constant("fields") or [None])

    def check(self) -> None:
        super().check()
        kind = type(self.source)
        if isinstance(self.source, str | bytes):
            raise ArgumentError("`source` must be a dataset, not its name or path. Load it first.")
        if not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
            raise ArgumentError(
                f"`source` needs a length and indexing, which a {kind.__name__} lacks. What can only be "
                "iterated goes to fn.external_source."
            )
        if isinstance(self.source, Mapping) and self.source and 0 not in self.source:
            keys = list(self.source)[:8]
            raise ArgumentError(f"`source` is indexed by {keys}, not by number. Pass one of its splits.")
        if self.constant("fields") == ():
            raise ArgumentError("`fields` is empty. Name at least one, or leave it out.")

    def open(self) -> DatasetSource:
        return DatasetSource(self.source, self.constant("fields"))
