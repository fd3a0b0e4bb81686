"""How many steps go in a call, and how many are in flight."""

import itertools

import pytest
import ray

from raydali.actors.pacing import Pace
from raydali.actors.pool import Pool
from raydali.actors.producer import LoaderOptions
from support.clusters import shared_ray  # noqa: F401
from support.loading import Stream, by_step, numbered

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


@pytest.fixture
def calls(shared_ray, monkeypatch):  # noqa: F811
    """Gives a pool the wavering pace of a GPU. Lists each call's steps, expected groups and faults."""
    made, sizes, call = [], itertools.cycle([3, 4, 4, 2, 3]), Pool._call

    def note(pace, *_):
        pace.group = next(sizes)
        pace.foreseen = 3 * pace.group

    def noted_call(pool, member, tickets, expected=()):
        groups = [[request.iteration for request in requests] for requests in expected]
        made.append(([it.request.iteration for it in tickets], groups, any(it.faults for it in tickets)))
        call(pool, member, tickets, expected)

    monkeypatch.setattr(Pace, "note", note)
    monkeypatch.setattr(Pool, "_call", noted_call)
    return made


def test_what_an_actor_is_told_to_expect_is_told_once_and_comes_true(calls):
    with Stream(by_step(numbered)) as stream:
        assert stream.numbers(200) == list(range(200))
    expected = [group for _, groups, _ in calls for group in groups if group[0] < 200]
    assert len(expected) > 30
    assert expected == [steps for steps, _, _ in calls if steps in expected]


def test_a_step_under_suspicion_is_not_blamed_for_reading_ahead(calls):
    with Stream(by_step(numbered)) as stream:
        assert stream.numbers(30) == list(range(30))
        ray.kill(*stream.loader.actor_handles)
        assert stream.numbers(200) == list(range(30, 230))
    assert {bool(groups) for _, groups, is_retry in calls if is_retry} == {False}
    assert any(groups for _, groups, _ in calls[-10:])
