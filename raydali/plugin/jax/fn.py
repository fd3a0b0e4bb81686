"""`jax_function`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax

from raydali.batch import Batch
from raydali.counters import timed
from raydali.errors import ArgumentError, DeviceError
from raydali.graph.functions import outputs_of
from raydali.integrations.jax_arrays import outside_mesh, to_jax
from raydali.operators.context import Context
from raydali.operators.python_function import UserFunction
from raydali.operators.user_code import call_once

__all__ = ["jax_function"]


class JaxFunction(UserFunction, name="jax_function"):
    """Calls a function on whole batches as `jax.Array`s. The samples of an input must have one shape.

    Text is a list of `str`.
    """

    sees_whole_batch = True

    def run(self, context: Context) -> tuple[Batch, ...]:
        inputs = self.input_batches(context)
        device = None
        if context.on_gpu:
            from raydali.cuda.lane import current_lane

            current_lane().wait()
            device = _jax_gpu(current_lane().device)
        device = device or jax.local_devices(backend="cpu")[0]

        def call_on(rows: range) -> Sequence[Any]:
            parts = [batch.part(rows) for batch in inputs]
            return self.call(*(it.texts() if it.is_text else to_jax(it.dense(), device) for it in parts))

        with outside_mesh(), jax.default_device(device), timed("user"):
            outputs = context.generators.run(lambda seed: call_once(context, seed, call_on))
            batches = list(self.batches_of(jax.block_until_ready(outputs), context))
        if self.output_layouts is None:
            for number, (source, batch) in enumerate(zip(inputs, batches, strict=False)):
                if source.ndim == batch.ndim and not batch.is_text:
                    batches[number] = replace(batch, layout=source.layout)
        return tuple(batches)


def _jax_gpu(gpu: int) -> Any:
    """JAX's device for this process's GPU of that number."""
    for device in jax.local_devices():
        if device.platform == "gpu" and device.local_hardware_id == gpu:
            return device
    raise DeviceError(
        f"The pipeline runs on GPU {gpu}, but JAX has only {jax.local_devices()}. Install JAX's CUDA "
        "plugin, or keep the pipeline on the CPU."
    )


def jax_function(
    function: Callable[..., Any] | None = None,
    num_outputs: int = 1,
    output_layouts: str | Sequence[str] | None = None,
    sharding: None = None,
    device: str | None = None,
    preserve: bool = True,
) -> Any:
    """Turns a JAX function of whole batches into an operator. Put it outside `jax.jit` and `jax.vmap`.

    Args:
        function: Takes and returns arrays whose first axis counts the samples. It must be pure.
        num_outputs: How many arrays it returns.
        output_layouts: The layout of all outputs, or of each. By default an output has that of the input
            with its number, if their dimensions agree.
        sharding: Not supported, since pipelines do not run in lockstep.
        device: "cpu" or "gpu". By default the GPU if an input is there.
        preserve: Has no effect.
    """
    if sharding is not None:
        raise ArgumentError(
            "jax_function: `sharding` is not supported, since each pipeline computes its batches at its own "
            "pace. Work across devices belongs in the training step."
        )
    arguments = {"num_outputs": num_outputs, "output_layouts": output_layouts, "device": device}
    if function is None:
        return functools.partial(jax_function, **arguments)  # type: ignore[arg-type]

    @functools.wraps(function, updated=())
    def operator(*inputs: Any) -> Any:
        return outputs_of(JaxFunction.create(*inputs, function=function, **arguments))

    return operator
