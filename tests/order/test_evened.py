"""The epoch's end without padding."""

from hypothesis import given
from hypothesis import strategies as st

from raydali.order.evened import EvenedSchedule
from raydali.order.ordering import Ordering
from raydali.order.schedule import Step, rank_schedule


@given(st.integers(1, 100), st.integers(1, 5), st.integers(1, 6), st.data())
def test_each_position_comes_once_and_no_rank_runs_short(length, ranks, batch_size, data):
    start = data.draw(st.integers(0, length - 1))
    plain = [rank_schedule(Ordering(length), rank, ranks, batch_size, "partial") for rank in range(ranks)]
    schedules = [EvenedSchedule(**vars(schedule)) for schedule in plain]
    step, positions = Step(0, 0, start), []
    for _ in range(plain[0].steps_left(start)):
        assert sorted(positions) == list(range(start, step.delivered))
        for request in (schedule.request(step) for schedule in schedules):
            positions.extend(request.positions[request.valid].tolist())
            assert request.valid.sum() >= min(batch_size // 2, (length - start) // ranks, 2)
        step = schedules[0].after(step)
    assert (step, sorted(positions)) == (Step(0, 1), list(range(start, length)))
