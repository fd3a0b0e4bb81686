"""Loads from the job's own function on other nodes, and then under Ray Train with no framework's ranks."""

import sys

import pytest
import ray.train.collective
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from squares import squares

from raydali import DistributedIterator, RaydaliError

NAMES = ["square", "node"]


def worker():
    rank = ray.train.get_context().get_world_rank()
    with DistributedIterator(squares(), NAMES, size=4, actors=0) as batches:
        assert [batch["square"].tolist() for batch in batches] == [[rank**2, (rank + 2) ** 2]]
    with DistributedIterator(squares(), NAMES, size=4, actors=0, seed=rank) as batches:
        if rank == 0:
            list(batches)
        ray.train.collective.barrier()
        if rank == 1:
            with pytest.raises(RaydaliError, match="seed is 0 on rank 0 and 1 on rank 1"):
                list(batches)


with DistributedIterator(squares(), NAMES, size=8, placement="cluster") as batches:
    epoch = list(batches)
    assert [square for batch in epoch for square in batch["square"]] == [n**2 for n in range(8)]
    assert epoch[0]["node"][0].tobytes().hex() != ray.get_runtime_context().get_node_id()

scaling, run = ray.train.ScalingConfig(num_workers=2), ray.train.RunConfig(storage_path=sys.argv[1])
DataParallelTrainer(worker, scaling_config=scaling, run_config=run).fit()
print("checked")
