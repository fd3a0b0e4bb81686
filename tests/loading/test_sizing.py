"""The number of actors that an iterator takes by default."""

import os
import random
import time

import numpy as np
import psutil
import pytest

from raydali import DistributedIterator, fn, pipeline_def
from raydali.actors import sizing
from raydali.actors.options import LoaderOptions
from raydali.pipeline import program_of
from support.clusters import actor_pids, shared_ray  # noqa: F401


def over_python(**settings):
    class Slow:
        def __len__(self):
            return 32

        def __getitem__(self, index):
            time.sleep(0.005)
            return np.float64([index, random.random()]), os.getpid()

    return pipeline_def(lambda: fn.readers.dataset(source=Slow(), fields=[0, 1]))(batch_size=2, **settings)


@pytest.fixture
def memory(monkeypatch):
    """Gives the node room for so many copies of this process."""

    def allow(copies):
        room = int(copies * psutil.Process().memory_info().rss)
        monkeypatch.setattr(sizing, "_memory_left", lambda: room)

    allow(1000)
    return allow


def chosen(pipeline, gpu=None, **options):
    given = LoaderOptions(**{"threads": 6, **options})
    options = sizing.with_default_actors(given, program_of(pipeline), [gpu])
    return options.actors, options.threads


@pytest.mark.usefixtures("shared_ray", "memory")
def test_a_python_dataset_runs_in_several_processes_with_the_same_bytes():
    alone = DistributedIterator(over_python(), ["x", "pid"], actors=0)
    with DistributedIterator(over_python(num_threads=2), ["x", "pid"]) as batches:
        pids, workers = set(), set(actor_pids(batches))
        while pids != workers:
            for batch, expected in zip(batches, alone, strict=True):
                assert batch["x"].tobytes() == expected["x"].tobytes()
                pids.update(batch["pid"].tolist())
    assert len(pids) == 2


@pytest.mark.usefixtures("memory")
def test_only_a_python_dataset_gets_an_actor_a_core():
    assert chosen(over_python()) == (6, 1)
    assert chosen(over_python(), threads=64) == (8, 8)
    assert chosen(pipeline_def(lambda: fn.readers.dataset(source=range(4)))(batch_size=2)) == (1, 6)
    assert chosen(over_python(), placement="cluster") == chosen(over_python(), gpu_memory_limit=1) == (1, 6)


def test_memory_bounds_the_actors(memory, monkeypatch):
    pipeline = over_python()
    for gigabytes, actors in (16, 1), (42, 2), (85, 4):
        monkeypatch.setattr(sizing, "gpu_memory", lambda _, size=gigabytes * 10**9: size)
        assert chosen(pipeline, gpu=0)[0] == actors
    for copies, actors in (7, 3), (1, 1):
        memory(copies)
        assert chosen(pipeline)[0] == actors
