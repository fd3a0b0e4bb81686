"""Runs one image operator, whose further inputs and arguments may vary by sample or by frame."""

import functools
from dataclasses import dataclass

import numpy as np

from support.oracle import arguments_for, check, feed
from support.running import run


@dataclass
class PerFrame:
    """An argument with an array for each sample, whose first axis counts its frames."""

    samples: list


def call(name, samples, *inputs, layout="HWC", **arguments):
    """The definition that applies an operator. Each of `inputs` is a list of samples, or a `PerFrame`."""

    def define(dali, device):
        def node(value, device="cpu"):
            if isinstance(value, PerFrame):
                return dali.fn.per_frame(feed(dali, value.samples, "", device))
            return feed(dali, value, "", device)

        ragged = {key: node(value) for key, value in arguments.items() if isinstance(value, PerFrame | list)}
        operator = functools.reduce(getattr, name.split("."), dali.fn)
        further = [node(value, device) for value in inputs]
        outputs = operator(
            feed(dali, samples, layout, device), *further, **arguments_for(dali, arguments) | ragged
        )
        return tuple(outputs) if isinstance(outputs, list) else outputs

    return define


def apply(device, name, samples, *inputs, **arguments):
    """The samples of raydali's first output."""
    return run(lambda dali: call(name, samples, *inputs, **arguments)(dali, device), len(samples), seed=1)[0]


def compare(device, name, samples, *inputs, tolerance=0, **arguments):
    """The CPU must be within `tolerance` of DALI, and the GPU must equal the CPU."""
    check(call(name, samples, *inputs, **arguments), len(samples), device, tolerance * (device == "cpu"))


def noise(shapes, dtype=np.uint8, seed=0):
    """Samples whose values span their type's range, or -255 to 255 for floats."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return [rng.uniform(-255, 255, shape).astype(dtype) for shape in shapes]
    return [rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True) for shape in shapes]


def names(value):
    """A test id for arguments."""
    return ",".join(value) or "defaults" if isinstance(value, dict) else None
