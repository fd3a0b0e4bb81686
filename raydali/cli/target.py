"""What the commands work on: a dataset's path, or a pipeline or a dataset in a Python file."""

import argparse
import ast
import copy
import functools
import inspect
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from typing import Any

from raydali.batch import Batch
from raydali.data import Dataset
from raydali.errors import ArgumentError
from raydali.loading.iterator import DistributedIterator
from raydali.operators.external import EndOfDataError
from raydali.pipeline import SETTINGS, Pipeline, pipeline_def, program_of


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="PATH | FILE.py:PIPELINE",
        help="a dataset in any format, or the name of a pipeline, a dataset, or a function that makes one",
    )
    parser.add_argument(
        "-a",
        "--arg",
        metavar="NAME=VALUE",
        type=_keyword,
        action="append",
        default=[],
        help="an argument for that function, as a Python literal or plain text; may be repeated",
    )


def at_least(lowest: int) -> Callable[[str], int]:
    """The type of an option that is a whole number."""

    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be {lowest} or more")
        return int(text)

    return integer


def names_a_pipeline(target: str) -> bool:
    return (target.endswith(".py") or target.rpartition(":")[0].endswith(".py")) and not os.path.isdir(target)


def dataset_for(target: str) -> str | Dataset:
    """The target, which is a dataset's path or names one of `raydali.data`."""
    if not names_a_pipeline(target):
        return target
    found = _find(target)
    is_maker = callable(found) and not _is_pipeline_def(found)
    if not isinstance(found := _call(found, {}, 1) if is_maker else found, Dataset):
        raise ArgumentError(f"{target} is no dataset of raydali.data. Name one, or give a dataset's path.")
    return found


def pipeline_for(
    options: argparse.Namespace,
    recipe: Callable[[str | Dataset], Any],
    batch_size: int,
    /,
    **settings: int | None,
) -> Pipeline:
    """The target as a pipeline.

    Args:
        options: What `declare` declared, as parsed.
        recipe: Returns the outputs for a dataset at a path.
        batch_size: Serves where the pipeline has none of its own.
        settings: Arguments of `Pipeline` that the user chose, where they are not None.
    """
    arguments = {name: value for name, value in settings.items() if value is not None}
    for name, value in options.arg:
        if arguments.setdefault(name, value) != value:
            raise ArgumentError(f"{name} is given as both {arguments[name]!r} and {value!r}. Drop one.")
    if not names_a_pipeline(options.target):
        if options.arg:
            raise ArgumentError("--arg passes an argument to FILE.py:PIPELINE, but this is a dataset's path.")
        return pipeline_def(lambda: recipe(options.target), batch_size=batch_size)(**arguments)
    made = _find(options.target)
    if not isinstance(made, Pipeline | Dataset):
        made = _call(made, arguments, batch_size)
    elif unused := list(arguments if isinstance(made, Pipeline) else dict(options.arg)):
        raise ArgumentError(f"{options.target} is already made, so it takes no {', '.join(unused)}.")
    if isinstance(made, Dataset):
        chosen = {name: value for name, value in settings.items() if value is not None}
        return pipeline_def(lambda: recipe(made), batch_size=batch_size)(**chosen)
    if not isinstance(made, Pipeline):
        raise ArgumentError(
            f"{options.target} returns a {type(made).__name__}. Decorate it with @pipeline_def."
        )
    return made


class Batches(DistributedIterator):
    """Runs any pipeline as it was written, and leaves its outputs as `Batch`es, which may be ragged."""

    def __init__(self, pipeline: Pipeline, size: int, seed: int | None = None, **settings: Any) -> None:
        """`size` is the length of an epoch, should the pipeline have no reader."""
        program = program_of(pipeline)
        rank, world_size = 0, 1
        for reader in program.readers[:1]:
            rank, world_size = reader.shard_id or 0, reader.num_shards or 1
            own = next(
                (n for n in (reader.seed, reader.shuffle_after_epoch_seed) if n not in (None, -1)), seed
            )
            if seed not in (None, own):
                raise ArgumentError(f"{reader} has its own seed, {own}. Change that, or leave out --seed.")
            seed = own
        unnamed = copy.copy(pipeline)
        unnamed.output_names = None  # Its own might clash with those of `sample_info`.
        super().__init__(
            unnamed,
            [str(number) for number in range(len(program.graph.outputs))],
            rank=rank,
            world_size=world_size,
            seed=seed or 0,
            size=size if program.length is None else None,
            **settings,
        )

    def epoch_of_batches(self) -> Iterator[dict[str, Batch]]:
        """One loop, which an external source may end early."""
        is_empty = True
        try:
            for batch in self:
                is_empty = False
                yield batch
        except EndOfDataError:
            if is_empty:
                raise ArgumentError("The external source has no more data. Give it cycle=True.") from None

    def _assemble(self, parts: list[dict[str, Batch]]) -> dict[str, Batch]:
        return parts[0]


def _keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"{text} is not NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _find(target: str) -> Any:
    file, _, name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if not os.path.isfile(file):
        raise ArgumentError(f"There is no file {file}.")
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))  # As if Python had been started on it.
    members = runpy.run_path(os.path.abspath(file))
    if isinstance(members.get(name), Pipeline | Dataset) or callable(members.get(name)):
        return members[name]
    likely = [
        key
        for key, value in members.items()
        if isinstance(value, Pipeline | Dataset) or (inspect.isfunction(value) and _is_pipeline_def(value))
    ]
    advice = f"It has: {', '.join(likely)}." if likely else "It has no function under @pipeline_def."
    problem = f"{file} has no pipeline called {name}" if name else f"Name a pipeline, as in {file}:PIPELINE"
    raise ArgumentError(f"{problem}. {advice}")


def _is_pipeline_def(function: Any) -> bool:
    """Also where a method, a `partial` or another decorator stands before it."""
    while function is not None:
        code = getattr(function, "__code__", None)
        inner = (
            function.func
            if isinstance(function, functools.partial)
            else getattr(function, "__wrapped__", None)
        )
        if inner is not None and code is not None and code.co_filename == inspect.getfile(pipeline_def):
            return True
        function = inner
    return False


def _call(make: Callable[..., Any], arguments: dict[str, Any], batch_size: int) -> Any:
    parameters = inspect.signature(make).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        settings = SETTINGS if _is_pipeline_def(make) else ()
        for name in sorted(arguments.keys() - {*parameters, *settings}):
            raise ArgumentError(
                f"The pipeline takes no {name}. It takes: {', '.join(parameters) or 'nothing'}."
            )
    missing = [
        name
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name not in arguments
    ]
    if needed := " ".join(f"--arg {name}=..." for name in missing if name != "batch_size"):
        raise ArgumentError(f"The pipeline needs more arguments. Add: {needed}")
    if not missing:
        try:
            return make(**arguments)
        except ArgumentError as error:
            if "`batch_size`" not in str(error) or "batch_size" in arguments:
                raise
    return make(**arguments, batch_size=batch_size)
