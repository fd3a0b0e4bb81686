"""External sources, and functions in NumPy, PyTorch and JAX."""

import itertools

import jax
import numpy as np
import pytest
import torch

import raydali
from raydali import DistributedIterator, Pipeline, fn, pipeline_def, types
from raydali.errors import ArgumentError, OperatorError, RaydaliError
from raydali.plugin.jax.fn import jax_function
from raydali.plugin.pytorch import DALIGenericIterator
from raydali.plugin.pytorch.fn import torch_python_function
from support.running import assert_same, real_dali, run, run_dali

BATCHES = [np.arange(start, start + 3, dtype=np.int32) for start in (0, 3, 6)]


def sourced(source, dali=raydali, settings=None, **arguments):
    def define():
        nodes = dali.fn.external_source(source, **arguments)
        return tuple(nodes) if "num_outputs" in arguments else nodes

    return dali.pipeline_def(define, batch_size=3, num_threads=1, device_id=None, **(settings or {}))()


def values(steps):
    return [step[0]["x"].tolist() for step in steps]


def by_sample(info):
    if info.idx_in_epoch >= 7:
        raise StopIteration
    return np.int32([info.idx_in_epoch, info.idx_in_batch, info.iteration, info.epoch_idx])


def by_batch(info):
    if info.iteration == 2:
        raise StopIteration
    return [np.full(row, info.iteration + 10 * info.epoch_idx, np.uint8) for row in (1, 2, 3)]


def generate():
    yield from BATCHES


class Rewinding:
    def __iter__(self):
        self.left = list(BATCHES)
        return self

    def __next__(self):
        if not self.left:
            iter(self)
            raise StopIteration
        return self.left.pop(0)


SOURCES = {
    "sample function": lambda: (by_sample, {"batch": False}),
    "batch function": lambda: (by_batch, {"batch_info": True}),
    "step number": lambda: (lambda step: BATCHES[0] + step, {}),
    "no argument": lambda: (lambda: BATCHES[1], {}),
    "list": lambda: (BATCHES, {}),
    "quiet cycle": lambda: (BATCHES, {"cycle": True}),
    "raising cycle": lambda: (generate, {"cycle": "raise"}),
    "generator": lambda: (generate(), {}),
    "rewinding iterator": lambda: (Rewinding(), {}),
    "samples": lambda: (list(np.arange(12).reshape(6, 2)), {"batch": False, "cycle": "raise"}),
    "short batch": lambda: ([BATCHES[0], BATCHES[1][:2]], {"cycle": "raise"}),
    "two outputs": lambda: (
        [(b, b / 2) for b in BATCHES],
        {"num_outputs": 2, "cycle": "quiet"},
    ),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_external_sources_and_their_epochs_equal_dalis(kind):
    def events(dali):
        source, arguments = SOURCES[kind]()
        pipeline, found = sourced(source, dali, **arguments), []
        for _ in range(9):
            try:
                found.append([[(s.dtype, s.tolist()) for s in map(np.array, out)] for out in pipeline.run()])
            except StopIteration:
                found.append(None)
                pipeline.reset()
        return found

    assert events(raydali) == events(real_dali())


@pytest.mark.parametrize("size", [-1, 9, 100])
@pytest.mark.parametrize("kind", ["raising cycle", "rewinding iterator"])
def test_a_source_ends_an_iterators_epoch_and_prefetching_loses_nothing(kind, size):
    source, arguments = SOURCES[kind]()
    steps = DALIGenericIterator(sourced(source, **arguments), ["x"], size, actors=0)
    assert [values(steps) for _ in range(3)] == [np.array(BATCHES).tolist()] * 3


def test_reset_in_mid_epoch_begins_a_functions_next_epoch():
    steps = DALIGenericIterator(sourced(by_sample, batch=False), ["x"], actors=0)
    next(steps)
    assert [rows[0] for rows in values(steps.reset().reset())] == [[0, 0, 0, 1], [3, 0, 1, 1]]


def test_a_function_is_sharded_and_resumed_by_distributed_iterator():
    def rank(number):
        pipeline = sourced(lambda info: info.idx_in_epoch * 10, batch=False)
        return DistributedIterator(pipeline, ["x"], rank=number, world_size=2, size=12, actors=0)

    first, second = rank(0), rank(1)
    assert next(iter(first))["x"].tolist() == [0, 20, 40]
    second.load_state_dict(first.state_dict())
    assert [batch["x"].tolist() for batch in second] == [[70, 90, 110]]


def test_an_iterable_fills_distributed_iterators_epochs_or_says_that_it_cannot():
    batches = DistributedIterator(sourced(generate, cycle="raise"), ["x"], size=9, actors=0)
    assert [[batch["x"][0] for batch in batches] for _ in range(3)] == [[0, 3, 6]] * 3
    with pytest.raises(RaydaliError, match="ran out at step 3"):
        list(DistributedIterator(sourced(generate), ["x"], size=12, actors=0))


@pytest.mark.parametrize("kind", ["quiet cycle", "raising cycle", "rewinding iterator", "samples"])
@pytest.mark.parametrize("steps", [1, 3, 4, 5])
def test_a_checkpoint_resumes_an_iterable(kind, steps):
    def events(pipeline, count):
        for _ in range(count):
            try:
                yield pipeline.run()[0].as_array().tolist()
            except StopIteration:
                yield pipeline.reset()

    (source, arguments), (again, _) = SOURCES[kind](), SOURCES[kind]()
    first = sourced(source, **arguments)
    list(events(first, steps))
    resumed = sourced(again, settings={"checkpoint": first.checkpoint()}, **arguments)
    assert list(filter(None, events(resumed, 9)))[:5] == list(filter(None, events(first, 9)))[:5]


@pytest.mark.parametrize("make", [lambda: (generate, True), lambda: (generate(), False)])
def test_an_iterable_keeps_its_place_in_a_takeover_or_a_close(make):
    source, cycle = make()
    old = DALIGenericIterator(sourced(source, cycle=cycle), ["x"], actors=0)
    steps = [next(old)]
    new = DALIGenericIterator(old, ["x"], actors=0)
    steps.append(next(new))
    new.close()
    assert values([*steps, next(new)]) == np.array(BATCHES).tolist()


def test_big_endian_arrays_arrive_in_this_machines_order(device):
    pipeline = sourced(lambda _: np.array([1, 2, 258], ">u2"), dtype=types.UINT16, device=device)
    assert next(DALIGenericIterator(pipeline, ["x"], actors=0))[0]["x"].tolist() == [1, 2, 258]


def test_a_reused_buffer_is_copied():
    def overwrite(buffer):
        for number in itertools.count():
            buffer[:] = number
            yield buffer

    for buffer in np.zeros(1), torch.zeros(1):
        assert sourced(overwrite(buffer), batch=False).run()[0].as_array().tolist() == [[0], [1], [2]]


def test_fed_data_sets_the_batch_size_of_the_whole_graph(device):
    with Pipeline(batch_size=4) as pipeline:
        noise = fn.random.uniform()
        fed = fn.external_source(name="x", device=device, dtype=types.INT32, repeat_last=True)
        pipeline.set_outputs(fed * 2, noise)
    with pytest.raises(OperatorError, match="has no data"):
        pipeline.run()
    for inputs, expected in (
        ({"x": torch.tensor(BATCHES[1]).to(device.replace("gpu", "cuda"))}, [6, 8, 10]),
        ({}, [6, 8, 10]),
        ({"x": [5]}, [10]),
    ):
        doubled, noise = pipeline.run(**inputs)
        assert (doubled.as_cpu().as_array().tolist(), len(noise)) == (expected, len(expected))
    with pytest.raises(ArgumentError, match="named ones: 'x'"):
        pipeline.run(y=[1])


def test_iter_setup_feeds_an_iterator():
    class Fed(Pipeline):
        batches = iter(BATCHES)

        def define_graph(self):
            self.node = raydali.ops.ExternalSource()()
            return self.node

        def iter_setup(self):
            self.feed_input(self.node, next(self.batches))

    assert values(DALIGenericIterator(Fed(3), ["x"])) == np.array(BATCHES).tolist()
    with pytest.raises(ArgumentError, match="only in this process"):
        DALIGenericIterator(Fed(3), ["x"], actors=1)


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (5, {}, "function or an iterable"),
        (by_batch, {"cycle": True}, "can start again"),
        (BATCHES, {"batch_info": True}, "`batch_info` needs"),
        (BATCHES, {"dtype": types.FLOAT}, "`dtype` is FLOAT, but output 0 is int32"),
        (BATCHES, {"ndim": 2}, "`ndim` is 2"),
        (BATCHES, {"layout": "HWC"}, "does not suit"),
        (BATCHES, {"num_outputs": 2}, "tuple of 2"),
        ([np.zeros(4)], {}, "gave 4 samples, but this step has 3"),
        ([[None, None, None]], {}, "Expected numbers, bytes or one string"),
        ([np.ones(3, np.longdouble)], {}, "up to 64 bits"),
        ([[np.zeros(1), np.zeros((1, 1)), np.zeros(1)]], {}, "one dtype and rank"),
    ],
)
def test_bad_sources_are_named(source, arguments, message):
    with pytest.raises(RaydaliError, match=f"external_source.*{message}"):
        sourced(source, **arguments).run()


@pytest.mark.parametrize(("layout", "expected"), [(None, "HW"), ("XY", "XY")])
def test_what_another_pipeline_returned_keeps_its_layout(layout, expected):
    samples = np.arange(24).reshape(3, 2, 4)
    (made,) = sourced([samples], layout="HW").run()
    for source, batch in (
        ([made], True),
        (lambda step: list(made), True),
        (list(made), False),
        (lambda info: made[info.idx_in_batch], False),
    ):
        (found,) = sourced(source, batch=batch, layout=layout).run()
        assert (found.layout(), found.as_array().tolist()) == (expected, samples.tolist())


@pytest.mark.parametrize("whole", [False, True])
def test_python_function_equals_dalis_and_may_write_to_its_input(image_folder, device, whole):
    def change(image, label):
        image[0] = 7
        return image[::2, ::-1].copy(), label + 1

    def change_all(images, labels):
        return tuple(map(list, zip(*map(change, images, labels), strict=True)))

    def define(dali, device="cpu"):
        files, labels = dali.fn.readers.file(file_root=str(image_folder))
        inputs = dali.fn.decoders.image(files), labels
        if device == "gpu":
            inputs = [node.gpu() for node in inputs]
        options = {"function": change_all if whole else change, "batch_processing": whole, "num_outputs": 2}
        return tuple(dali.fn.python_function(*inputs, **options, output_layouts=["HWC", ""]))

    reference = run_dali if device == "cpu" else run
    assert_same(run(lambda dali: define(dali, device), 4), reference(define, 4))


def grid(device):
    return fn.external_source([np.arange(24, dtype=np.float32).reshape(2, 3, 4)], layout="HW", device=device)


def test_functions_leave_their_input_as_it_was(device):
    def define(_):
        before = grid(device)
        return torch_python_function(before, function=lambda xs: [x.mul_(2).T for x in xs]), before

    doubled, before = run(define, 2)
    assert np.array_equal(doubled, 2 * np.array(before).transpose(0, 2, 1))
    assert np.ravel(before).tolist() == list(range(24))


def test_jax_function_takes_whole_batches_and_keeps_layouts(device):
    @jax_function(num_outputs=2)
    @jax.jit
    def split(batch, offset):
        return batch[:, ::-1] + offset[:, None, None], batch.sum(axis=(1, 2))

    @jax_function
    def where(batch):
        return batch * 0 + (next(iter(batch.devices())).platform == device)

    @pipeline_def(batch_size=2)
    def define():
        return *split(grid(device), fn.external_source([np.float32([0, 100])])), where(grid(device))

    flipped, sums, placed = (output.as_cpu() for output in define().run())
    assert (flipped.layout(), flipped.at(1)[0, 0], sums.as_array().tolist()) == ("HW", 120, [66, 210])
    assert placed.as_array().all()


@pytest.mark.parametrize(
    ("operator", "error", "message"),
    [
        (jax_function(lambda x: x[:1]), OperatorError, "has 1 samples, but the batch has 2"),
        (jax_function(lambda x: (x, x)), OperatorError, "`num_outputs` is 1"),
        (lambda x: jax_function(abs, sharding=1), ArgumentError, "`sharding` is not supported"),
        (lambda x: fn.python_function(x, function=lambda x: None), OperatorError, "NoneType"),
        (lambda x: fn.python_function(x, function=lambda x: next(iter(()))), OperatorError, "StopIteration"),
        (lambda x: fn.python_function(x, function=lambda x: 1 // 0), ZeroDivisionError, "zero"),
    ],
)
def test_bad_functions_are_named(operator, error, message):
    with pytest.raises(error, match=message):
        run(lambda _: operator(grid("cpu")), 2)
