"""How many steps go in a group, how many groups are in flight, and what an actor is told of them."""

import pickle

import numpy as np
import pytest
import ray

from raydali.actors.options import LoaderOptions
from raydali.batch import Batch
from raydali.engine.results import Piece, Result
from raydali.loading.window import Window
from support.clusters import shared_ray  # noqa: F401
from support.loading import Stream, by_step, numbered

MB = 1 << 20


class OnGpu:
    def __init__(self, nbytes):
        self.nbytes = nbytes


def settled(seconds, step_bytes, transport="ipc", file_bytes=0, **options):
    """A window after many groups, and how many groups it keeps in flight."""
    window = Window(LoaderOptions(**options), on_gpu=True)
    for _ in range(12):
        piece = Piece(Batch(OnGpu(window.steps * step_bytes), np.empty((0, 0))), 0, ())
        result = Result([[piece]], seconds=window.steps * seconds, queued_bytes=window.steps * file_bytes)
        window.note(result, window.steps, transport)
    groups = 0
    while window.has_room(groups, groups * window.steps, engines=1):
        groups += 1
    return window, groups


@pytest.mark.parametrize("seconds", [0.0001, 0.01, 0.04, 1])
@pytest.mark.parametrize(("megabytes", "slots"), [(4, 3), (76, 3), (150, 3), (255, 2), (270, 3), (570, 2)])
def test_outputs_are_bounded_and_reading_runs_ahead_however_slow_the_steps(seconds, megabytes, slots):
    window, groups = settled(seconds, megabytes * MB)
    assert window.steps <= window.most_steps
    assert window.most_steps * megabytes * window.wanted(1) <= 1152
    assert groups > window.wanted(1) == slots


def test_only_quick_steps_that_are_written_in_place_share_a_large_group():
    assert settled(0.04, 76 * MB)[0].steps == 5
    for window, _ in (
        settled(1, 76 * MB),
        settled(0.01, 76 * MB, "object_store"),
        settled(0.01, 76 * MB, gpu_memory_limit=8 << 30),
    ):
        assert window.steps == 1


@pytest.mark.parametrize(
    ("megabytes", "steps", "slots"), [(76, 5, 3), (190, 2, 3), (255, 2, 2), (300, 1, 3), (2000, 1, 2)]
)
def test_large_steps_give_up_a_slot_to_share_a_pass(megabytes, steps, slots):
    window, _ = settled(0.01, megabytes * MB)
    assert (window.steps, window.wanted(1)) == (steps, slots)


def test_slots_are_no_larger_than_the_groups_that_large_files_allow():
    window, _ = settled(0.001, 15 * MB, file_bytes=100 * MB)
    assert window.steps == window.most_steps == 2


@pytest.mark.parametrize("prefetch", [1, 2, 7, 100])
def test_prefetch_bounds_all_that_is_in_flight(prefetch):
    window, groups = settled(0.0001, 4 * MB, prefetch=prefetch)
    assert prefetch - window.steps < groups * window.steps <= prefetch


@pytest.fixture
def orders(shared_ray, monkeypatch):  # noqa: F811
    sent, dumps = [], pickle.dumps

    def noting(value, *arguments, **keywords):
        if type(value).__name__ == "Order":
            sent.append(value)
        return dumps(value, *arguments, **keywords)

    monkeypatch.setattr(pickle, "dumps", noting)
    return sent


def test_what_an_actor_is_told_is_to_come_is_told_once_and_comes_true(orders):
    with Stream(by_step(numbered)) as stream:
        assert stream.numbers(600) == list(range(600))
    told = [
        (serial, len(requests)) for order in orders for serial, requests in order.upcoming if serial < 600
    ]
    assert len(told) > 10
    assert told == [group for order in orders if (group := (order.serial, len(order.requests))) in told]


def test_a_group_under_suspicion_is_not_blamed_for_working_ahead(orders):
    with Stream(by_step(numbered)) as stream:
        assert stream.numbers(30) == list(range(30))
        ray.kill(*stream.loader.actor_handles)
        assert stream.numbers(900) == list(range(30, 930))
    serials = [order.serial for order in orders]
    retries = [order for at, order in enumerate(orders) if order.serial in serials[:at]]
    assert {bool(order.upcoming) for order in retries} == {False}
    assert any(order.upcoming for order in orders[-5:])
