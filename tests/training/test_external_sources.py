"""Every kind of external source is divided among ranks, and resumes."""

import itertools
import json
import random
import time
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali import DistributedIterator, RaydaliError, fn, pipeline_def
from raydali.errors import ArgumentError, StateError
from support.programs import run_python


def counting(size=2):
    for start in itertools.count(0, size):
        yield np.arange(start, start + size)


def source_of(kind, size):
    """The source and its arguments. Each gives the samples 0, 1, 2 and so on."""
    return {
        "generator function": (lambda: (yield from counting(size)), {}),
        "generator": (counting(size), {}),
        "list": (list(np.arange(300 * size).reshape(-1, size)), {}),
        "no argument": ((lambda batches: lambda: next(batches))(counting(size)), {}),
        "step": (lambda step: np.arange(size * step, size * step + size), {}),
        "samples": (range(10**6), {"batch": False}),
        "sample info": (lambda info: info.idx_in_epoch, {"batch": False}),
    }[kind]


KINDS = ["generator function", "generator", "list", "no argument", "step", "samples", "sample info"]


def load(source, arguments=None, batch_size=2, **options):
    pipeline = pipeline_def(lambda: fn.external_source(source, **(arguments or {})))(batch_size=batch_size)
    return DistributedIterator(pipeline, ["x"], **{"actors": 0, "sample_info": True, **options})


def values(batches):
    return [value for batch in batches for value in batch["x"][batch["valid"]].tolist()]


def stored(batches):
    return json.loads(json.dumps(batches.state_dict()))


@settings(max_examples=60)
@given(
    kind=st.sampled_from(KINDS),
    size=st.integers(1, 30),
    batch_size=st.integers(1, 4),
    worlds=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    last_batch=st.sampled_from(["pad", "partial"]),
    data=st.data(),
)
def test_ranks_share_an_epoch_and_resume_on_other_ranks(kind, size, batch_size, worlds, last_batch, data):
    def ranks(world):
        options = {"size": size, "world_size": world, "last_batch": last_batch}
        return [load(*source_of(kind, batch_size), batch_size, rank=rank, **options) for rank in range(world)]

    before, after = map(ranks, worlds)
    steps = data.draw(st.integers(0, len(before[0]) - 1))
    seen = [value for rank in before for value in values(islice(rank, steps))]
    assert all(stored(rank) == stored(before[0]) for rank in before)
    for rank in after:
        rank.load_state_dict(stored(before[0]))
    rest = [list(rank) for rank in after]
    assert len(set(map(len, rest))) == 1
    assert sorted(seen + [value for batches in rest for value in values(batches)]) == list(range(size))


@pytest.mark.parametrize("actors", [0, 1])
def test_a_source_carries_on_through_epochs_and_a_resume_in_a_later_one(actors):
    with load(range(100), {"batch": False}, size=5, actors=actors) as before:
        assert [values(before), values(islice(before, 2))] == [[0, 1, 2, 3, 4], [5, 6, 7, 8]]
    with load(range(100), {"batch": False}, size=5, actors=actors) as after:
        after.load_state_dict(stored(before))
        assert [values(after), values(after)] == [[9], [10, 11, 12, 13, 14]]


@pytest.mark.parametrize("prefetch", [1, 6])
@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_peek_takes_nothing_and_a_loop_left_early_loses_nothing(kind, prefetch):
    batches = load(*source_of(kind, 2), size=10**9, prefetch=prefetch)
    assert values(islice(batches, 1)) == [0, 1]
    assert values(islice(batches, 3)) == list(range(6))
    time.sleep(0.05)
    assert values(islice(batches, 2)) == [6, 7, 8, 9]


class Shuffling:
    """Shuffles itself in place whenever it starts, so each epoch's order depends on all before it."""

    def __init__(self):
        self.samples = list(range(12))

    def __iter__(self):
        random.shuffle(self.samples)
        yield from self.samples


def test_a_source_that_shuffles_itself_does_so_alike_on_all_ranks_and_after_a_resume():
    def rank(number):
        return load(Shuffling(), {"batch": False, "cycle": "raise"}, size=12, rank=number, world_size=2)

    state = random.getstate()
    first, second, resumed = rank(0), rank(1), rank(1)
    epochs = [(values(first), values(second)) for _ in range(3)]
    assert all(sorted(ours + theirs) == list(range(12)) for ours, theirs in epochs)
    assert len({tuple(ours) for ours, _ in epochs}) == 3
    loop = iter(second)
    next(loop)
    resumed.load_state_dict(stored(second))
    assert values(resumed) == values(loop)
    assert random.getstate() == state


@pytest.mark.parametrize("kind", ["batches", "samples", "step", "sample info"])
def test_a_source_that_picks_its_own_share_says_so(kind):
    def rank(number, world_size=2):
        share = np.arange(number, 12, 2)
        source, batch = {
            "batches": (share.reshape(-1, 2), True),
            "samples": (share, False),
            "step": (lambda step: share[2 * step : 2 * step + 2], True),
            "sample info": (lambda info: share[info.idx_in_epoch], False),
        }[kind]
        return load(source, {"batch": batch, "sharded": True}, size=12, rank=number, world_size=world_size)

    assert [values(rank(0)), values(rank(1))] == [[0, 2, 4, 6, 8, 10], [1, 3, 5, 7, 9, 11]]
    before, after = rank(0), rank(1)
    next(iter(before))
    after.load_state_dict(stored(before))
    assert values(after) == [5, 7, 9, 11]
    with pytest.raises(StateError, match="world_size=2, which is now 3"):
        rank(0, world_size=3).load_state_dict(stored(before))


def test_a_source_that_does_not_repeat_is_refused_at_a_resume():
    def unrepeatable():
        while True:
            yield np.random.default_rng().random(2)

    before, after = (load(unrepeatable, size=8) for _ in range(2))
    next(iter(before))
    after.load_state_dict(stored(before))
    with pytest.raises(StateError, match="first item is not what it was"):
        list(after)


def test_whole_batches_cannot_resume_with_another_size():
    before = load(*source_of("step", 2), size=12)
    next(iter(before))
    with pytest.raises(StateError, match="batch_size=2, which is now 3"):
        load(*source_of("step", 3), 3, size=12).load_state_dict(stored(before))


def test_a_generator_object_cannot_go_back_far():
    batches = load(counting(), size=100, prefetch=1)
    loop = iter(batches)
    next(loop)
    state = stored(batches)
    list(loop)
    batches.load_state_dict(state)
    with pytest.raises(StateError, match="generator function itself"):
        list(batches)


def test_an_error_in_a_generator_is_not_taken_for_its_end():
    def failing():
        yield [0, 1]
        raise KeyError("no such record")

    loop = iter(load(failing, size=8))
    next(loop)
    for _ in range(2):
        with pytest.raises(KeyError, match="no such record"):
            next(loop)


def test_a_function_of_the_step_beside_a_reader_must_say_what_it_means():
    def rank_1(**arguments):
        def graph():
            return fn.readers.dataset(source=range(8)), fn.external_source(
                lambda step: [step] * 2, **arguments
            )

        options = {"rank": 1, "world_size": 2, "actors": 0}
        batches = DistributedIterator(pipeline_def(graph)(batch_size=2), ["sample", "step"], **options)
        return [(batch["sample"].tolist(), batch["step"].tolist()) for batch in batches]

    assert rank_1(sharded=True) == [([1, 3], [0, 0]), ([5, 7], [1, 1])]
    assert rank_1(sharded=False) == [([1, 3], [0, 1]), ([5, 7], [2, 3])]
    with pytest.raises(ArgumentError, match=r"sharded=False.*sharded=True"):
        rank_1()


def test_whole_batches_stay_paired_with_a_readers_samples():
    labels = [[0, 1], [2, 3], [4, 5], [6]]
    pipeline = pipeline_def(lambda: (fn.readers.dataset(source=range(7)), fn.external_source(labels)))
    for rank in 0, 1:
        options = {"rank": rank, "world_size": 2, "actors": 0, "sample_info": True}
        for batch in DistributedIterator(pipeline(batch_size=2), ["x", "y"], **options):
            assert (batch["x"] == batch["y"])[batch["valid"]].all()


def test_own_shares_may_differ_by_a_sample():
    arguments = {"batch": False, "sharded": True, "cycle": "raise"}
    for rank in range(3):
        batches = load(range(rank, 10, 3), arguments, size=10, rank=rank, world_size=3)
        assert values(batches) == values(batches) == list(range(rank, 10, 3))


def test_a_generator_that_imports_pytorch_itself_is_seeded():
    program = """
import raydali
def shuffled():
    import torch
    yield from torch.randperm(20).tolist()
pipeline = raydali.pipeline_def(lambda: raydali.fn.external_source(shuffled, batch=False))
for _ in range(2):
    print(next(iter(raydali.DistributedIterator(pipeline(batch_size=20), ["x"], size=20, actors=0)))["x"])
"""
    first, second = run_python("-c", program).splitlines()[-2:]
    assert first == second


def test_a_bad_sample_of_a_generator_is_replaced_and_no_other_is_lost():
    def parse(number):
        if number == 3:
            raise ValueError("cannot parse")
        return number

    pipeline = pipeline_def(lambda: fn.python_function(fn.external_source(counting), function=parse))
    options = {"size": 8, "on_error": "replace", "sample_info": True, "actors": 0}
    assert values(DistributedIterator(pipeline(batch_size=2), ["x"], **options)) == [0, 1, 2, 4, 5, 6, 7]


def test_a_source_that_runs_out_says_so_on_every_rank():
    for rank in 0, 1:
        with pytest.raises(RaydaliError, match=r"ran out at step 1.*sharded=True"):
            list(load(np.arange(6).reshape(3, 2), size=8, rank=rank, world_size=2))


def test_a_state_of_version_1_resumes_where_whole_loops_would_have_led():
    fingerprint = {"length": 8, "shuffle": False, "weights": None, "names": ""}
    batches = load(counting, size=8)
    batches.load_state_dict({"version": 1, "seed": 0, "epoch": 1, "delivered": 4, "fingerprint": fingerprint})
    assert values(batches) == [12, 13, 14, 15]
