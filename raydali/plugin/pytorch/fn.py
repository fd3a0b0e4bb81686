"""`torch_python_function`."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any

import torch

from raydali.batch import Array, Batch
from raydali.graph.functions import multi_output_function_of
from raydali.integrations.torch.iterator import to_torch
from raydali.operators.context import Context
from raydali.operators.python_function import PythonFunction

__all__ = ["torch_python_function"]


class TorchPythonFunction(PythonFunction, name="torch_python_function"):
    """Calls a function on `torch.Tensor`s, without gradients. It may write to them.

    Args:
        batch_processing: Calls it once a batch, with a list of samples for each input, and expects such lists
            back. With False it is called once a sample.
    """

    _: KW_ONLY
    batch_processing: bool = True

    def run(self, context: Context) -> tuple[Batch, ...]:
        with torch.no_grad():
            if not context.on_gpu:
                return super().run(context)
            from raydali.cuda.lane import current_lane

            lane = current_lane()
            with torch.cuda.stream(torch.cuda.ExternalStream(lane.stream.ptr, lane.device)):
                return super().run(context)

    def wrap(self, arrays: list[Array]) -> list[Any]:
        return list(map(to_torch, arrays))


torch_python_function = multi_output_function_of(TorchPythonFunction)
