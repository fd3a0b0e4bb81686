"""`Pipeline` and `pipeline_def`."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, overload

from raydali.engine.program import Program
from raydali.errors import ArgumentError
from raydali.graph.arguments import require_integer
from raydali.graph.graph import Graph
from raydali.graph.node import DataNode

__all__ = ["DataNode", "Pipeline", "pipeline_def"]

_defining = threading.local()


class Pipeline:
    """A graph of operators, and the size of the batches that it makes.

    Args:
        batch_size: The samples in one rank's batch.
        num_threads: The CPU threads that work on this pipeline. By default a fair share of the cores.
        device_id: The GPU. By default the iterator's.
        seed: Keys augmentation, in place of the iterator's seed.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
    ) -> None:
        if batch_size is None:
            raise ArgumentError("`batch_size` is required: pass it to @pipeline_def or when calling it.")
        self.batch_size = self.max_batch_size = require_integer("batch_size", batch_size, 1)
        self.num_threads = None if num_threads is None else require_integer("num_threads", num_threads, 1)
        self.device_id = None if device_id is None else require_integer("device_id", device_id, 0)
        self.seed = None if seed in (None, -1) else require_integer("seed", seed, 0)
        self._graph: Graph | None = None
        self._program: Program | None = None

    @staticmethod
    def current() -> Pipeline | None:
        """The pipeline that this thread is defining."""
        stack: list[Pipeline] = vars(_defining).get("stack", [])
        return stack[-1] if stack else None

    def __enter__(self) -> Pipeline:
        vars(_defining).setdefault("stack", []).append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _defining.stack.pop()

    def set_outputs(self, *outputs: DataNode) -> None:
        """Says what a step returns."""
        if not outputs:
            raise ArgumentError("A pipeline needs at least one output.")
        for number, output in enumerate(outputs):
            if not isinstance(output, DataNode):
                raise ArgumentError(
                    f"Output {number} of the pipeline is a {type(output).__name__}, not a DataNode. "
                    "Return the operators' results one by one."
                )
        self._graph, self._program = Graph.leading_to(outputs, self.seed), None

    def build(self) -> None:
        """Finds and indexes the datasets. Whatever needs them calls this itself."""
        program_of(self)


def program_of(pipeline: Pipeline) -> Program:
    """The pipeline's graph and datasets, which are opened once."""
    if not isinstance(pipeline, Pipeline):
        advice = " Call it to make one." if callable(pipeline) else ""
        raise ArgumentError(f"Expected a Pipeline, but got a {type(pipeline).__name__}.{advice}")
    if pipeline._graph is None:
        raise ArgumentError("This pipeline has no outputs. Call set_outputs() first.")
    if pipeline._program is None:
        pipeline._program = Program.open(pipeline._graph)
    return pipeline._program


@overload
def pipeline_def(function: Callable[..., Any], /, **defaults: Any) -> Callable[..., Pipeline]: ...
@overload
def pipeline_def(**defaults: Any) -> Callable[[Callable[..., Any]], Callable[..., Pipeline]]: ...
def pipeline_def(function: Callable[..., Any] | None = None, /, **defaults: Any) -> Any:
    """Turns a function that joins operators into one that returns a `Pipeline`.

    `Pipeline`'s arguments may be given here or at the call, mixed with the function's own.
    """
    if function is None:
        return functools.partial(pipeline_def, **defaults)
    settings = inspect.signature(Pipeline).parameters
    own = inspect.signature(function).parameters
    for name in defaults.keys() - settings.keys():
        raise ArgumentError(f"pipeline_def: `{name}` is not supported. It takes: {', '.join(settings)}.")

    @functools.wraps(function)
    def make_pipeline(*args: Any, **kwargs: Any) -> Pipeline:
        chosen = {name: value for name, value in kwargs.items() if name in settings}
        passed = {name: value for name, value in kwargs.items() if name in own or name not in settings}
        with Pipeline(**{**defaults, **chosen}) as pipeline:
            outputs = function(*args, **passed)
            pipeline.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))
        return pipeline

    return make_pipeline
