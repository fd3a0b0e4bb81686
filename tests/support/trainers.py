"""For the tests of training frameworks, which run on one rank and on two."""

import torch
import torch.distributed as dist

from raydali import fn, pipeline_def, types
from raydali.integrations.torch import DataLoader, DistributedIterator

RANKS = dist.get_world_size() if dist.is_initialized() else 1


def from_all_ranks(items):
    """Each rank's list, joined."""
    lists = [items] * RANKS
    if RANKS > 1:
        dist.all_gather_object(lists, items)
    return [item for part in lists for item in part]


class Numbers:
    """A dataset of its own indices, which notes those that are read."""

    def __init__(self, count):
        self.count, self.read = count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.append(index)
        return index


def load(dataset, batch_size=4, shuffle=False, reader=(), **options):
    """An iterator whose "labels" are the samples' numbers, and whose "pixel_values" are random."""
    source = Numbers(dataset) if isinstance(dataset, int) else dataset

    @pipeline_def(batch_size=batch_size, num_threads=1)
    def pipeline():
        numbers = fn.readers.dataset(source=source, random_shuffle=shuffle, **dict(reader))
        labels = fn.cast(fn.reshape(numbers, shape=[]), dtype=types.INT64)
        return fn.random.uniform(range=(-1, 1), shape=[1, 2, 2]), labels

    batches = DistributedIterator(pipeline(), ["pixel_values", "labels"], **{"actors": 0, **options})
    source.read.clear()  # Opening it has looked at a sample.
    return batches


class Samples(Numbers):
    """Like `load`'s samples, for a `DataLoader`."""

    def __getitems__(self, indices):
        assert indices
        return [self[index] for index in indices]

    def __getitem__(self, index):
        draw = torch.rand(1, 2, 2, generator=torch.Generator().manual_seed(index))
        return {"pixel_values": draw, "labels": super().__getitem__(index)}


def load_samples(count, batch_size=4, shuffle=False):
    return DataLoader(Samples(count), batch_size, shuffle)


def whole(count):
    """All that `load(count)` gives in its first epoch, as one batch."""
    (batch,) = load(count, batch_size=count, world_size=1)
    return batch


def rows(batch):
    """Each row's sample and its draw."""
    return list(zip(batch["labels"].tolist(), batch["pixel_values"].sum((1, 2, 3)).tolist(), strict=True))


def samples(steps):
    """The samples in all ranks' lists of `rows`, sorted."""
    return sorted(from_all_ranks([number for step in steps for number, _ in step]))


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=1e-6)
