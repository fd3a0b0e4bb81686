"""Mixes, balanced classes and buckets, as orders."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali.order.buckets import Buckets
from raydali.order.mixtures import Blend, Mixture, Passes, Rounds
from raydali.order.ordering import Ordering
from raydali.order.schedule import Step, rank_schedule
from raydali.order.shards import EpochSchedule, Shards
from raydali.order.windows import Windows


def mixed(stream, length, shuffle=True, **more):
    return Ordering(length, shuffle, mixture=Mixture(stream, length), **more)


def epochs(ordering, count, seed=0):
    return np.concatenate(
        [ordering.indices(seed, epoch, np.arange(ordering.length)) for epoch in range(count)]
    )


def blend(sizes, weights):
    return Blend(tuple(map(Passes, sizes)), tuple(weights))


def assert_mixes(samples, owners, weights, within):
    """`owners` has each sample's part."""
    for part, weight in enumerate(np.divide(weights, sum(weights))):
        is_own, members = owners[samples] == part, np.flatnonzero(owners == part)
        lead = np.append(0, is_own.cumsum()) - weight * np.arange(len(samples) + 1)
        assert np.ptp(lead) < within  # So every stretch is that near its share.
        own = samples[is_own]
        for start in range(0, len(own), len(members)):
            assert len(set(one_pass := own[start : start + len(members)])) == len(one_pass)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(1, 40), st.sampled_from([0, 0.01, 0.3, 1, 7, np.pi])), max_size=12),
    st.integers(1, 300),
    st.booleans(),
    st.sampled_from([None, 10]),
)
def test_every_stretch_is_in_proportion_and_a_part_repeats_only_when_it_has_run_out(
    parts, length, shuffle, window
):
    sizes, weights = zip((5, 1), *parts, strict=True)
    stream = (
        blend(sizes, weights)
        if window is None
        else blend(sizes, weights).windowed(Windows.over, window, None)
    )
    owners = np.arange(len(sizes)).repeat(sizes)
    assert_mixes(epochs(mixed(stream, length, shuffle), 5), owners, weights, 2 if len(parts) < 2 else 5)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=80), st.integers(1, 200), st.booleans())
def test_classes_come_equally_often(labels, length, shuffle):
    owners = np.unique(labels, return_inverse=True)[1]
    samples = epochs(mixed(Rounds.of(np.array(labels)), length, shuffle), 4)
    assert_mixes(samples, owners, [1] * (owners.max() + 1), within=2)


def test_a_mix_of_mixes_multiplies_the_weights():
    stream = Blend((Rounds.of(np.array([0, 0, 0, 1])), blend([3, 5], [1, 3])), (1, 1))
    owners = np.array([0, 0, 0, 1, 2, 2, 2, 3, 3, 3, 3, 3])
    assert_mixes(epochs(mixed(stream, 50), 8), owners, [2, 2, 1, 3], within=4)


def test_weights_in_proportion_to_the_sizes_give_each_sample_once():
    ordering = mixed(blend([30, 70, 11], [0.30, 0.70, 0.11]), 111)
    for epoch in (0, 1, 10**9):
        assert sorted(ordering.indices(3, epoch, np.arange(111))) == list(range(111))


@pytest.mark.parametrize("stream", [blend([100, 100], [1, 1]), Rounds.of(np.arange(200) // 100)])
def test_no_rank_is_kept_to_one_part_and_each_pass_has_a_fresh_order(stream):
    samples = epochs(mixed(stream, 200), 20)
    for rank in range(2):
        assert 0.45 < (samples[rank::2] < 100).mean() < 0.55
    passes = samples[samples < 100].reshape(20, 100)
    assert len({*map(tuple, passes)}) == 20
    assert abs(np.corrcoef(passes.ravel(), np.tile(np.arange(100), 20))[0, 1]) < 0.1
    assert (samples != epochs(mixed(stream, 200), 20, seed=1)).mean() > 0.9


def test_a_bad_sample_is_replaced_from_its_own_part_or_bucket_until_those_seem_to_have_no_other():
    values = np.arange(200.0) // 20
    for ordering in (
        mixed(blend([20] * 10, range(1, 11)), 200),
        mixed(blend([20] * 10, range(1, 11)).windowed(Windows.over, 1000, None), 200),
        mixed(Rounds.of(values), 200),
        Ordering(200, True, buckets=Buckets(values, 10)),
    ):
        for position, sample in enumerate(epochs(ordering, 1)[:20].tolist()):
            tries = [ordering.substitute(0, 0, position, attempt) for attempt in range(1, 33)]
            assert {*values[tries[:8]]} == {values[sample]} != {*values[tries]}
            assert len({*tries[:8]}) > 1


@settings(max_examples=40)
@given(st.integers(1, 128), st.integers(1, 8), st.booleans())
def test_the_runs_of_a_pool_do_not_overlap_in_value(length, size, shuffle):
    values = np.random.default_rng(length).normal(size=length).round(1)
    ordering = Ordering(length, shuffle, buckets=Buckets(values, size))
    samples = epochs(ordering, 1)
    assert sorted(samples) == list(range(length))
    runs = [sorted(values[samples[start : start + size]]) for start in range(0, length, size)]
    spans = sorted((run[0], run[-1]) for run in runs)
    assert np.diff(np.ravel(spans)).min(initial=0) >= 0
    padding = ordering.indices(0, 0, np.arange(length, length + size))
    assert {*padding} <= {*samples[(length - 1) // size * size :]}


def test_a_long_epoch_has_other_buckets_each_time_and_all_of_them_narrow():
    values = np.random.default_rng(0).random(10_000)
    first, second = epochs(Ordering(10_000, True, buckets=Buckets(values, 16)), 2).reshape(2, -1, 16)
    assert np.ptp(values[first], axis=1).max() < 0.03
    assert not {*map(frozenset, first)} & {*map(frozenset, second)}
    assert abs(np.corrcoef(values[first[:-1, 0]], values[first[1:, 0]])[0, 1]) < 0.2


@pytest.mark.parametrize("last_batch", ["pad", "partial", "drop"])
def test_a_resume_inside_a_larger_step_keeps_every_step_to_one_bucket(last_batch):
    values = np.arange(96.0) % 4
    ordering = Ordering(96, True, buckets=Buckets(values, 24))
    ranks = [rank_schedule(ordering, rank, 3, 4, last_batch) for rank in range(3)]
    step, seen, steps = Step(0, 0, delivered=16), [], ranks[0].steps_left(16)
    for _ in range(steps):
        requests = [rank.request(step) for rank in ranks]
        assert len({value for request in requests for value in values[request.indices]}) == 1
        seen += [index for request in requests for index in request.indices[request.valid]]
        step = ranks[0].after(step)
    assert step == Step(0, 1)
    assert sorted(seen) == sorted(epochs(ordering, 1)[24 if last_batch == "drop" else 16 :])


def test_each_of_dalis_shards_has_buckets_of_its_own():
    values, seen = np.arange(101.0), []
    ordering = Ordering(101, True, buckets=Buckets(values, 4))
    for shard in range(3):
        schedule = EpochSchedule(Shards(ordering, shard, 3, pad=True), 4, 34)
        requests = [schedule.request(Step(shard, 0, start)) for start in range(0, 34, 4)]
        runs = sorted(sorted(it.indices[it.valid].tolist()) for it in requests if it.valid.any())
        seen += (own := [index for run in runs for index in run])
        assert own == sorted(own)
    assert sorted(seen) == list(range(101))
