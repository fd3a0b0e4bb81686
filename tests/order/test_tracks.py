"""The order of streaming=True."""

from dataclasses import replace

import numpy as np
import pytest

from raydali.order.buckets import Buckets
from raydali.order.mixtures import Blend, Mixture, Passes
from raydali.order.ordering import Ordering
from raydali.order.schedule import Step, rank_schedule
from raydali.order.shards import Shards
from raydali.order.tracks import Tracks


def streamed(sizes, count=None, mixed=None):
    starts = np.append(0, np.cumsum(sizes))
    return Ordering(int(starts[-1]), True, windows=Tracks.over(count, mixed, int(starts[-1]), starts))


def mix_of(parts, weights, length):
    sizes = np.concatenate(parts)
    stream = Blend(tuple(Passes(sum(part)) for part in parts), weights).windowed(
        lambda *arguments: Tracks.over(None, *arguments), None, np.append(0, sizes.cumsum())
    )
    return Ordering(length, True, mixture=Mixture(stream, length))


def epoch_of(ordering, epoch=0, seed=1):
    return ordering.indices(seed, epoch, np.arange(ordering.length))


def blocks_fetched(shares, size):
    return sum(len(np.unique(share // size)) for share in shares)


@pytest.mark.parametrize("seed", range(40))
def test_each_sample_comes_once_an_epoch(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, rng.choice([2, 30, 3000]), rng.integers(1, 40))
    ordering = streamed(sizes, rng.choice([None, 1, 7, 40, 1000]), rng.choice([None, 1, 500, 10**15]))
    order = epoch_of(ordering, seed)
    assert np.array_equal(np.sort(order), np.arange(sum(sizes)))
    some = rng.integers(0, len(order), 20)
    assert np.array_equal(ordering.indices(1, seed, some), order[some])


def test_the_order_is_a_stored_format():
    ordering = streamed([50, 7, 120, 23])
    assert ordering.description == {
        "length": 200,
        "shuffle": True,
        "weights": None,
        "tracks": 6,
        "track_window": 32,
        "blocks": "5e59d14d423920b616f8a6690f4860c2",
    }
    assert epoch_of(ordering, 2, seed=7)[[0, 1, 2, 3, 4, 5, 6, 7, 100, 199]].tolist() == [
        3,
        145,
        2,
        114,
        69,
        77,
        11,
        150,
        40,
        164,
    ]
    assert [ordering.substitute(7, 2, 100, attempt) for attempt in (1, 2, 9)] == [39, 39, 93]
    assert streamed([10**5] * 10**4).indices(7, 2, np.array([0, 1, 1536, 10**9 - 1])).tolist() == [
        544000000,
        869400002,
        544000008,
        173099990,
    ]
    assert epoch_of(mix_of([[200, 100], [30, 20]], (2, 1), 100), 5)[:10].tolist() == [
        306,
        55,
        250,
        174,
        328,
        109,
        10,
        57,
        270,
        179,
    ]
    bucketed = replace(ordering, buckets=Buckets(np.arange(200.0) % 17, 12, tracks=ordering.tracks))
    assert epoch_of(bucketed)[:12].tolist() == [141, 73, 39, 58, 3, 107, 158, 90, 38, 194, 54, 123]
    shapes = [(1, 100), (10, 1000), (1000, 1000), (4000, 1000), (10**4, 1000), (10**5, 1000)]
    assert [streamed([size] * count).tracks for count, size in shapes] == [3, 192, 384, 768, 1536, 3072]


@pytest.mark.parametrize("ranks", [2, 8, 64])
def test_ranks_share_hardly_any_block(ranks):
    """Here each block holds several tracks."""
    order = epoch_of(streamed([1000] * 100), ranks)
    assert blocks_fetched([order[rank::ranks] for rank in range(ranks)], 1000) < 100 + ranks


def test_tracks_read_blocks_from_their_fronts_and_in_a_fresh_order():
    ordering = streamed([100] * 2000)
    first, second = epoch_of(ordering), epoch_of(ordering, 1)
    assert (first[:384] % 100).max() < 32
    assert len(np.intersect1d(first[:384] // 100, second[:384] // 100)) < 120
    track = first[5::384]
    assert (np.diff(track) != 1).mean() > 0.8
    assert max(len(np.unique(track[at : at + 32] // 100)) for at in range(len(track))) <= 3


@pytest.mark.parametrize(("each", "shards"), [(2, 1), (50, 20), (1280, 1000)])
def test_a_batch_of_classes_stored_in_order_holds_many(each, shards):
    order = epoch_of(streamed([1000 * each // shards] * shards))
    batches = np.sort(order[: len(order) // 256 * 256].reshape(-1, 256) // each)
    assert (np.diff(batches) > 0).sum(axis=1).mean() > 200


def test_a_stand_in_is_among_what_its_track_has_just_read():
    ordering = streamed([1000] * 50)
    order = epoch_of(ordering)
    for position in range(384 * 32, 50_000, 997):
        recent = order[position::-384][:32]
        assert {ordering.substitute(1, 0, position, attempt) for attempt in range(1, 9)} <= set(recent)


def test_buckets_leave_each_sample_with_its_rank():
    plain, values = streamed([1000] * 50 + [77]), np.random.default_rng(0).random(50_077)
    ordering = replace(plain, buckets=Buckets(values, 256, tracks=plain.tracks))
    before, after = epoch_of(plain), epoch_of(ordering)
    for rank in range(8):
        assert np.array_equal(np.sort(before[rank::8]), np.sort(after[rank::8]))
    assert values[after[: 195 * 256]].reshape(-1, 256).std(axis=1).mean() < values.std() / 8
    assert ordering.substitute(1, 0, 1003, 1) in after[768:1024][3::8]


def test_a_stand_in_is_from_its_bucket_where_that_has_one_sample_of_each_track():
    plain = streamed([1000] * 50)
    ordering = replace(plain, buckets=Buckets(np.arange(50_000.0) % 97, 128, tracks=plain.tracks))
    order = epoch_of(ordering)
    found = {ordering.substitute(1, 0, 1003, attempt) for attempt in range(1, 9)} - {order[1003]}
    assert found and found <= set(order[896:1024][3::8])


def test_a_mix_keeps_its_proportions_its_passes_and_its_ranks():
    ordering = mix_of([[1000] * 64, [1000] * 16], (1, 1), 32_000)
    order = np.concatenate([epoch_of(ordering, epoch) for epoch in range(4)])
    assert abs((order[:12_800] < 64_000).reshape(-1, 256).mean(axis=1) - 0.5).max() < 0.12
    large = order[order < 64_000][:63_000]
    assert len(np.unique(large)) == len(large)
    assert np.ptp(np.bincount(order[order >= 64_000] - 64_000)) <= 2
    first = order[:31_000]
    assert blocks_fetched([first[rank::4] for rank in range(4)], 1000) <= 80


@pytest.mark.parametrize("count", [3, 4, 7])
def test_dalis_shards_keep_to_tracks(count):
    ordering = streamed([1000] * 20 + [5])
    parts = [Shards(replace(ordering, shards=count), shard, count) for shard in range(count)]
    found = [part.request(Step(0, 0), len(part.span(0)), 0).indices for part in parts]
    assert np.array_equal(np.sort(np.concatenate(found)), np.arange(20_005))
    assert np.array_equal(found[1][:2000], epoch_of(ordering, seed=0)[1::count][:2000])


def test_ranks_that_share_tracks_are_told(caplog):
    rank_schedule(streamed([1000] * 50), 0, 24, 16)
    rank_schedule(streamed([1000] * 50, count=400), 0, 40, 16)
    assert not caplog.text
    rank_schedule(streamed([1000] * 50), 0, 40, 16)
    assert "fetched up to 5 times" in caplog.text and "`tracks`" in caplog.text
