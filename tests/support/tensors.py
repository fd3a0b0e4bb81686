"""Checks tensor operators, layouts included: the CPU against real DALI, and the GPU against the CPU."""

import inspect
import warnings

import numpy as np

import raydali
from raydali.cuda.device import choose_gpu
from raydali.engine.engine import Settings
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from support.oracle import feed
from support.running import compute, real_dali

BATCH = 4
RAGGED = [(6, 7, 3), (9, 5, 3), (4, 4, 3), (5, 11, 3)]


def numbers(shapes, dtype=np.float32, low=0, high=100, seed=0):
    """One random sample for each shape. One shape alone stands for a whole batch of it."""
    rng = np.random.default_rng(seed)
    shapes = shapes if isinstance(shapes, list) else [shapes] * BATCH
    return [np.asarray(rng.uniform(low, high, shape)).astype(dtype) for shape in shapes]


def outputs_of(library, case, inputs, device="cpu", batch_size=BATCH, **settings):
    """Runs `case(library, *nodes)` on one batch, and gives each output's samples and layout.

    `inputs` holds, by the names of the case's parameters, samples or a pair of samples and a layout. Those
    whose names end in "_host" stay there.
    """

    def node(name):
        samples, layout = inputs[name] if isinstance(inputs[name], tuple) else (inputs[name], "")
        return feed(library, samples, layout, "cpu" if name.endswith("_host") else device)

    def define():
        outputs = case(library, *map(node, list(inspect.signature(case).parameters)[1:]))
        return tuple(outputs) if isinstance(outputs, list) else outputs

    pipeline = library.pipeline_def(define, batch_size=batch_size, num_threads=1, device_id=None, **settings)
    if library is raydali:
        return [
            ([np.array(out.sample(row)) for row in range(len(out))], out.layout) for out in _first(pipeline())
        ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [([np.array(sample) for sample in out], out.layout()) for out in pipeline().run()]


def _first(pipeline):
    """Computes one batch, and none ahead of it."""
    program, size = program_of(pipeline), pipeline.batch_size
    request = rank_schedule(program.ordering(size), 0, 1, size).request(Step(0, 0))
    return compute(program, request, choose_gpu(0) if program.graph.uses_gpu else None, Settings(2)).outputs


def samples_of(case, inputs=None, device="cpu", **settings):
    """What raydali gives: for each output, a list of samples."""
    return [samples for samples, _ in outputs_of(raydali, case, inputs, device, **settings)]


def check(case, inputs, device, rtol=0, atol=0, **settings):
    ours = outputs_of(raydali, case, inputs, device, **settings)
    theirs = outputs_of(raydali if device == "gpu" else real_dali(), case, inputs, **settings)
    for number, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        assert our[1] == their[1], f"the layout of output {number}"
        assert_samples(our[0], their[0], rtol, atol, f"output {number}")


def assert_samples(ours, expected, rtol=0, atol=0, where=""):
    for our, their in zip(ours, map(np.asarray, expected), strict=True):
        assert (our.shape, our.dtype) == (their.shape, their.dtype), where
        if rtol or atol:
            np.testing.assert_allclose(our.astype(float), their.astype(float), rtol, atol, err_msg=where)
        else:
            np.testing.assert_array_equal(our, their, where)


def source_of(case):
    """A test id for a lambda."""
    if not callable(case):
        return None
    return " ".join(inspect.getsourcelines(case)[0][0].partition(": ")[2].split())[:70]
