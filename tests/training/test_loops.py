"""The rules by which loops move through epochs."""

import gc
import threading
import weakref
from itertools import islice

import pytest

from raydali import RaydaliError
from support.numbered import iterate, numbers


@pytest.fixture(scope="module")
def epochs():
    with iterate(12, 4) as batches:
        orders = [numbers(batches) for _ in range(6)]
    assert len({tuple(order) for order in orders}) == 6
    return orders


@pytest.fixture
def batches():
    with iterate(12, 4) as batches:
        yield batches


def state_after(steps, epoch):
    with iterate(12, 4) as batches:
        batches.set_epoch(epoch)
        numbers(islice(batches, steps))
        return batches.state_dict()


@pytest.mark.parametrize("steps", [2, 3, None], ids=["left by break", "stopped at len", "run out"])
def test_a_later_loop_starts_the_next_epoch(batches, epochs, steps):
    for epoch in range(3):
        assert numbers(islice(batches, steps)) == epochs[epoch][: 4 * (steps or 3)]
        assert batches.epoch == epoch


def test_a_peek_uses_no_epoch_unless_it_follows_another(batches, epochs):
    for epoch in range(2):
        assert numbers(islice(batches, 1)) == epochs[epoch][:4]
        assert (numbers(batches), batches.epoch) == (epochs[epoch], epoch)
    assert [numbers(islice(batches, 1)) for _ in range(4)] == [epochs[epoch][:4] for epoch in (2, 2, 3, 4)]


def test_a_peek_keeps_a_loaded_position(batches, epochs):
    batches.load_state_dict(state_after(1, epoch=2))
    next(iter(batches))
    batches.set_epoch(2)
    assert numbers(batches) == epochs[2][4:]


def test_an_epoch_of_one_step_is_used_by_a_loop_that_runs_out():
    with iterate(4, 4) as batches:
        assert [(len(list(batches)), batches.epoch) for _ in range(3)] == [(1, 0), (1, 1), (1, 2)]


def test_iter_alone_changes_nothing(batches, epochs):
    loop = iter(batches)
    first = numbers(islice(loop, 1))
    assert iter(batches) is not loop
    assert first + numbers(loop) == epochs[0]
    waiting = iter(batches)
    batches.set_epoch(4)
    assert numbers(waiting) == epochs[4]


def test_a_new_loop_retires_older_ones_loudly(batches, epochs):
    finished, running, unstarted, newest = (iter(batches) for _ in range(4))
    list(finished)
    next(running)
    first = numbers(islice(newest, 1))
    for loop in running, unstarted, running:
        with pytest.raises(RaydaliError, match=r"retired.*make two iterators"):
            next(loop)
    assert list(finished) == []
    assert first + numbers(newest) == epochs[1]


def test_set_epoch_repeats_an_epoch(batches, epochs):
    next(iter(batches))
    for _ in range(2):
        batches.set_epoch(0)
        assert numbers(batches) == epochs[0]
    assert numbers(batches) == epochs[1]


def test_set_epoch_leaves_the_running_loop_alone(batches, epochs):
    loop = iter(batches)
    next(loop)
    batches.set_epoch(5)
    assert (batches.epoch, numbers(loop)) == (5, epochs[0][4:])
    assert numbers(batches) == epochs[5]


def test_set_epoch_keeps_a_position_just_loaded_inside_that_epoch(batches, epochs):
    batches.load_state_dict(state_after(1, epoch=2))
    assert (batches.epoch, len(batches)) == (2, 3)
    batches.set_epoch(2)
    batches.set_epoch(2)
    assert batches.state_dict() == state_after(1, epoch=2)
    assert numbers(batches) == epochs[2][4:]
    batches.set_epoch(2)
    assert numbers(batches) == epochs[2]


def test_set_epoch_to_another_epoch_forgets_a_loaded_position(batches, epochs):
    batches.load_state_dict(state_after(1, epoch=2))
    batches.set_epoch(3)
    batches.set_epoch(2)
    assert numbers(batches) == epochs[2]


def test_a_state_saved_after_the_last_step_starts_the_next_epoch(batches, epochs):
    batches.load_state_dict(state_after(3, epoch=2))
    assert (batches.epoch, numbers(batches)) == (3, epochs[3])


def test_a_refused_state_changes_nothing(batches, epochs):
    with pytest.raises(RaydaliError, match="length was 13"):
        batches.load_state_dict(iterate(13, 4).state_dict())
    assert numbers(batches) == epochs[0]


def test_batches_are_the_callers_own_even_after_close(epochs):
    with iterate(12, 4, sample_info=True) as batches:
        for batch in batches:
            assert type(batch) is dict
            for array in batch.values():
                array[...] = 0
        batches.set_epoch(0)
        kept = list(batches)
        list(batches)
    assert numbers(kept) == epochs[0]


def test_a_closed_iterator_refuses_loops_but_keeps_its_state(batches):
    loop = iter(batches)
    next(loop)
    batches.close()
    batches.close()
    for use in lambda: next(loop), lambda: list(batches), lambda: batches.scale(1):
        with pytest.raises(RaydaliError, match="closed"):
            use()
    assert (batches.state_dict()["delivered"], batches.actor_handles) == (4, [])


def test_an_iterator_closes_when_its_last_loop_is_dropped(epochs):
    before = set(threading.enumerate())
    batches = iterate(12, 4)
    loop, reference = iter(batches), weakref.ref(batches)
    gc.disable()
    try:
        del batches
        assert numbers(islice(loop, 2)) == epochs[0][:8]
        started = set(threading.enumerate()) - before
        del loop
        assert reference() is None
    finally:
        gc.enable()
    assert started
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()
