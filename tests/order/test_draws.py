"""The counter-based random numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydali.order.draws import Draws, derive_key, philox


def joined(words):
    """Pairs of 32-bit words in hexadecimal, low word first, as 64-bit numbers."""
    numbers = [int(word, 16) for word in words.split()]
    return [np.uint64(low | high << 32) for low, high in zip(numbers[::2], numbers[1::2], strict=True)]


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # The known answers for Philox-4x32-10 that its authors publish with Random123.
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
    ],
)
def test_philox_gives_the_known_answers(counter, key, expected):
    assert list(philox(*joined(key), *joined(counter))) == [int(word) for word in joined(expected)]


@given(st.integers(0, 2**64 - 1), st.lists(st.integers(0, 2**62), min_size=1), st.integers(0, 9))
def test_a_number_depends_only_on_its_key_position_and_place(key, positions, start):
    whole = Draws(key, np.array(positions)).uniform(12)
    alone = Draws(key, np.array(positions[-1:])).uniform(3, start)
    np.testing.assert_array_equal(alone[0], whole[-1, start : start + 3])


def test_uniform_numbers_are_even_and_independent():
    numbers = Draws(derive_key("test"), np.arange(50_000)).uniform(4)
    assert 0 <= numbers.min() < numbers.max() < 1
    assert np.abs(np.sort(numbers.ravel()) - np.linspace(0, 1, numbers.size)).max() < 0.005
    with_next_position = np.hstack([numbers[:-1], numbers[1:]])
    assert np.abs(np.corrcoef(with_next_position.T) - np.eye(8)).max() < 0.02


def test_normal_numbers_have_the_right_moments():
    numbers = Draws(derive_key("test"), np.arange(100_000)).normal(2)
    np.testing.assert_allclose([(numbers**power).mean() for power in (1, 2, 3, 4)], [0, 1, 0, 3], atol=0.06)


def test_keys_tell_their_parts_apart():
    assert (
        len({derive_key(*parts) for parts in [(1, 1), (2, 0), (11,), (1, 11), (11, 1), (2**64 + 1, 1)]}) == 6
    )
