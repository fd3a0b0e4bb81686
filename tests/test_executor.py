"""However the executor arranges its work, each step gets the bytes that it would get alone."""

import gc
import importlib
import threading
import weakref

import numpy as np
import pytest

from raydali import SampleError, counters, fn, pipeline_def
from raydali.engine.executor import Executor, Settings
from raydali.engine.forecasts import Forecasts
from raydali.engine.passes import Recipient
from raydali.order.ordering import Ordering
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from support.images import encode, picture, write_files
from support.loading import digest, on_host
from support.running import ToHost

BAD = 9


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    contents = [encode(picture(20 + seed, 50 - seed, seed)) for seed in range(14)]
    contents[BAD] = contents[BAD][:-100]
    return write_files(tmp_path_factory.mktemp("files"), contents)


class WithRoom(Recipient):
    """Has each output written to a buffer of its own."""

    def room_for(self, number, count, dtype, on_gpu):
        return importlib.import_module("cupy" if on_gpu else "numpy").empty(count, dtype)


def outcomes(files, device, last_operator, replace, recipient=ToHost, expected=slice(0)):
    """Six steps over the end of an epoch: computed together, and computed alone."""

    @pipeline_def(batch_size=4)
    def cropping():
        encoded, labels = fn.readers.file(files=files)
        return last_operator(fn.decoders.image_random_crop(encoded, device=device)), labels

    program = program_of(cropping())
    schedule, steps = rank_schedule(program.ordering(), 0, 1, 4, "partial"), [Step(0, 0)]
    while len(steps) < 6:
        steps.append(schedule.after(steps[-1]))
    requests = [schedule.request(step) for step in steps]
    settings = Settings(substitutes=schedule.ordering if replace else None)
    executor = Executor(program, 0 if device == "gpu" else None, settings)
    executor.expect(requests[expected])
    together = executor.run_together([(request, recipient()) for request in requests])
    alone = [executor.run_together([(request, ToHost())])[0] for request in requests]
    executor.close()
    return together, alone


@pytest.mark.parametrize("last_operator", [fn.flip, fn.pad], ids=["per-sample", "whole-batch"])
@pytest.mark.parametrize("recipient", [ToHost, WithRoom])
def test_steps_computed_together_equal_steps_computed_alone(files, device, last_operator, recipient):
    together, alone = outcomes(files, device, last_operator, replace=True, recipient=recipient)
    assert [list(result.replaced) for result in together] == [[], [], [BAD % 4], [], [], []]
    for ours, expected in zip(together, alone, strict=True):
        assert ours.counters["samples"] == expected.counters["samples"]
        for output, expected_output in zip(ours.outputs, expected.outputs, strict=True):
            np.testing.assert_array_equal(output.shapes, expected_output.shapes)
            np.testing.assert_array_equal(on_host(output), expected_output.data)


@pytest.mark.gpu
@pytest.mark.parametrize("expected", [slice(None), slice(1, 3)], ids=["rightly", "wrongly"])
def test_steps_that_were_expected_get_the_same_bytes(files, expected):
    together, alone = outcomes(files, "gpu", fn.flip, replace=True, expected=expected)
    assert [digest(result.outputs) for result in together] == [digest(result.outputs) for result in alone]


def test_an_error_stays_with_its_own_step(files, device):
    together, _ = outcomes(files, device, fn.flip, replace=False, expected=slice(None))
    assert [isinstance(outcome, SampleError) for outcome in together] == [step == 2 for step in range(6)]
    assert together[2].name == files[BAD]


def test_a_closed_executor_lets_go_of_its_dataset_without_a_garbage_collection(files):
    program = program_of(pipeline_def(lambda: fn.readers.file(files=files), batch_size=4)())
    executor = Executor(program, None, Settings())
    executor.close()
    gc.disable()
    try:
        gone = weakref.ref(executor)
        del executor
        assert gone() is None
    finally:
        gc.enable()


def test_a_forecast_is_worked_out_once_and_only_for_its_own_request():
    schedule, begun = rank_schedule(Ordering(100, True), 0, 1, 4), threading.Event()
    request, other = schedule.request(Step(0, 0)), schedule.request(Step(0, 1))

    def work(request):
        begun.set()
        counters.count("calls", 1)
        return request.indices.tolist()

    forecasts = Forecasts()
    forecasts.begin(request, work)
    forecasts.begin(schedule.request(Step(0, 0)), work)
    assert begun.wait(60)
    with counters.collecting() as totals:
        taken = [forecasts.take(it) for it in (other, request, request)]
    forecasts.close()
    assert (taken, totals["calls"]) == ([None, request.indices.tolist(), None], 1)
