"""`fn.readers.dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from raydali.batch import Batch
from raydali.counters import timed
from raydali.errors import ArgumentError
from raydali.operators.context import Context
from raydali.operators.generators import Generators, Seed
from raydali.operators.readers.reader import Reader
from raydali.operators.user_code import row_seeder
from raydali.sources.dataset import DatasetSource, is_plain


class Dataset(Reader, name="readers.dataset"):
    """Reads any object with a length and indexing, and gives it sharding, shuffling and exact resume.

    Numbers and arrays keep their shape, bytes and strings become 1-D uint8, and Pillow images become HWC
    pixels. The images of a Hugging Face dataset stay encoded, for `fn.decoders`.

    Args:
        source: The dataset. It is pickled to the actors, and an item must depend only on its index and on
            draws from `random`, `numpy.random` and `torch`, which are seeded for each sample.
        fields: The keys, attributes or tuple positions to return, one output each. By default the whole
            item is the only output.
    """

    _: KW_ONLY
    source: Any
    fields: str | int | Sequence[str | int] | None = None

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

    def run(self, context: Context) -> tuple[Batch, ...]:
        source, indices = context.sources[self], self.indices(context).tolist()
        assert isinstance(source, DatasetSource)

        def get(seed: Seed | None) -> list[Any]:
            with timed("user" if self.runs_user_code else "read"):
                return source.items(indices, row_seeder(context, seed), context.replaces)

        items = context.generators.run(get) if self.runs_user_code else get(None)
        with timed("read"):
            return source.batches_of(items, context.allocate)
