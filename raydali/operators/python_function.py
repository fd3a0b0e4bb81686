"""`fn.python_function`, and the base of the operators that call PyTorch or JAX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, Literal

from raydali.batch import Array, Batch
from raydali.counters import timed
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.foreign import batch_of, delivered, outputs_in
from raydali.operators.generators import Seed
from raydali.operators.selection import is_text
from raydali.operators.user_code import call_each, call_once
from raydali.tensors import TensorCPU, TensorGPU


class UserFunction(Op):
    """An operator that calls the user's function.

    Args:
        inputs: What the function is called with.
        device: Where the function's arrays live. By default the GPU if an input is there, else the host.
        function: Must be pure, since steps run in any order, on several threads, and again after a crash.
            It may draw from `random`, `numpy.random` and `torch`, which are seeded for each sample.
        num_outputs: How many arrays the function returns. With 0, or with `preserve=True`, it is called
            although no output depends on it, as for printing.
        output_layouts: The layout of all outputs, or a list that may leave the last ones without.
    """

    inputs: Sequence[DataNode] = ()
    _: KW_ONLY
    device: Literal["cpu", "gpu"] | None = None
    function: Callable[..., Any]
    num_outputs: int = 1
    output_layouts: str | Sequence[str] | None = None

    variadic = True
    runs_user_code = gives_text = True

    @property
    def output_count(self) -> int:
        return self.num_outputs

    def check(self) -> None:
        self.require_within("num_outputs", 0)
        if isinstance(self.output_layouts, tuple):
            self.output_layouts += ("",) * (self.num_outputs - len(self.output_layouts))
        self.require_length("output_layouts", *{1, self.num_outputs})

    def input_batches(self, context: Context) -> list[Batch]:
        """The inputs on the function's device, but text on the host."""
        return [
            (context.host if is_text(context.peek(node)) else context.input)(node) for node in self.inputs
        ]

    def call(self, *arguments: Any) -> Sequence[Any]:
        """The function's outputs, one by one."""
        try:
            result = self.function(*arguments)
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise OperatorError("the function raised StopIteration.") from error
        if result is None and not self.num_outputs:
            return []
        if self.num_outputs == 1 and not isinstance(result, tuple):
            return [result]
        return outputs_in(result, self.num_outputs)

    def batches_of(self, outputs: Sequence[Any], context: Context) -> tuple[Batch, ...]:
        layouts = self.constant("output_layouts") or ("",)
        batches = [batch_of(output, layouts[number % len(layouts)]) for number, output in enumerate(outputs)]
        for number, batch in enumerate(batches):
            if len(batch) != context.batch_size:
                raise OperatorError(
                    f"output {number} has {len(batch)} samples, but the batch has {context.batch_size}."
                )
        return delivered(batches, context.on_gpu)


class PythonFunction(UserFunction, name="python_function"):
    """Calls a function on NumPy arrays, or on CuPy arrays where it runs on a GPU. It may write to them.

    Text reaches it as `str`, and a `str` that it returns is text.

    Args:
        batch_processing: Calls it once a batch, with a list of samples for each input, and expects such lists
            back. By default it is called once a sample.
    """

    _: KW_ONLY
    batch_processing: bool = False

    @property
    def sees_whole_batch(self) -> bool:
        return self.batch_processing

    def run(self, context: Context) -> tuple[Batch, ...]:
        inputs = self.input_batches(context)

        def call_on(rows: range) -> Sequence[Any]:
            return self.call(*(self._samples(batch.part(rows)) for batch in inputs))

        def work(seed: Seed | None) -> tuple[Batch, ...]:
            if self.batch_processing:
                return self.batches_of(call_once(context, seed, call_on), context)
            samples = [self._samples(batch) for batch in inputs]
            results = call_each(context, seed, lambda row: self.call(*(column[row] for column in samples)))
            return self.batches_of(list(zip(*results, strict=True)), context)

        return context.generators.run(timed("user")(work))

    def _samples(self, batch: Batch) -> list[Any]:
        if batch.is_text:
            return batch.texts()
        return self.wrap(batch.with_data(batch.data.copy()).samples())

    def wrap(self, arrays: list[Array]) -> list[Any]:
        """Samples as the function takes them."""
        return arrays


class DlTensorPythonFunction(PythonFunction, name="dl_tensor_python_function"):
    """Calls a function on arrays that any library's `from_dlpack` takes, on the right stream.

    It returns arrays of any library, or DLPack capsules of finished arrays on its own device.

    Args:
        batch_processing: Calls it once a batch, with a list of samples for each input, and expects such lists
            back. With False it is called once a sample.
    """

    _: KW_ONLY
    batch_processing: bool = True

    tuning_hints = frozenset({"synchronize_stream"})

    def batches_of(self, outputs: Sequence[Any], context: Context) -> tuple[Batch, ...]:
        def opened(value: Any) -> Any:
            if type(value).__name__ == "PyCapsule":
                return (TensorGPU if context.on_gpu else TensorCPU)(value)
            return value

        lists = [
            list(map(opened, output)) if isinstance(output, list | tuple) else output for output in outputs
        ]
        return super().batches_of(lists, context)
