"""A dataset's fields, as the outputs of a reader."""

from collections.abc import Collection, Sequence

import numpy as np

from raydali.batch import Batch, Ints
from raydali.data.samples import Query, Samples
from raydali.order.mixtures import Mixture
from raydali.sources.source import Allocate, Source, filled
from raydali.sources.storage.patience import briefly


class FieldSource(Source):
    """One output for each of `names`. Those that are not `used` are not read, and hold nothing."""

    def __init__(
        self, samples: Samples, names: Sequence[str], used: Collection[int], mixture: Mixture | None
    ) -> None:
        self._samples, self._outputs, self.mixture = samples, names, mixture
        self._names = list(dict.fromkeys(name for number, name in enumerate(names) if number in used))
        storage = samples.open(self._names) if self._names else None
        if storage is not None:
            self.blocks, self.unpacked_bytes = storage.blocks, sum(storage.sizes.values())
        named = (samples.fields[name].class_names for name in (*names, *samples.readable))
        self.class_names = next((found for found in named if found is not None), None)

    def __len__(self) -> int:
        return len(self._samples)

    def require_true_numbers(self, stop: int) -> None:
        self._samples.require_true_numbers(stop)

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        return self.read_fitting(indices, allocate, upright=True)

    def read_fitting(self, indices: Ints, allocate: Allocate, upright: bool | None) -> tuple[Batch, ...]:
        found = read(self._samples, Query(self._names, indices, allocate, upright)) if self._names else {}
        nothing = Batch(np.empty(0, np.uint8), np.zeros((len(indices), 1), np.int64))
        return tuple(found.get(name, nothing) for name in self._outputs)

    def describe(self, index: int) -> str:
        return self._samples.describe(index)

    def fingerprint(self) -> str:
        return self._samples.fingerprint()

    def contents(self) -> str:
        return self._samples.contents(self._names) if self._names else ""


def read(samples: Samples, query: Query) -> dict[str, Batch]:
    batches = briefly(lambda: [filled(found, query.allocate) for found in samples.locate(query)])
    fields = (samples.fields[name] for name in query.names)
    return {
        name: Batch(batch.data, batch.shapes, field.layout, field.is_text)
        for name, batch, field in zip(query.names, batches, fields, strict=True)
    }
