"""The engine on a fake device: order, bounds on bytes, errors at their own step, mending, and closing."""

import contextlib
import gc
import random
import threading
import time
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali import SampleError, fn, pipeline_def
from raydali.batch import Batch
from raydali.engine.engine import Engine, Settings
from raydali.errors import DeviceError, OperatorError
from raydali.graph.functions import function_of
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from support.fake_device import FakeDevice, Script, doubled

ROWS = 4
DELAYS = dict.fromkeys(("read", "decode", "draw"), 0.002)


@contextlib.contextmanager
def started(script, sizes, device=None, last=lambda node: node, replace=False, **options):
    """An engine that has been given groups of so many steps, and those groups."""
    program = program_of(pipeline_def(lambda: last(doubled(script)))(batch_size=ROWS))
    schedule = rank_schedule(program.ordering(), 0, 1, ROWS)
    chosen = Settings(2, schedule.ordering if replace else None, **options)
    with contextlib.closing(Engine(program, device or FakeDevice(), chosen)) as engine:
        groups, serial = [], 0
        for size in sizes:
            steps = [Step(0, 0, ROWS * step) for step in range(serial, serial + size)]
            groups.append(engine.submit(serial, list(map(schedule.request, steps))))
            serial += size
        yield engine, groups


def outcomes(engine, groups, window=3):
    """Each step's numbers or error. As a loader does, it wants only a few groups at a time."""
    for at, group in enumerate(groups):
        for later in groups[at : at + window]:
            if not later.is_wanted:
                engine.want(later)
        result = group.future.result(timeout=60)
        for step in range(len(group.requests)):
            yield result.errors[step] if step in result.errors else result.batch(0, step).data.tolist()


def expected(step):
    return list(range(2 * ROWS * step, 2 * ROWS * (step + 1), 2))


def settle(script, stage):
    """Waits until a stage has gone as far as it will."""
    count = -1
    while count != (count := script.count(stage)) or not count:
        time.sleep(0.1)


SAMPLES = st.sets(st.integers(0, 60), max_size=3)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    sizes=st.lists(st.integers(1, 4), min_size=1, max_size=8),
    faults=st.fixed_dictionaries(dict.fromkeys(("missing", "broken", "irregular", "corrupt"), SAMPLES)),
    queue_bytes=st.sampled_from([1, 200, 1 << 20]),
    window=st.integers(1, 4),
    last=st.sampled_from(
        [lambda x: x, fn.pad, lambda x: fn.python_function(x, function=lambda y: y // (y >= 0))]
    ),
)
def test_each_step_gets_its_own_bytes_or_its_own_error(seed, sizes, faults, queue_bytes, window, last):
    script, device = Script(seed, DELAYS, **faults), FakeDevice(seed)
    with started(script, sizes, device, last, queue_bytes=queue_bytes) as (engine, groups):
        found = list(outcomes(engine, groups, window))
    for step, outcome in enumerate(found):
        own = {kind: [n for n in samples if n // ROWS == step] for kind, samples in faults.items()}
        if own["broken"] and not own["missing"]:
            assert isinstance(outcome, KeyError)
        elif bad := own["missing"] or own["corrupt"]:
            assert isinstance(outcome, SampleError)
            assert (outcome.index, outcome.name) == (min(bad), f"number {min(bad)}")
        else:
            assert outcome == expected(step)
    assert device.most_taken <= device.lanes


def test_each_operator_runs_in_its_own_stage():
    with started(script := Script(), [2, 2]) as (engine, groups):
        list(outcomes(engine, groups))
    stages = {"read": "read", "decode": "prepare", "draw": "launch", "parameter": "launch"}
    assert script.threads == {name: {f"raydali-{stage}"} for name, stage in stages.items()}


def test_only_the_rows_that_failed_are_computed_again():
    script = Script(irregular={5}, corrupt={10})
    with started(script, [4], replace=True) as (engine, groups):
        found = list(outcomes(engine, groups))
    substitute = int(groups[0].requests[2].indices[2])
    assert found == [expected(0), expected(1), [16, 18, 2 * substitute, 22], expected(3)]
    assert sorted(script.calls["decode"]) == sorted([list(range(16)), [5], [10], [substitute]])
    assert {step: list(rows) for step, rows in groups[0].result.replaced.items()} == {2: [2]}


@pytest.mark.parametrize("whole", [False, True])
def test_a_users_function_is_called_by_step_and_leaves_the_rest_merged(whole):
    calls = []

    def last(node):
        return fn.python_function(node, function=lambda x: calls.append(x) or x, batch_processing=whole)

    with started(script := Script(), [4], last=last) as (engine, groups):
        assert list(outcomes(engine, groups)) == list(map(expected, range(4)))
    assert (len(calls), script.calls["draw"]) == (4 if whole else 16, [list(range(16))])


def test_what_follows_a_function_on_the_host_is_merged_again():
    calls = []

    class Seen(Op, name="_test.seen"):
        numbers: DataNode

        def run(self, context):
            calls.append(context.batch_size)
            return context.input(self.numbers)

    def last(node):
        return function_of(Seen)(fn.python_function(node.cpu(), function=abs))

    with started(Script(), [4], last=last) as (engine, groups):
        assert list(outcomes(engine, groups)) == list(map(expected, range(4)))
    assert calls == [4 * ROWS]


def test_parameters_are_worked_out_for_many_groups_at_once():
    with started(script := Script(), [1] * 9) as (engine, groups):
        assert list(outcomes(engine, groups, window=1)) == list(map(expected, range(9)))
    assert list(map(len, script.calls["parameter"])) == [ROWS, 8 * ROWS]


class _Refusing(Op, name="_test.refusing"):
    """A parameter that is out of range at step 5."""

    def run(self, context):
        if 5 * ROWS in context.request.positions:
            raise OperatorError("it is out of range")
        return Batch.from_dense(context.request.positions * 0)


def test_a_parameter_that_fails_for_a_later_step_fails_only_that_step():
    with started(Script(), [1] * 9, last=lambda node: node + function_of(_Refusing)()) as (engine, groups):
        found = list(outcomes(engine, groups, window=1))
    assert "out of range" in str(found.pop(5))
    assert found == [expected(step) for step in range(9) if step != 5]


@pytest.mark.parametrize("queued", [1, 3, 10])
def test_stages_run_as_far_ahead_as_their_bytes_allow_though_nothing_is_wanted(queued):
    script = Script(width=1000)
    with started(script, [1] * 40, queue_bytes=queued * ROWS * 8000) as (engine, groups):
        settle(script, "read")
        counts = [script.count(stage) // ROWS for stage in ("read", "decode", "draw")]
        assert counts == [2 * queued, queued, 0]
        assert list(outcomes(engine, groups)) == list(map(expected, range(40)))


def test_groups_that_are_never_wanted_hold_up_no_other():
    with started(script := Script(width=1000), [1] * 6, queue_bytes=1) as (engine, groups):
        settle(script, "read")
        assert list(outcomes(engine, groups[4:])) == [expected(4), expected(5)]


def test_one_slow_pass_does_not_keep_later_ones_from_the_cores():
    released, seen = threading.Event(), set()

    def stall(number):
        seen.add(int(number))
        if len(seen) > 20:
            released.set()
        return released.wait(60) if number == 4 else True

    program = pipeline_def(lambda: fn.python_function(fn.readers.dataset(source=range(99)), function=stall))
    schedule = rank_schedule((program := program_of(program(batch_size=4))).ordering(), 0, 1, 4)
    with contextlib.closing(Engine(program, FakeDevice(), Settings())) as engine:
        groups = [engine.submit(step, [schedule.request(Step(0, 0, 4 * step))]) for step in range(8)]
        assert list(outcomes(engine, groups)) == [[True] * 4] * 8


@pytest.mark.parametrize("seed", range(5))
def test_a_failure_of_the_device_costs_only_the_step_that_meets_it_alone(seed):
    with started(Script(), [3] * 10, FakeDevice(seed, failures=0.3)) as (engine, groups):
        found = list(outcomes(engine, groups))
    assert all(isinstance(it, DeviceError) or it == expected(step) for step, it in enumerate(found))
    assert sum(isinstance(it, list) for it in found) > 20


@pytest.mark.parametrize("seed", range(12))
def test_it_closes_at_any_moment_and_leaves_nothing(seed):
    moment, before = random.Random(seed), set(threading.enumerate())
    script = Script(seed, DELAYS, irregular={9}, missing={30})
    with started(
        script, [2] * 12, beside_trainer=True, last=lambda x: fn.python_function(x, function=abs)
    ) as (engine, groups):
        for group in groups[: moment.randrange(12)]:
            engine.want(group)
        engine.drop(moment.choice(groups))
        with engine.generators.lent():
            time.sleep(moment.random() * 0.02)
    assert all(group.future.done() for group in groups)
    assert not [thread for thread in set(threading.enumerate()) - before if "worker" not in thread.name]
    gc.disable()
    try:
        gone = weakref.ref(engine)
        del engine, groups
        group = None
        assert gone() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("slow", "named"), [("read", "read"), ("decode", "other"), ("draw", "other")])
def test_the_wait_is_laid_to_the_stage_that_held_the_batch_up(slow, named):
    with started(Script(delays={slow: 0.1}), [1] * 8, FakeDevice(delay=0)) as (engine, groups):
        list(outcomes(engine, groups))
    read, total = (
        sum(group.result.counters[f"awaited.{name}"] for group in groups) for name in ("read", "total")
    )
    assert (read > total / 2) == (named == "read")
