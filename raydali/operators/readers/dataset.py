"""`fn.readers.dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from raydali import data
from raydali.batch import Batch, HostArray
from raydali.counters import timed
from raydali.errors import ArgumentError, BadRowsError
from raydali.operators.context import Context
from raydali.operators.generators import Generators, Seed
from raydali.operators.readers.fields import Fields
from raydali.operators.readers.reader import Reader
from raydali.operators.user_code import row_seeder
from raydali.sources.dataset import DatasetSource, is_plain
from raydali.sources.source import Source
from raydali.sources.storage.ragged import host_bytes


class Dataset(Reader, name="readers.dataset"):
    """Reads a dataset of `raydali.data`, or any object with a length and indexing.

    Either gains sharding, shuffling and exact resume. In another object's items, numbers and arrays keep
    their shape, bytes and strings become 1-D uint8, and Pillow images become HWC pixels. The images of a
    Hugging Face dataset stay encoded, for `fn.decoders`.

    An actor fetches items from one thread at a time. A saved state checks the object's length, `classes` and
    `targets`, and 1,024 items of a list, an array or a Hugging Face dataset.

    Args:
        source: The dataset. It is pickled to the actors, and an item must depend only on its index and on
            draws from `random`, `numpy.random` and `torch`, which are seeded for each sample.
        fields: The keys, attributes or tuple positions to return, one output each. By default these are
            all the fields of a `raydali.data` dataset, and any other's whole item is the only output.
    """

    _: KW_ONLY
    source: Any
    fields: str | int | Sequence[str | int] | None = None

    @classmethod
    def create(cls, *inputs: Any, **arguments: Any) -> Any:
        if isinstance(arguments.get("source"), data.Dataset):
            return Fields.create(*inputs, **arguments)
        return super().create(*inputs, **arguments)

    @property
    def runs_user_code(self) -> bool:
        return not is_plain(self.source)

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
        with Generators().resumed({}, 0):  # Opening gets an item, which may draw.
            return DatasetSource(self.source, self.constant("fields"))

    def field_values(self, name: str, source: Source) -> HostArray:
        with Generators().resumed({}, 0):
            items, found = DatasetSource(self.source, [name]), []
            for indices in np.array_split(np.arange(len(source)), len(source) // 64 + 1):
                try:
                    found.append(items.read(indices, host_bytes)[0].data)
                except BadRowsError as error:
                    row, reason = min(error.reasons.items())
                    raise ArgumentError(
                        f"{self} cannot bucket {source.describe(indices[row])}: {reason}."
                    ) from None
        return np.concatenate(found)

    def run(self, context: Context) -> tuple[Batch, ...]:
        source, indices = context.sources[self], self.indices(context).tolist()
        assert isinstance(source, DatasetSource)

        def get(seed: Seed | None) -> list[Any]:
            with timed("user" if self.runs_user_code else "read"):
                return source.items(indices, row_seeder(context, seed), context.replaces)

        items = context.generators.run(get) if self.runs_user_code else get(None)
        with timed("read"):
            return source.batches_of(items, context.allocate)
