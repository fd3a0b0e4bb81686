"""One of two JAX processes with two CPU devices each: `jax_ranks.py RANK COORDINATOR`."""

import contextlib
import sys

import jax
import numpy as np
import pytest
from jax._src import xla_bridge
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from raydali import RaydaliError
from raydali.integrations.jax import DistributedIterator
from support.numbered import iterate, numbers
from support.outputs import assert_lists, captioned

rank, coordinator = int(sys.argv[1]), sys.argv[2]


def make(batch_size, **options):
    return iterate(21, batch_size, DistributedIterator, **{"sample_info": True, **options})


def sharded(devices, *spec):
    return NamedSharding(Mesh(devices, ["data", "model"][: devices.ndim]), PartitionSpec(*spec))


def assert_rows(batches, reference):
    """Each shard here must hold its rows of what `reference` loads in one piece."""
    assert len(batches) == len(reference)
    for batch, expected in zip(batches, reference, strict=True):
        for name, array in batch.items():
            assert array.shape == expected[name].shape
            for shard in array.addressable_shards:
                np.testing.assert_array_equal(shard.data, expected[name][shard.index])
    assert batches.state_dict() == reference.state_dict()
    return batch


def one_process(batch_size, **options):
    return iterate(21, batch_size, **{"sample_info": True, "rank": 0, "world_size": 1, **options})


jax.config.update("jax_num_cpu_devices", 2)
unsharded = make(4)
jax.distributed.initialize(
    coordinator, 2, rank, coordinator_bind_address=coordinator, cluster_detection_method="deactivate"
)
assert len(unsharded) == 3
assert not xla_bridge.backends_are_initialized()
assert_rows(unsharded, one_process(4, rank=rank, world_size=2))

line = np.array(jax.devices())
square = line.reshape(2, 2)
for sharding, global_batch, loaders in [
    (sharded(line, "data"), 8, 2),
    (sharded(line[[3, 0, 2, 1]], "data"), 8, 2),  # The processes' rows interleave.
    (sharded(square, ("model", "data")), 8, 2),
    (sharded(square, "data"), 8, 1),  # A process's devices are replicas.
    (sharded(square, "model"), 4, 2),  # The processes are replicas.
    (sharded(square), 4, 1),
]:
    batches = make(4, sharding=sharding)
    batch = assert_rows(batches, one_process(global_batch))
    assert all(array.sharding == sharding for array in batch.values())
    assert len(batches._feed.loaders) == loaders
    assert batches.stats()["samples"] == 4 * len(batches)

for each in [
    [sharded(square, "data"), sharded(square, "data", "model")],
    {"noise": sharded(square, "data", "model"), "number": sharded(square, ("data", "model"))},
]:
    with (
        jax.set_mesh(Mesh(square, ["data", "model"]))
        if hasattr(jax, "set_mesh")
        else contextlib.nullcontext()
    ):
        batch = assert_rows(make(4, sharding=each, last_batch="drop"), one_process(8, last_batch="drop"))
    assert batch["noise"].sharding == sharded(square, "data", "model")

by_row = sharded(line[[3, 0, 2, 1]], "data")
for sharding in by_row, {"number": by_row, "boxes": None, "caption": None}:
    batches = DistributedIterator(captioned(10, batch_size=4), ragged="boxes", sharding=sharding, actors=0)
    for batch in batches:
        shards = sorted(batch["number"].addressable_shards, key=lambda shard: shard.index[0].start)
        assert batch["number"].shape == (8,)
        assert_lists(batch | {"number": np.concatenate([shard.data for shard in shards])})
        assert [boxes.device for boxes in batch["boxes"]] == [s.device for s in shards for _ in range(2)]

local = sharded(np.array(jax.local_devices()), "data")
assert_rows(make(4, sharding=local), one_process(4, rank=rank, world_size=2))

batches, reference = make(2, sharding=sharded(line, "data")), one_process(5)
next(iter(reference))
batches.load_state_dict(reference.state_dict())
gathered = [multihost_utils.process_allgather(batch, tiled=True) for batch in batches]
assert numbers(gathered) == numbers(one_process(21))[5:]

for options, message in [
    ({"batch_size": 3, "sharding": sharded(line, "data")}, "multiple of 2"),
    ({"batch_size": 4, "sharding": sharded(line[:3], "data")}, "unequal shares"),
    ({"batch_size": 4, "sharding": sharded(square[1 - rank], "data")}, "no device of this process"),
    ({"batch_size": 4, "sharding": [sharded(line, "data"), sharded(line)]}, "different rows"),
    ({"batch_size": 4, "sharding": sharded(line, "data"), "world_size": 1}, "leave out `rank`"),
    ({"batch_size": 4, "device": square[1 - rank, 0]}, "another process"),
]:
    with pytest.raises(RaydaliError, match=message):
        make(**options)

second = jax.local_devices()[1]
for device in second, 1:
    assert next(iter(make(4, device=device)))["number"].devices() == {second}

batches = make(4, sharding=sharded(line, "data"), seed=rank)
if rank == 0:
    next(iter(batches))
multihost_utils.sync_global_devices("posted")
if rank == 1:
    with pytest.raises(RaydaliError, match="seed is 0 on rank 0 and 1 on rank 1"):
        next(iter(batches))
jax.distributed.shutdown()
print("checked")
