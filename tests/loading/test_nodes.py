"""Actors on other nodes than the trainer's."""

import random

import numpy as np
import pytest
import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from raydali import DistributedIterator, fn, pipeline_def, types
from support.clusters import actor_places, loopback_cluster
from support.loading import Stream, augmented, by_step, numbered, undisturbed
from support.tensors import assert_samples


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster([{"num_cpus": 0}, {"num_cpus": 1}]) as started:
        yield started


def test_actors_join_as_nodes_arrive_and_survive_the_loss_of_one(cluster, image_folder):
    pipeline, steps = augmented(image_folder, side=160), random.Random(5)
    with Stream(pipeline, actors=2, placement="cluster") as stream:
        seen = stream.digests(steps.randrange(10, 30))  # One actor works, while the other has no room.
        late = cluster.add_node(num_cpus=1)
        assert {node for node, _ in actor_places(stream.loader)} == {n.node_id for n in cluster.nodes[1:]}
        seen += stream.digests(steps.randrange(30, 60))
        cluster.kill_node(late)
        while not stream.loader.stats()["actors_replaced"]:
            seen += stream.digests(1)
        seen += stream.digests(steps.randrange(10, 30))
        stats = stream.loader.stats()
    cluster.settle()
    assert seen == undisturbed(pipeline, len(seen))
    pixels, labels = 160 * 160 * 3, 4
    assert stats["bytes"]["object_store"] == stats["samples"] * (pixels + labels), "They travel as uint8."


def test_clips_travel_as_bytes_and_the_trainer_finishes_them(cluster):
    rng = np.random.default_rng(0)
    videos = [rng.integers(0, 256, (1 + n % 3, 9 + n, 12, 3), np.uint8) for n in range(24)]

    @pipeline_def(batch_size=3, seed=1)
    def clips():
        read = fn.reshape(fn.readers.dataset(source=videos, random_shuffle=True), layout="FHWC")
        means = fn.per_frame(fn.random.uniform(range=(0, 99), shape=read.shape()[:1]))
        ragged = fn.crop_mirror_normalize(read, mean=means, output_layout="CFHW")
        pairs = fn.random_resized_crop(fn.sequence_rearrange(read, new_order=[0, 0]), size=8)
        return ragged, fn.crop_mirror_normalize(pairs, mirror=fn.random.coin_flip(), dtype=types.FLOAT16)

    def epoch(**options):
        with DistributedIterator(clips(), ["ragged", "pairs"], ragged=["ragged"], **options) as batches:
            seen = [np.array(clip) for batch in batches for clip in (*batch["ragged"], *batch["pairs"])]
            return seen, batches.stats()["bytes"]["object_store"]

    (far, sent), (near, _) = epoch(actors=1, placement="cluster"), epoch(actors=0)
    assert_samples(far, near)
    assert sent == sum(clip.size for clip in far)


def test_an_actor_starts_beside_a_trainer_that_holds_the_whole_node(cluster, request):
    @ray.remote(num_cpus=1)
    def train():
        with Stream(by_step(numbered)) as stream:
            [(node, _)] = actor_places(stream.loader)
            return stream.numbers(3), node == ray.get_runtime_context().get_node_id()

    group = placement_group([{"CPU": 1}])
    strategy = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    environment = {
        "env_vars": {"PYTHONPATH": f"{request.path.parents[1]}:{cluster.environment.get('PYTHONPATH', '')}"}
    }
    trainer = train.options(scheduling_strategy=strategy, runtime_env=environment)
    assert ray.get(trainer.remote(), timeout=120) == ([0, 1, 2], True)
