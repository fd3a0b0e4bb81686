"""How many steps go in a call, and how many are in flight."""

import pytest

from raydali.actors.pacing import Pace
from raydali.actors.producer import LoaderOptions

MB = 1 << 20


def settled(seconds, step_bytes, merges_on_gpu=True, **options):
    pace = Pace(8, 2, LoaderOptions(**options))
    for _ in range(6):
        pace.note(seconds, step_bytes, merges_on_gpu)
    return pace


@pytest.mark.parametrize("seconds", [0.0001, 0.01, 0.04, 1])
@pytest.mark.parametrize("megabytes", [4, 76, 150, 270])
def test_what_is_in_flight_stays_within_a_gigabyte(seconds, megabytes):
    pace = settled(seconds, megabytes * MB)
    assert 3 * pace.group <= pace.depth() <= 1024 // megabytes


def test_only_quick_steps_that_are_drawn_in_place_share_a_large_pass():
    assert settled(0.04, 76 * MB).group == 4
    for pace in (
        settled(1, 76 * MB),
        settled(0.01, 76 * MB, merges_on_gpu=False),
        settled(0.01, 76 * MB, gpu_memory_limit=8 << 30),
    ):
        assert (pace.group, pace.foreseen, pace.depth()) == (1, 0, 10)


@pytest.mark.parametrize("prefetch", [1, 2, 7, 100])
def test_prefetch_bounds_all_that_is_in_flight(prefetch):
    pace = settled(0.0001, 4 * MB, prefetch=prefetch)
    assert pace.group <= pace.depth() + pace.foreseen == prefetch
