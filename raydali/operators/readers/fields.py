"""`fn.readers.dataset`, where its source is one of `raydali.data`."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY

from raydali import data
from raydali.batch import Batch, HostArray
from raydali.counters import timed
from raydali.data.columns import numbers
from raydali.data.dataset import insides
from raydali.data.source import FieldSource
from raydali.errors import ArgumentError
from raydali.operators.context import Context
from raydali.operators.readers.reader import Reader
from raydali.sources.source import Source


class Fields(Reader):
    """Reads whole batches of fields, and runs no Python for a sample.

    Args:
        source: The dataset.
        fields: The fields to return, one output each. By default all.
    """

    _: KW_ONLY
    source: data.Dataset
    fields: str | Sequence[str] | None = None

    canonical_name = "readers.dataset"

    @property
    def output_count(self) -> int:
        return len(self.names)

    def check(self) -> None:
        super().check()
        samples, mixture = insides(self.source)
        self.names = self.source.fields if self.fields is None else self.constant("fields") or ()
        if not self.names:
            raise ArgumentError("`fields` is empty. Name at least one, or leave it out.")
        for name in [*self.names, *([self.bucket_by] if isinstance(self.bucket_by, str) else [])]:
            samples.field(name)
        if mixture is not None and self.weights is not None:
            raise ArgumentError("a mixed or balanced dataset has weights of its own. Leave out `weights`.")
        if mixture is not None and not isinstance(self.bucket_by, str | None):
            raise ArgumentError(
                "a mixed or balanced dataset has other samples in each epoch, so `bucket_by` must be a "
                "field. Add it with with_fields() before mixing."
            )

    def open(self) -> FieldSource:
        return self.open_for(range(self.output_count))

    def open_for(self, used: Collection[int]) -> FieldSource:
        samples, mixture = insides(self.source)
        samples = samples.for_reader(self.streaming)
        self.source = data.Dataset(samples, mixture)  # The graph travels too, and must hold no second index.
        return FieldSource(samples, self.names, used, mixture)

    def field_values(self, name: str, source: Source) -> HostArray:
        return numbers(insides(self.source)[0], name)

    def run(self, context: Context) -> tuple[Batch, ...]:
        source = context.sources[self]
        assert isinstance(source, FieldSource)
        with timed("read"):
            return source.read_fitting(self.indices(context), context.allocate, self.is_upright(context))
