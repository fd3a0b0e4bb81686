"""Which samples DALI's iterators deliver: against real DALI where it is right, and where it is not."""

import itertools
import json
import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raydali
from raydali.errors import ArgumentError, StateError
from raydali.plugin import pytorch
from raydali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy
from support.numbered import NAMES, numbered
from support.running import real_dali

FILL, DROP, PARTIAL = LastBatchPolicy.FILL, LastBatchPolicy.DROP, LastBatchPolicy.PARTIAL


def iterate(count, batch_size, policy=FILL, shuffle=False, size=None, auto_reset=False, **settings):
    pipeline = numbered(count, shuffle, batch_size=batch_size, name="R", **settings)
    length = {"reader_name": "R"} if size is None else {"size": size}
    return DALIGenericIterator(
        pipeline, NAMES, **length, auto_reset=auto_reset, last_batch_policy=policy, actors=0
    )


def ids(step):
    return step[0]["number"].flatten().tolist()


def epoch(iterator):
    return [ids(step) for step in iterator]


def flat(iterators):
    return [number for iterator in iterators for batch in epoch(iterator) for number in batch]


def labels_pipeline(dali, count, batch_size, **reader):
    @dali.pipeline_def(batch_size=batch_size, num_threads=1, device_id=None)
    def define():
        return dali.fn.readers.file(files=[__file__] * count, name="R", dont_use_mmap=True, **reader)[1]

    return define()


@pytest.mark.parametrize("policy", ["FILL", "PARTIAL"])
@pytest.mark.parametrize("stick", [False, True])
def test_padded_ids_and_lengths_equal_dalis(policy, stick):
    dali = real_dali()
    theirs = pytest.importorskip("nvidia.dali.plugin.pytorch")
    for count, shards, batch_size in itertools.product([4, 10, 11, 23, 24], [1, 3, 4], [1, 2, 4, 7]):
        for shard in range(shards):
            found = []
            for library, plugin in (raydali, pytorch), (dali, theirs):
                reader = {"shard_id": shard, "num_shards": shards, "stick_to_shard": stick}
                pipeline = labels_pipeline(library, count, batch_size, pad_last_batch=True, **reader)
                steps = plugin.DALIGenericIterator(
                    pipeline, ["number"], reader_name="R", last_batch_policy=plugin.LastBatchPolicy[policy]
                )
                epochs = [(len(steps), epoch(steps)) for _ in range(shards + 1)]
                found.append((epochs, steps.size, pipeline.epoch_size("R"), pipeline.reader_meta("R")))
            assert found[0] == found[1], (count, shards, batch_size, shard)


@pytest.mark.parametrize("reader", [{}, {"stick_to_shard": True}, {"pad_last_batch": True}])
def test_run_gives_dalis_endless_stream(reader):
    for count, shards, batch_size in [(10, 1, 4), (11, 4, 2), (23, 3, 4), (3, 1, 7)]:
        streams = []
        for library in raydali, real_dali():
            pipeline = labels_pipeline(
                library, count, batch_size, shard_id=shards - 1, num_shards=shards, **reader
            )
            streams.append([pipeline.run()[0].as_array().tolist() for _ in range(12)])
        assert streams[0] == streams[1], (count, shards, batch_size)


@settings(max_examples=40)
@given(
    st.integers(4, 40), st.integers(1, 4), st.integers(1, 6), st.booleans(), st.sampled_from(LastBatchPolicy)
)
def test_shuffled_ranks_with_their_own_seeds_share_each_epoch_out(count, shards, batch_size, pad, policy):
    options = {"shuffle": True, "num_shards": shards, "pad_last_batch": pad}
    if policy is DROP and count // shards < batch_size:
        with pytest.raises(ArgumentError, match="DROP leaves no step"):
            iterate(count, batch_size, policy, shard_id=0, **options)
        return
    ranks = [iterate(count, batch_size, policy, shard_id=r, seed=12 + r, **options) for r in range(shards)]
    for _ in range(3):
        epochs = [epoch(rank) for rank in ranks]
        assert {len(steps) for steps in epochs} == {len(ranks[0])}
        seen = sorted(number for steps in epochs for batch in steps for number in batch)
        if policy is DROP:
            assert len(set(seen)) == len(seen) == count // shards // batch_size * batch_size * shards
        else:
            assert (seen if policy is PARTIAL else sorted(set(seen))) == list(range(count))


def test_the_order_and_the_checkpoint_are_a_stored_format():
    assert flat([iterate(10, 5, shuffle=True)]) == [1, 6, 4, 3, 9, 5, 0, 8, 7, 2]
    assert flat([iterate(10, 5, shuffle=True, seed=7)]) == [3, 5, 2, 6, 0, 7, 4, 8, 9, 1]
    steps = iterate(11, 3, shuffle=True, seed=7, shard_id=1, num_shards=3, shuffle_after_epoch_seed=5)
    assert [epoch(steps), epoch(steps)] == [[[8, 7, 6], [2, 10, 4]], [[10, 4, 1], [9, 10, 6]]]
    noise = next(iter(steps))[0]["noise"]
    assert noise[0].tolist() == pytest.approx([0.7036611, 0.0631004])
    state = json.loads(steps.checkpoints()[0])
    del state["fingerprint"]["names"], state["fingerprint"]["contents"]
    assert state == {
        "version": 2,
        "seed": 7,
        "epoch": 2,
        "delivered": 0,
        "fingerprint": {
            "length": 11,
            "shuffle": True,
            "weights": None,
            "shards_version": 1,
            "num_shards": 3,
            "stick_to_shard": False,
            "shuffle_after_epoch_seed": 5,
        },
        "shard_id": 1,
        "offset": 3,
        "taken": 3,
    }


def test_seeds_order_a_shard_but_only_the_shared_seed_changes_its_members():
    def shard(**seeds):
        return flat([iterate(60, 10, shuffle=True, shard_id=1, num_shards=2, **seeds)])

    assert shard(seed=1) != shard(seed=2)
    assert sorted(shard(seed=1)) == sorted(shard(seed=2)) != sorted(shard(shuffle_after_epoch_seed=3))


def test_every_epoch_is_a_fresh_permutation():
    steps = iterate(400, 100, shuffle=True)
    places = [np.argsort(flat([steps])) for _ in range(2)]
    assert abs(np.corrcoef(*places)[0, 1]) < 0.2


def test_unpadded_epochs_start_on_the_shards_boundary():
    for policy, last in (FILL, [[8, 9, 0, 1]]), (PARTIAL, [[8, 9]]), (DROP, []):
        steps = iterate(10, 4, policy)
        assert epoch(steps) == epoch(steps) == [[0, 1, 2, 3], [4, 5, 6, 7], *last]


def test_a_batch_of_no_rows_is_announced(caplog):
    with caplog.at_level(logging.WARNING, "raydali"):
        steps = iterate(11, 2, PARTIAL, shard_id=0, num_shards=4)
    assert "no rows" in caplog.text
    assert epoch(steps) == [[0, 1], []]


def test_a_loop_continues_after_break_and_reset_restarts():
    steps = iterate(12, 2, shard_id=0, num_shards=2)
    assert steps.reset().reset() is steps
    assert ids(next(iter(steps))) == [0, 1]
    assert epoch(steps) == [[2, 3], [4, 5]]
    for _ in range(2):
        with pytest.raises(StopIteration):
            next(steps)
    assert ids(steps.reset().reset().next()) == [6, 7]
    assert [ids(next(steps.reset() if n == 0 else steps)) for n in range(3)] == [[0, 1], [2, 3], [4, 5]]
    assert epoch(steps)[0] == [6, 7]


def test_a_reset_after_auto_reset_skips_nothing():
    steps = iterate(4, 2, auto_reset=True, shard_id=0, num_shards=2)
    assert epoch(steps) == [[0, 1]]
    assert ids(next(steps.reset())) == [2, 3]


def test_a_size_that_is_not_the_shards_cuts_the_endless_stream():
    steps = iterate(10, 2, size=4)
    assert [flat([steps]) for _ in range(3)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1]]
    endless = iterate(3, 2, size=-1)
    assert [ids(step) for step in itertools.islice(endless, 4)] == [[0, 1], [2, 0], [1, 2], [0, 1]]


def test_size_counts_all_pipelines():
    pipelines = [numbered(11, False, batch_size=2, shard_id=shard, num_shards=3) for shard in range(3)]
    steps = DALIGenericIterator(pipelines, NAMES, 11, fill_last_batch=False, actors=0)
    for _ in range(3):
        assert sorted(n for step in steps for part in step for n in part["number"].tolist()) == list(
            range(11)
        )


def test_last_batch_padded_repeats_the_last_sample():
    steps = DALIGenericIterator(numbered(3, False, batch_size=2), NAMES, 3, last_batch_padded=True, actors=0)
    assert epoch(steps) == epoch(steps) == [[0, 1], [2, 2]]


@pytest.mark.parametrize("options", [{"policy": FILL}, {"policy": DROP}, {"policy": PARTIAL}, {"size": 5}])
def test_a_checkpoint_resumes_exactly_at_every_step(options):
    def make(**resume):
        return iterate(23, 3, shuffle=True, shard_id=1, num_shards=3, auto_reset=True, **options, **resume)

    def events(steps, count):
        found = (next(steps, None) for _ in range(count))
        return [step and (ids(step), step[0]["noise"].tolist()) for step in found]

    whole, steps = events(make(), 14), make()
    for done in range(9):
        assert events(make(checkpoint=steps.checkpoints()[0]), 5) == whole[done : done + 5]
        next(steps, None)


def test_rank_0s_checkpoint_serves_every_rank_and_another_batch_size():
    def ranks(batch_size, **resume):
        options = {"shuffle": True, "num_shards": 2, **resume}
        return [iterate(21, batch_size, PARTIAL, shard_id=r, seed=12 + r, **options) for r in range(2)]

    before = ranks(3)
    seen = [number for rank in before for number in ids(next(rank))]
    assert sorted(seen + flat(ranks(4, checkpoint=before[0].checkpoints()[0]))) == list(range(21))


def test_a_checkpoint_of_something_else_is_refused():
    (checkpoint,) = iterate(20, 2, shard_id=0, num_shards=2).checkpoints()
    with pytest.raises(StateError, match="num_shards was 2 and is now 4"):
        iterate(20, 2, shard_id=0, num_shards=4, checkpoint=checkpoint)
    with pytest.raises(StateError, match="length was 20 and is now 21"):
        iterate(21, 2, shard_id=0, num_shards=2, checkpoint=checkpoint)
    with pytest.raises(StateError, match="DALI's own checkpoints"):
        iterate(20, 2, checkpoint=b"\n\x8c\x01")


def test_more_shards_than_samples_are_refused():
    with pytest.raises(ArgumentError, match="only 3 samples"):
        iterate(3, 1, shard_id=0, num_shards=4)
