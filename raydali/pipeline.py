"""`Pipeline` and `pipeline_def`."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, overload

from raydali.engine.program import Program
from raydali.errors import ArgumentError
from raydali.graph.arguments import conform, require_integer
from raydali.graph.conditionals import convert, do_not_convert
from raydali.graph.constants import as_node
from raydali.graph.dot import dot_of
from raydali.graph.enums import DALIDataType
from raydali.graph.graph import Graph
from raydali.graph.hints import TUNING_HINTS, OperatorConcurrency, StreamPolicy, hint_attributes
from raydali.graph.node import DataNode
from raydali.graph.sinks import collect_into
from raydali.graph.streams import made_current
from raydali.loading.cursor import Place
from raydali.loading.delivery import OpenMemory, cupy_memory
from raydali.loading.setup import Loadable, Setup, require_pipeline, setup_of
from raydali.loading.stream import Stream
from raydali.operators.declared import After, DeclaredOutput
from raydali.operators.external import ExternalSource
from raydali.operators.foreign import is_on_gpu
from raydali.operators.readers.reader import Reader
from raydali.order.schedule import Schedule
from raydali.tensors import Describe, tensor_list

__all__ = [
    "DataNode",
    "OperatorConcurrency",
    "Pipeline",
    "StreamPolicy",
    "do_not_convert",
    "experimental",
    "pipeline_def",
]

_UNSET = (None, -1, -99999)  # DALI's ways to leave a number out. The last is its CPU_ONLY_DEVICE_ID.
_defining = threading.local()


class Pipeline(Loadable):
    """A graph of operators, and the size of the batches that it makes.

    Define the graph with `pipeline_def`, with `set_outputs`, or in a subclass's `define_graph`.

    Args:
        batch_size: The samples in one rank's batch.
        num_threads: The CPU threads that work on this pipeline. By default a fair share of the cores.
        device_id: The GPU. By default the iterator's.
        seed: Keys augmentation, in place of the iterator's seed.
        checkpoint: Where `run` and DALI's iterators start: what `checkpoint` or `checkpoints` returned.
        output_dtype: The type that each output must have.
        output_ndim: Likewise, the number of dimensions of each output's samples.
        output_layout: Likewise, each output's layout.
        *positional_hints: The first of `hints`, in DALI's order.
        **hints: DALI's tuning arguments, which have no effect, and can be read back as attributes.

    Attributes:
        output_names: The keys of the dict that it returns, or None where its outputs have no names.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        *positional_hints: Any,
        checkpoint: bytes | str | None = None,
        output_dtype: DALIDataType | Sequence[DALIDataType | None] | None = None,
        output_ndim: int | Sequence[int | None] | None = None,
        output_layout: str | Sequence[str | None] | None = None,
        **hints: Any,
    ) -> None:
        _refuse_unknown("Pipeline", hints)
        vars(self).update(hint_attributes(positional_hints, hints))
        if batch_size in _UNSET:
            raise ArgumentError("`batch_size` is required: pass it to @pipeline_def or when calling it.")
        self.batch_size = self.max_batch_size = require_integer("batch_size", batch_size, 1)
        self.num_threads = None if num_threads in _UNSET else require_integer("num_threads", num_threads, 1)
        self.device_id = None if device_id in _UNSET else require_integer("device_id", device_id, 0)
        self.seed = None if seed in _UNSET else require_integer("seed", seed, 0)
        self.is_restored_from_checkpoint = checkpoint is not None
        declared = {
            "output_dtype": (output_dtype, DALIDataType),
            "output_ndim": (output_ndim, int),
            "output_layout": (output_layout, str),
        }
        self._declared = {
            name: conform(name, value, kind | Sequence[kind | None])  # type: ignore[valid-type]
            for name, (value, kind) in declared.items()
            if value is not None
        }
        self._checkpoint = checkpoint
        self.output_names: tuple[str, ...] | None = None
        self._graph: Graph | None = None
        self._program: Program | None = None
        self._own_stream: Stream | None = None
        self._latest_stream: Stream | None = None
        self._sinks: list[DataNode] = []
        self._scheduled = 0

    @staticmethod
    def current() -> Pipeline | None:
        """The pipeline that this thread is defining."""
        stack: list[Pipeline] = vars(_defining).get("stack", [])
        return stack[-1] if stack else None

    @staticmethod
    def push_current(pipeline: Pipeline | None) -> Pipeline | None:
        """Makes `pipeline` the current one, as `with` does, and returns the one that was."""
        previous = Pipeline.current()
        vars(_defining).setdefault("stack", []).append(pipeline)
        collect_into(None if pipeline is None else pipeline._sinks)
        return previous

    @staticmethod
    def pop_current() -> None:
        """Undoes the last `push_current`."""
        _defining.stack.pop()
        pipeline = Pipeline.current()
        collect_into(None if pipeline is None else pipeline._sinks)

    def __enter__(self) -> Pipeline:
        Pipeline.push_current(self)
        return self

    def __exit__(self, *exception: object) -> None:
        Pipeline.pop_current()

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process starts afresh, without this one's threads."""
        return {**vars(self), "_own_stream": None, "_latest_stream": None}

    def define_graph(self) -> Any:
        """In a subclass, joins the operators and returns the outputs."""
        raise ArgumentError("This pipeline has no outputs. Call set_outputs(), or override define_graph().")

    def iter_setup(self) -> None:
        """In a subclass, calls `feed_input` before each step."""

    def add_sink(self, edge: DataNode) -> None:
        """Before `set_outputs`, has this node computed although no output depends on it."""
        self._sinks.append(conform("edge", edge, DataNode))

    def set_outputs(self, *outputs: Any) -> None:
        """Says what a step returns: nodes, or one dict that names them."""
        names = None
        if len(outputs) == 1 and isinstance(outputs[0], Mapping):
            names, outputs = tuple(outputs[0]), tuple(outputs[0].values())
            for key in (key for key in names if not isinstance(key, str)):
                raise ArgumentError(f"The keys of the pipeline's dict must be strings, but one is {key!r}.")
        if not outputs:
            raise ArgumentError("A pipeline needs at least one output.")
        nodes = list(map(_output_node, names or range(len(outputs)), outputs))
        if self._declared:
            nodes = _held_to(self._declared, nodes)
        if self._sinks:
            nodes[0] = DataNode(After.create(nodes[0], *self._sinks, device=nodes[0].device))
        self._graph, self.output_names = Graph.leading_to(nodes, self.seed), names
        self._program = self._own_stream = self._latest_stream = None

    @property
    def num_outputs(self) -> int:
        return len(graph_of(self).outputs)

    def output_dtype(self) -> list[DALIDataType | None]:
        """The type that was declared for each output."""
        return list(_for_each(self._declared.get("output_dtype"), self.num_outputs))

    def output_ndim(self) -> list[int | None]:
        """The number of dimensions that was declared for each output."""
        return list(_for_each(self._declared.get("output_ndim"), self.num_outputs))

    def start_py_workers(self) -> None:
        """Defines the graph. Nothing is ever forked, so no worker has to start before CUDA does."""
        graph_of(self)

    def build(self) -> None:
        """Finds and indexes the datasets. Whatever needs them calls this itself."""
        program_of(self)

    def run(self, cuda_stream: Any = None, /, **inputs: Any) -> Any:
        """Computes the next batch in this process, and returns a tensor list for each output.

        They come in a tuple, or in a dict if the pipeline returns one. Batches are full, and run on from one
        epoch into the next.

        Args:
            cuda_stream: The stream that will read the GPU's outputs. By default CuPy's current one.
            **inputs: A batch for each external source that has no `source`, by its name.

        Raises:
            StopIteration: An external source has ended the epoch. `reset` begins the next.
        """
        for name, data in inputs.items():
            self.feed_input(name, data)
        self._latest_stream = self._own_stream = self._own_stream or open_stream(self)
        with made_current(None if self._own_stream.gpu is None else cuda_stream):
            request, outputs = self._own_stream.take()
        describe = describer_of(program_of(self), request.indices)
        lists = tuple(tensor_list(output, describe) for output in outputs)
        return lists if self.output_names is None else dict(zip(self.output_names, lists, strict=True))

    def schedule_run(self) -> None:
        """Gets ready for `share_outputs`. Batches are prefetched without further calls."""
        self.build()
        self._scheduled += 1

    _prefetch = schedule_run  # Iterators that were copied from DALI's early ones call this.

    def share_outputs(self, cuda_stream: Any = None) -> Any:
        """The same as `run`."""
        self._scheduled = max(self._scheduled - 1, 0)
        return self.run(cuda_stream)

    outputs = share_outputs

    def empty(self) -> bool:
        """Whether the outputs of every `schedule_run` have been taken."""
        return not self._scheduled

    def enable_api_check(self, enable: bool) -> None:
        """Has nothing to do, since `run`, `share_outputs` and iterators can always be mixed."""

    def _check_api_type_scope(self, type: Any) -> AbstractContextManager[None]:
        """Subclasses of DALI's iterators call the methods above within this."""
        return nullcontext()

    def release_outputs(self) -> None:
        """Has nothing to do, since outputs belong to the caller."""

    def reset(self) -> None:
        """Begins the next epoch, if an external source has ended this one."""
        if self._own_stream is not None and self._own_stream.cursor.place.ended:
            self._own_stream.reset()

    def feed_input(
        self,
        data_node: DataNode | str,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Queues a copy of one batch for an external source.

        Args:
            data_node: The source's node, or its name.
            data: An array whose first axis counts the samples, or a list of samples.
            layout: By default the source's, else the data's own, if another pipeline's `run` returned it.
            cuda_stream: The stream on which data on a GPU is being written. It is copied after that work.
            use_copy_kernel: Has no effect.
        """
        with made_current(cuda_stream if is_on_gpu(data) else None):
            self._external_source(data_node).feed(data, layout)

    def input_feed_count(self, input_name: str) -> int:
        """How many batches an external source must be fed before a run."""
        return int(self._external_source(input_name).source is None)

    def save_graph_to_dot_file(
        self, filename: str | Path, *, show_tensors: bool = False, use_colors: bool = False
    ) -> None:
        """Writes the graph for Graphviz, with each edge's output number and the GPU's part in colour."""
        Path(filename).write_text(dot_of(graph_of(self), show_tensors, use_colors), "utf-8")

    def epoch_size(self, name: str | None = None) -> Any:
        """A reader's number of samples, with the padding between shards; or all of them, by name."""
        if name is None:
            return {name: meta["epoch_size_padded"] for name, meta in self.reader_meta().items()}
        return self.reader_meta(name)["epoch_size_padded"]

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """A reader's size and sharding; or those of all readers, by name."""
        program = program_of(self)
        readers = {
            reader.name or f"__{type(reader).__name__}_{number}": _meta_of(
                reader, program.sources[reader].epoch_length
            )
            for number, reader in enumerate(program.readers)
        }
        if name is not None and name not in readers:
            known = ", ".join(repr(reader.name) for reader in program.readers if reader.name) or "none"
            raise ArgumentError(f"No reader has name={name!r}. The pipeline's named readers: {known}.")
        return readers if name is None else readers[name]

    def class_names(self, name: str | None = None) -> list[str] | None:
        """What each label stands for, where the dataset says. `name` picks one of several readers."""
        return program_of(self).class_names(name)

    def checkpoint(self, filename: str | Path | None = None) -> bytes:
        """Where `run`, or the DALI iterator over this pipeline, stands. It is also written to `filename`."""
        state = (self._latest_stream or open_stream(self)).checkpoint()
        if filename is not None:
            Path(filename).write_bytes(state)
        return state

    def _external_source(self, key: DataNode | str) -> ExternalSource:
        sources = [op for op in graph_of(self).operators if isinstance(op, ExternalSource)]
        for source in sources:
            if (
                source is key.source
                if isinstance(key, DataNode)
                else key in (source.name, DataNode(source).name)
            ):
                return source
        names = ", ".join(repr(source.name) for source in sources if source.name) or "none"
        raise ArgumentError(f"No output depends on an external source {key!r}. The named ones: {names}.")

    def _setup(self) -> Setup:
        # A bound method would tie the pipeline and its loader into a cycle, and so keep their threads alive.
        feeds = type(self).iter_setup is not Pipeline.iter_setup
        steps = [self.iter_setup] if feeds else []
        steps += [source.await_feed for source in program_of(self).external_sources if source.blocking]
        return Setup(
            program_of(self),
            self.batch_size,
            self.device_id,
            self.num_threads,
            functools.partial(_call_each, steps),
            self._checkpoint,
            self.output_names,
        )


def _call_each(functions: Sequence[Callable[[], None]]) -> None:
    for function in functions:
        function()


def graph_of(pipeline: Pipeline) -> Graph:
    require_pipeline(pipeline)
    if pipeline._graph is None:
        _trace(pipeline, pipeline.define_graph)
    assert pipeline._graph is not None
    return pipeline._graph


def program_of(pipeline: Pipeline) -> Program:
    """The pipeline's graph and datasets, which are opened once."""
    graph = graph_of(pipeline)
    if pipeline._program is None:
        pipeline._program = Program.open(graph)
    return pipeline._program


def open_stream(
    pipeline: Pipeline,
    schedule: Schedule | None = None,
    actors: int | None = 0,
    among: int = 1,
    open_memory: OpenMemory = cupy_memory,
) -> Stream:
    """The pipeline's batches in DALI's order, from any checkpoint. The arguments are `Stream`'s."""
    stream = Stream(setup := setup_of(pipeline), schedule, actors, among, open_memory)
    if pipeline._latest_stream is not None:  # A source that is read in order carries on, as in DALI.
        read = pipeline._latest_stream.cursor.place.step.read
        stream.cursor.place = Place(stream.cursor.place.step._replace(read=read))
    pipeline._latest_stream = stream
    if setup.checkpoint is not None:
        stream.restore(setup.checkpoint)
    return stream


def describer_of(program: Program, indices: Any) -> Describe | None:
    """What names the rows of a batch that holds these samples."""
    source = next(iter(program.sources.values()), None)
    return None if source is None else lambda row: source.describe(int(indices[row]))


@overload
def pipeline_def(function: Callable[..., Any], /, **defaults: Any) -> Callable[..., Pipeline]: ...
@overload
def pipeline_def(**defaults: Any) -> Callable[[Callable[..., Any]], Callable[..., Pipeline]]: ...
def pipeline_def(function: Callable[..., Any] | None = None, /, **defaults: Any) -> Any:
    """Turns a function or a method that joins operators into one that returns a `Pipeline`.

    `Pipeline`'s arguments may be given here or at the call, mixed with the function's own. One that the
    function names too is the function's alone, except `batch_size`, `num_threads`, `device_id` and `seed`.
    With `enable_conditionals=True`, the function's `if` statements may test nodes, sample by sample.
    """
    if defaults.pop("debug", False):
        raise ArgumentError("`debug` is not supported. raydali.experimental.dynamic runs operators at once.")
    _refuse_unknown("pipeline_def", {name: defaults[name] for name in defaults.keys() - SETTINGS})
    if function is None:
        return functools.partial(pipeline_def, **defaults)
    own = inspect.signature(function).parameters
    settings = SETTINGS - (own.keys() - {"batch_size", "num_threads", "device_id", "seed"})

    @functools.wraps(function)
    def make_pipeline(*args: Any, **kwargs: Any) -> Pipeline:
        chosen = defaults | {name: value for name, value in kwargs.items() if name in settings}
        passed = {name: value for name, value in kwargs.items() if name in own or name not in SETTINGS}
        define = function
        if chosen.pop("enable_conditionals", False):
            define = convert(function)
        pipeline = Pipeline(**chosen)
        _trace(pipeline, functools.partial(define, *args, **passed))
        return pipeline

    return make_pipeline


# Code for DALI imports from this as from a submodule.
experimental = sys.modules[f"{__name__}.experimental"] = ModuleType(f"{__name__}.experimental")
vars(experimental).update(pipeline_def=pipeline_def)
_ARGUMENTS = [name for name in inspect.signature(Pipeline).parameters if not name.endswith("hints")]
SETTINGS = frozenset({*_ARGUMENTS, *TUNING_HINTS, "enable_conditionals"})
"""The arguments of a `pipeline_def` function that go to its pipeline."""


def _refuse_unknown(where: str, given: dict[str, Any]) -> None:
    for name in sorted(name for name in given.keys() - TUNING_HINTS if given[name] is not None):
        raise ArgumentError(f"{where}: `{name}` is not supported. It takes: {', '.join(_ARGUMENTS)}.")


def _trace(pipeline: Pipeline, define: Callable[[], Any]) -> None:
    with pipeline:
        outputs = define()
        if outputs is None:
            raise ArgumentError("The pipeline's definition returned nothing. Return its outputs.")
        pipeline.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))


def _output_node(key: int | str, output: Any) -> DataNode:
    if (node := as_node(output)) is None:
        raise ArgumentError(
            f"Output {key!r} of the pipeline is {output!r:.300}, not a node or a constant. "
            "Return the operators' results one by one, in a tuple or as the values of one dict."
        )
    return node


def _held_to(declared: dict[str, Any], nodes: list[DataNode]) -> list[DataNode]:
    """The outputs behind their checks, which as part of the graph run under every iterator."""
    each = {name: _for_each(value, len(nodes)) for name, value in declared.items()}
    for name, values in each.items():
        if len(values) != len(nodes):
            raise ArgumentError(
                f"`{name}` has {len(values)} entries, but the pipeline has {len(nodes)} outputs."
            )
    return [
        DataNode(DeclaredOutput.create(node, number=number, **{name: each[name][number] for name in each}))
        for number, node in enumerate(nodes)
    ]


def _for_each(declared: Any, count: int) -> tuple[Any, ...]:
    return declared if isinstance(declared, tuple) else (declared,) * count


def _meta_of(reader: Reader, length: int) -> dict[str, Any]:
    shards = reader.num_shards or 1
    return {
        "epoch_size": length,
        "epoch_size_padded": -(-length // shards) * shards if reader.pad_last_batch else length,
        "number_of_shards": shards,
        "shard_id": reader.shard_id or 0,
        "pad_last_batch": reader.pad_last_batch,
        "stick_to_shard": reader.stick_to_shard or reader.shuffle_after_epoch,
    }
