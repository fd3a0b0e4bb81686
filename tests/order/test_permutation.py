"""The keyed permutation is one, at every size, and is even."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydali.order.draws import derive_key
from raydali.order.ordering import Ordering
from raydali.order.permutation import permute

keys = st.integers(0, 2**64 - 1)


def assert_even(counts):
    """Pearson's test, at five standard deviations."""
    counts = np.asarray(counts, float).ravel()
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    assert abs(statistic - freedom) < 5 * np.sqrt(2 * freedom)


@pytest.mark.parametrize("power", range(19))
def test_lengths_around_a_power_of_two_are_permuted(power):
    for length in range(max(2**power - 1, 1), 2**power + 2):
        order = permute(np.arange(length), length, derive_key(length))
        np.testing.assert_array_equal(np.sort(order), np.arange(length))


@given(st.integers(20, 62), st.integers(-1, 1), keys)
def test_huge_lengths_stay_in_range_without_collisions(power, offset, key):
    length = 2**power + offset
    order = permute(np.r_[0:500, length - 500 : length], length, key)
    assert len(set(order.tolist())) == 1000
    assert 0 <= order.min() < length // 10
    assert length - length // 10 < order.max() < length


@given(st.integers(1, 3000), keys, st.data())
def test_a_position_does_not_depend_on_those_asked_with_it(length, key, data):
    positions = np.array(data.draw(st.lists(st.integers(0, length - 1), min_size=1)))
    whole = permute(np.arange(length), length, key)
    np.testing.assert_array_equal(permute(positions, length, key), whole[positions])


@pytest.mark.parametrize("position", [-1, 10])
def test_a_position_outside_the_range_is_refused(position):
    with pytest.raises(ValueError, match="outside"):
        permute(np.array([position]), 10, 0)


def test_every_order_of_five_samples_is_equally_likely():
    seen = Counter(tuple(permute(np.arange(5), 5, derive_key(n)).tolist()) for n in range(6000))
    assert_even([seen[order] for order in itertools.permutations(range(5))])


@pytest.mark.parametrize("length", [17, 255, 256, 257, 513])
def test_any_sample_is_equally_likely_at_a_position_and_after_a_neighbour(length):
    pairs = np.array([permute(np.arange(2), length, derive_key(length, n)) for n in range(20 * length)])
    assert_even(np.bincount(pairs[:, 0], minlength=length))
    assert_even(np.bincount((pairs[:, 1] - pairs[:, 0]) % length, minlength=length)[1:])


def test_a_ranks_strided_share_of_a_sorted_dataset_is_well_mixed():
    length = 1_281_167
    share = Ordering(length, shuffle=True).indices(0, 0, np.arange(3, length, 64))
    assert_even(np.bincount(share * 1000 // length))


def test_seeds_and_epochs_give_unrelated_orders():
    ordering, positions = Ordering(10_000, shuffle=True), np.arange(10_000)
    orders = [ordering.indices(seed, epoch, positions) for seed in range(3) for epoch in range(3)]
    correlations = np.corrcoef([positions, *orders])
    assert np.abs(correlations - np.eye(10)).max() < 0.05
