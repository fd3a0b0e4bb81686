"""Sharded datasets in a local object store, and ranks that each have a cache of their own."""

import json
import os
import tempfile

import numpy as np

from raydali import DistributedIterator
from support import formats
from support.environment import environment


def put_shards(store, suffix, encode, samples, sizes, folder="set", counts="_info.json"):
    """Stores `samples` in shards of these sizes, and returns their folder's URL."""
    names, firsts = [f"{number:04}{suffix}" for number in range(len(sizes))], np.cumsum([0, *sizes]).tolist()
    for name, first, stop in zip(names, firsts, firsts[1:], strict=False):
        store.put(f"{folder}/{name}", encode([(n, *samples[n]) for n in range(first, stop)]))
    if counts:
        put_counts(store, names, sizes, folder)
    return f"{store.url}/{folder}"


def put_counts(store, names, sizes, folder="set"):
    split = {"filenames": names, "shard_lengths": [int(size) for size in sizes]}
    store.put(f"{folder}/_info.json", json.dumps({"splits": {"train": split}}).encode())


def run(define, rank=0, ranks=1, batch_size=16, state=None, steps=None, **options):
    """One rank's samples by their numbers, as `formats.samples` has them, and its state at the end."""
    found = []
    with (
        tempfile.TemporaryDirectory() as cache,
        environment(os.environ | {"RAYDALI_CACHE": cache}),
        DistributedIterator(
            formats.pipeline_of(define, batch_size),
            ["x", "y"],
            rank=rank,
            world_size=ranks,
            sample_info=True,
            ragged=["x", "y"],
            **{"actors": 0} | options,
        ) as batches,
    ):
        if state is not None:
            batches.load_state_dict(state)
        for step, batch in enumerate(batches, 1):
            rows = zip(batch["index"].tolist(), formats.pairs([batch["x"], batch["y"]]), strict=True)
            found += [row for row, is_valid in zip(rows, batch["valid"], strict=True) if is_valid]
            if step == steps:
                break
        return found, batches.state_dict()


def assert_whole(found, samples):
    """Each sample came once, under its own number."""
    assert sorted(index for index, _ in found) == list(range(len(samples)))
    assert [index for index, sample in found if sample != samples[index]] == []


def of_shards(store, suffix):
    """The requests that fetched bytes of shards."""
    return [request for request in store.log if request.size and (request.key or "").endswith(suffix)]
