"""Makes a batch of a map-style dataset: in an actor's engine, or on the trainer's own thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import StackDataset, Subset, default_collate

from raydali import counters
from raydali.batch import Batch, Ints
from raydali.data.dataset import Dataset, insides
from raydali.errors import OperatorError
from raydali.integrations.torch.stacking import collate_in_reused_memory, reused_bytes
from raydali.loading.feed import Feed, Fetched
from raydali.loading.stats import Tally
from raydali.operators.context import Context
from raydali.operators.generators import Generators, Seed
from raydali.operators.readers.reader import Reader
from raydali.order.draws import derive_key
from raydali.order.mixtures import Mixture
from raydali.order.schedule import Request, Schedule, Step
from raydali.sources.dataset import digest_of
from raydali.sources.source import Allocate, Source

OUTPUT = "batch"


@dataclass(frozen=True, eq=False)
class Fetcher:
    """The user's part of a `DataLoader`.

    Attributes:
        dataset: Gives the samples.
        collate_fn: Makes a batch of them.
        is_batched: False where `collate_fn` takes one sample, and not a list.
    """

    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool

    @contextmanager
    def fetching(self, request: Request, generators: Generators) -> Iterator[Any]:
        """Gives the step's batch. No other code of the user's runs until the block ends."""
        with generators.exclusive() as seed, _one_thread(), counters.timed("user"):
            try:
                batch = self._batch(request, seed)
            except StopIteration as error:  # It would pass for the end of the epoch.
                raise OperatorError("The dataset or `collate_fn` raised StopIteration.") from error
            yield batch

    def _batch(self, request: Request, seed: Seed) -> Any:
        def seed_for(use: str, position: int) -> None:
            seed(derive_key(use, request.seed, request.epoch, position))

        indices, positions = request.indices.tolist(), request.positions.tolist()
        if self.is_batched and _reads_batches(self.dataset):
            seed_for("sample", positions[0])
            samples = self.dataset.__getitems__(indices)
        else:
            samples = []
            for index, position in zip(indices, positions, strict=True):
                seed_for("sample", position)
                samples.append(self.dataset[index])
        seed_for("collate", positions[0])
        return self.collate_fn(samples if self.is_batched else samples[0])


class Collate(Reader, name="_DataLoader"):
    """Gives a step's batch as packed bytes, all of them in its first row.

    Args:
        fetcher: Makes the batch.
        mixture: Which samples an epoch takes, if the dataset is a mix.
        classes: Those that the trainer is known to have.
    """

    _: KW_ONLY
    fetcher: Any
    mixture: Any = None
    classes: Any = ()

    runs_user_code = sees_whole_batch = gives_up_outputs = True
    needs_one_thread = True  # A dataset may keep a handle, such as SQLite's, that is bound to its thread.

    def open(self) -> Source:
        return _Outline(self.fetcher.dataset, self.mixture)

    def run(self, context: Context) -> tuple[Batch, ...]:
        from raydali.integrations.torch.packing import pack

        fetcher = self.fetcher
        if fetcher.collate_fn is default_collate:
            fetcher = replace(fetcher, collate_fn=collate_in_reused_memory)
        with fetcher.fetching(context.request, context.generators) as batch:
            data = pack(batch, self.classes, reused_bytes)
        sizes = np.zeros((context.batch_size, 1), np.int64)
        sizes[0] = len(data)
        return (Batch(data, sizes),)


class InlineFeed(Feed):
    """The feed for no workers. It fetches nothing ahead and pickles nothing, as a debugger would wish."""

    def __init__(self, fetcher: Fetcher, schedule: Schedule) -> None:
        self.schedule, self.loaders = schedule, []
        self._fetcher, self._generators, self._tally = fetcher, Generators(), Tally()

    def fetch(self, step: Step) -> Fetched:
        asked_at, request = time.perf_counter(), self.schedule.request(step)
        with (
            counters.collecting() as totals,
            counters.timed("total"),
            self._fetcher.fetching(request, self._generators) as batch,
        ):
            fetched = Fetched([{OUTPUT: batch}], [], {})
        counted: dict[str, float] = {}
        counters.add_stage(counted, totals, totals["seconds.total"], 1)
        self._tally.begin_group(counted, len(request.positions))
        self._tally.add(len(request.positions), asked_at, False)
        return fetched

    def stats(self) -> dict[str, Any]:
        return self._tally.report("in_process", 0, False)

    def close(self) -> None:
        pass


class _Outline(Source):
    """What the order and a saved state need of a dataset, which is learnt without getting a sample."""

    def __init__(self, dataset: Any, mixture: Mixture | None) -> None:
        self._name, self._length, self.mixture = type(dataset).__name__, len(dataset), mixture
        subsets = []
        while isinstance(dataset, Subset):  # An unseeded `random_split` differs between ranks and runs.
            subsets.append(np.asarray(dataset.indices, np.int64))
            dataset = dataset.dataset
        labels = [getattr(dataset, name, None) for name in ("classes", "targets")]
        if isinstance(dataset, Dataset):
            labels.append(insides(dataset)[0].fingerprint())
        self._contents = digest_of([*labels, *subsets]).hexdigest()

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        raise TypeError("Its samples are Python objects, which `Collate` gets.")

    def describe(self, index: int) -> str:
        return f"item {index} of the {self._name}"

    def fingerprint(self) -> str:
        return "dataset"

    def contents(self) -> str:
        return self._contents


def _reads_batches(dataset: Any) -> bool:
    """Whether it has a `__getitems__` of its own. Those of PyTorch's wrappers only pass the call on."""
    method = getattr(type(dataset), "__getitems__", None)
    if method is Subset.__getitems__:
        return _reads_batches(dataset.dataset)
    if method is StackDataset.__getitems__:
        parts: Sequence[Any] | dict[str, Any] = dataset.datasets
        return any(map(_reads_batches, parts.values() if isinstance(parts, dict) else parts))
    return callable(getattr(dataset, "__getitems__", None))


@contextmanager
def _one_thread() -> Iterator[None]:
    """PyTorch rounds a sum by how many threads share it, so all routes use one, as its own workers do."""
    if (threads := torch.get_num_threads()) > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)
