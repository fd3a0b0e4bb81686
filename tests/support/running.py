"""Runs one graph definition through raydali's engine, or through real DALI."""

import contextlib
import dataclasses
import importlib
import types

import numpy as np
import pytest

import raydali
from raydali.cuda.device import choose_gpu
from raydali.engine.device import borrowed_lane, open_device
from raydali.engine.engine import Engine, Settings
from raydali.operators.values import move
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of


def compute(program, request, gpu=None, settings=None, memory=None):
    """One step, and none ahead of it: its outputs on the host, its replaced rows and its counters."""
    settings = dataclasses.replace(
        settings or Settings(), queue_bytes=0
    )  # The cores take nothing from the GPU.
    with contextlib.closing(Engine(program, open_device(gpu, memory), settings)) as engine:
        engine.want(group := engine.submit(0, [request]))
        result = group.future.result()
        if result.errors:
            raise result.errors[0]
        with borrowed_lane(engine.device):
            outputs = [move(result.batch(number, 0), False) for number in range(len(result.pieces))]
    return types.SimpleNamespace(
        outputs=outputs, replaced=result.replaced.get(0, {}), counters=result.counters
    )


def run(define, batch_size, *, epoch=0, threads=2, **settings):
    """The first batch of `define(raydali)`: for each output, a list of NumPy samples."""
    program = program_of(raydali.pipeline_def(lambda: define(raydali))(batch_size=batch_size, **settings))
    schedule = rank_schedule(program.ordering(program.length or batch_size), 0, 1, batch_size)
    gpu = choose_gpu(0) if program.graph.uses_gpu else None
    result = compute(program, schedule.request(Step(0, epoch)), gpu, Settings(threads))
    return [[np.array(batch.sample(row)) for row in range(len(batch))] for batch in result.outputs]


def real_dali() -> types.ModuleType:
    pytest.importorskip("nvidia.dali", reason="DALI, the oracle, is not installed")
    return importlib.import_module("nvidia.dali")


def run_dali(define, batch_size, **settings):
    """The first batch of `define(nvidia.dali)` on the CPU, in the form that `run` returns."""
    dali = real_dali()
    make = dali.pipeline_def(lambda: define(dali), batch_size=batch_size, num_threads=1, **settings)
    return [[np.array(sample) for sample in output] for output in make(device_id=None).run()]


def assert_same(ours, theirs, tolerance=0):
    """Compares two results of `run`: shapes and dtypes exactly, values within `tolerance`."""
    for number, (our_output, their_output) in enumerate(zip(ours, theirs, strict=True)):
        for row, (our, their) in enumerate(zip(our_output, their_output, strict=True)):
            where = f"output {number}, sample {row}"
            assert (our.shape, our.dtype) == (their.shape, their.dtype), where
            if tolerance:
                np.testing.assert_allclose(
                    our.astype(float), their.astype(float), 0, tolerance, err_msg=where
                )
            else:
                np.testing.assert_array_equal(our, their, where)
