"""Actors that read from a store which fails, on nodes that die, give the batches of the files on disk."""

import itertools
import os

import numpy as np
import pytest

from raydali import DistributedIterator, fn, pipeline_def
from raydali.actors import supervisor
from raydali.errors import DatasetError
from support.clusters import actor_places, loopback_cluster
from support.formats import samples, written
from support.store_server import StoreServer

SHARDS = "part-{000..002}.tar"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return written("tar", tmp_path_factory.mktemp("shards"), samples(60))


@pytest.fixture(scope="module")
def server(folder):
    with StoreServer() as store:
        store.put_folder(folder)
        yield store


@pytest.fixture
def store(server):
    yield server
    server.outage(0)
    server.error_rate, server.cut_rate, server.before = 0, 0, None


@pytest.fixture(scope="module")
def cluster(server):
    """Its nodes inherit the server's variables, as real ones would have credentials of their own."""
    with loopback_cluster([{"num_cpus": 0}, {"num_cpus": 1}]) as started:
        yield started


@pipeline_def(batch_size=4)
def shuffled(paths):
    return fn.readers.webdataset(paths=paths, ext=["jpg", "cls"], random_shuffle=True)


def loader(paths, **options):
    return DistributedIterator(shuffled(paths), ["data", "label"], ragged=["data", "label"], **options)


def steps(batches):
    while True:
        for batch in batches:
            yield [np.asarray(row).tobytes() for row in batch["data"] + batch["label"]]


def take(stream, count):
    return list(itertools.islice(stream, count))


def on_disk(folder, count):
    with loader(os.path.join(folder, SHARDS), actors=0) as batches:
        return take(steps(batches), count)


def test_an_actor_that_waits_for_a_store_is_not_taken_for_hung(cluster, store, folder, monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "_INQUIRE_SECONDS", 0.5)
    signed = f"{store.root('http')}/{SHARDS}?X-Amz-Signature=confidential"
    store.before = lambda method, key, query, headers: "X-Amz-Signature" not in query and 403
    with loader(signed, placement="cluster", timeout=3, prefetch=1) as batches:
        seen = take(stream := steps(batches), 2)
        store.outage(600)
        with pytest.raises(DatasetError, match=r"503 SlowDown, for \d+ s.*`timeout`"):
            seen += take(stream, 1000)
        assert batches.stats()["actors_replaced"] == 0
    assert seen == on_disk(folder, len(seen))
    assert "Waiting for http://127.0.0.1" in caplog.text and "confidential" not in caplog.text


@pytest.mark.parametrize("seconds", [2, pytest.param(60, marks=pytest.mark.slow)])
def test_an_outage_errors_and_a_killed_node_change_no_byte(seconds, cluster, store, folder):
    store.error_rate = store.cut_rate = 0.05
    with loader(f"{store.url}/{SHARDS}", actors=2, placement="cluster", prefetch=2) as batches:
        seen = take(stream := steps(batches), 3)
        doomed = cluster.add_node(num_cpus=1)
        assert doomed.node_id in {node for node, _ in actor_places(batches)}
        store.reset_counts()
        store.outage(seconds)
        seen += take(stream, 20)
        assert store.refused and batches.stats()["actors_replaced"] == 0
        workers = batches._feed.loaders[0]._producer._supervisor.workers
        assert seconds < 60 or max(worker.seconds or 0 for worker in workers) < 10, "None counts as slow."
        cluster.kill_node(doomed)
        while not batches.stats()["actors_replaced"]:
            seen += take(stream, 1)
        seen += take(stream, 10)
    cluster.settle()
    assert seen == on_disk(folder, len(seen))
