"""A pipeline as the class of Ray Data's `map_batches`."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, Literal, NamedTuple

import numpy as np

from raydali.actors.options import LoaderOptions
from raydali.batch import Batch, HostArray
from raydali.errors import ArgumentError, OperatorError, RaydaliError
from raydali.graph.arguments import conform
from raydali.loading.closing import Closer
from raydali.loading.delivery import OpenMemory, cupy_memory, deliveries_of
from raydali.loading.outputs import converted, output_names, ragged_names
from raydali.loading.producer import LocalProducer
from raydali.loading.ranks import given_device, gpu_of, launcher_gpu
from raydali.loading.setup import setup_of
from raydali.operators.external import ExternalSource
from raydali.operators.readers.reader import Reader
from raydali.order.external import lone_turn
from raydali.order.schedule import Request
from raydali.pipeline import Pipeline, graph_of

__all__ = ["PipelineMapper"]

Framework = Literal["numpy", "torch", "jax"]
_STEPS_WRITTEN = 2
"""The steps whose outputs may be computed while `predict` works on the one before them."""


class PipelineMapper:
    """Runs a pipeline on the columns of each of Ray's batches, inside Ray's own worker.

    Each `fn.external_source(name=...)` takes the column of its name. The result has the columns that
    `predict` returns, and those that the pipeline did not take. To run a model, override `predict`.

    - Without a subclass the result is the pipeline's outputs: pass `fn_constructor_kwargs={"pipeline": ...}`.
    - Later steps load while `predict` runs, so make Ray's batch several steps long. The last may be short.
    - It takes the worker's GPU and `num_cpus` threads, unless the pipeline sets `num_threads`.
    - A `SampleError`'s `index` is its row in Ray's batch. Random draws depend on how Ray deals out the rows.

    Args:
        pipeline: What to run. A batch of Ray's is cut into steps of the pipeline's `batch_size`.
        output_map: A name for each of the pipeline's outputs, unless it returns a dict.
        framework: Whose arrays `predict` gets. "numpy" gives CuPy's for outputs on a GPU.
        ragged: The outputs whose samples may differ in shape. Each is a list of arrays.
        device: Where GPU operators run: a GPU's number, "cuda:N" or "cpu". By default the worker's GPU.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        output_map: Sequence[str] | None = None,
        *,
        framework: Framework = "numpy",
        ragged: str | Sequence[str] | None = None,
        device: Any = None,
    ) -> None:
        _require_named_sources(pipeline)
        setup = setup_of(pipeline)
        graph, self._batch_size = setup.program.graph, setup.batch_size
        self._sources = setup.program.external_sources
        self._names = output_names(output_map, setup)
        self._ragged = ragged_names(ragged, self._names)
        self._arrays = _arrays_of(conform("framework", framework, Framework))
        self._rows_seen = 0
        device = given_device(device, setup.device_id)
        gpu = gpu_of(device, launcher_gpu) if graph.uses_gpu else None
        with ExitStack() as resources:
            self._memory = None
            if gpu is not None and setup.program.has_gpu_output:
                self._memory = resources.enter_context(closing(self._arrays.open_memory(gpu)))
            options = LoaderOptions(actors=0, threads=setup.threads or _reserved_cores())
            self._producer = resources.enter_context(
                closing(LocalProducer(setup.program, gpu, options, None))
            )
            self._closer = Closer(self, resources.pop_all().close)

    def predict(self, batch: dict[str, Any]) -> Mapping[str, Any]:
        """Turns one step's outputs, each on its device, into columns: arrays or lists with a row a sample."""
        return batch

    def __call__(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        if not self._closer.is_open:
            raise RaydaliError("This mapper is closed. Make a new one.")
        with closing(self._steps(self._requests(columns))) as steps:
            parts = [_host_columns(self.predict(batch), rows) for batch, rows in steps]
        taken = {source.name for source in self._sources}
        kept = {name: column for name, column in columns.items() if name not in taken}
        for part in (part for part in parts if part.keys() != parts[0].keys()):
            raise OperatorError(f"`predict` returned the columns {list(parts[0])}, and then {list(part)}.")
        return kept | {name: _joined([part[name] for part in parts]) for name in (parts or [{}])[0]}

    def close(self) -> None:
        """Ends the threads and frees their memory, as dropping the mapper does."""
        self._closer()

    def _requests(self, columns: Mapping[str, Any]) -> list[Request]:
        """A request for each step, with the sources fed for it."""
        if not isinstance(columns, Mapping):
            raise ArgumentError(
                f'Expected a dict of columns, but got a {type(columns).__name__}. Use batch_format="numpy".'
            )
        for source in (source for source in self._sources if source.name not in columns):
            raise ArgumentError(f"{source} has no column of its name. The columns are {list(columns)}.")
        count, requests = max(len(columns[str(source.name)]) for source in self._sources), []
        for start in range(0, count, self._batch_size):
            rows = np.arange(start, min(start + self._batch_size, count))
            turn = lone_turn(len(rows))
            for source in self._sources:
                try:
                    source.feed(columns[str(source.name)][start : start + len(rows)], turn=turn)
                except OperatorError as error:
                    raise OperatorError(f"Column {source.name!r}: {error}") from None
            requests.append(Request(0, 0, self._rows_seen + rows, rows, np.ones(len(rows), bool), turn=turn))
        self._rows_seen += count
        return requests

    def _steps(self, requests: list[Request]) -> Generator[tuple[dict[str, Any], int], None, None]:
        """Each step's outputs and its number of rows. The engine meanwhile works on those that follow."""
        producer = self._producer
        tickets = deque(producer.submit(int(request.positions[0]), [request]) for request in requests)
        try:
            producer.dispatch(_STEPS_WRITTEN, most_steps=1)
            for request in requests:
                (delivery,) = deliveries_of(producer.collect(tickets[0]), [request], self._memory)
                producer.discard(tickets.popleft())
                producer.dispatch(_STEPS_WRITTEN, most_steps=1)
                if isinstance(delivery, BaseException):
                    raise delivery
                if self._memory is not None:
                    self._memory.hand_over([output.data for output in delivery.outputs if output.on_gpu])
                yield self._converted(delivery.outputs), len(request.positions)
        finally:
            for ticket in tickets:
                producer.discard(ticket)

    def _converted(self, outputs: list[Batch]) -> dict[str, Any]:
        _, dense, samples = self._arrays
        return {
            name: converted(
                name, [batch], self._ragged, lambda _, it: dense(it[0]), lambda it: samples(it[0])
            )
            for name, batch in zip(self._names, outputs, strict=True)
        }


class _Arrays(NamedTuple):
    """How a framework takes a batch."""

    open_memory: OpenMemory
    dense: Callable[[Batch], Any]
    samples: Callable[[Batch], list[Any]]


def _arrays_of(framework: Framework) -> _Arrays:
    if framework == "torch":
        from raydali.integrations.torch.iterator import TorchMemory, tensor_of, tensors_of

        return _Arrays(TorchMemory, lambda batch: tensor_of(batch.dense()), tensors_of)
    if framework == "jax":
        from raydali.integrations.jax_arrays import samples_to_jax, to_jax

        return _Arrays(cupy_memory, lambda batch: to_jax(batch.dense()), samples_to_jax)
    return _Arrays(cupy_memory, Batch.dense, Batch.samples)


def _require_named_sources(pipeline: Pipeline) -> None:
    operators = graph_of(pipeline).operators
    sources = [op for op in operators if isinstance(op, Reader | ExternalSource)]
    advice = 'Take each column with fn.external_source(name="column"), and no `source`.'
    if not sources:
        raise ArgumentError(f"The pipeline's outputs depend on no column. {advice}")
    for op in sources:
        if not isinstance(op, ExternalSource) or op.source is not None or op.name is None:
            raise ArgumentError(f"Ray Data brings the samples, so {op} cannot. {advice}")


def _reserved_cores() -> int | None:
    """Ray sets this variable to a worker's `num_cpus`."""
    count = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(count), 1) if count.isdecimal() else None


def _host_columns(result: Any, rows: int) -> dict[str, Any]:
    if not isinstance(result, Mapping):
        raise OperatorError(f"`predict` must return a dict of columns, not a {type(result).__name__}.")
    columns = {name: _on_host(column) for name, column in result.items()}
    for name, column in columns.items():
        has_rows = isinstance(column, list) or (isinstance(column, np.ndarray) and column.ndim > 0)
        if not has_rows or len(column) != rows:
            raise OperatorError(
                f"`predict` must return a row for each of {rows} samples, unlike in {name!r}."
            )
    return columns


def _on_host(value: Any) -> Any:
    """The value with NumPy's arrays in place of any library's."""
    if isinstance(value, list | tuple):
        return list(map(_on_host, value))
    if isinstance(value, Mapping):
        return {key: _on_host(item) for key, item in value.items()}
    if hasattr(value, "detach"):  # PyTorch's.
        return value.numpy(force=True)
    if hasattr(value, "__dlpack__"):
        return value.get() if hasattr(value, "get") else np.asarray(value)
    return value


def _joined(parts: list[Any]) -> HostArray | list[Any]:
    """A column from each step's rows of it."""
    if all(isinstance(part, np.ndarray) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return np.concatenate(parts)
    return [row for part in parts for row in part]
