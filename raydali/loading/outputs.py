"""The names of a pipeline's outputs, and the form in which users get each: an array, or a list."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from raydali.batch import Batch
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.arguments import conform
from raydali.loading.setup import Setup


def output_names(output_map: Any, setup: Setup) -> tuple[str, ...]:
    """Checks the `output_map` argument, and returns each output's name."""
    count = len(setup.program.graph.outputs)
    names: tuple[str, ...] = conform("output_map", output_map, Sequence[str] | None) or ()
    if setup.output_names is not None:
        if names and sorted(names) != sorted(setup.output_names):
            raise ArgumentError(
                f"`output_map` is {list(names)}, but the pipeline returns a dict of "
                f"{list(setup.output_names)}. Leave `output_map` out."
            )
        return setup.output_names
    if len(names) != count:
        raise ArgumentError(
            f"`output_map` has {len(names)} name(s), but the pipeline has {count} output(s). Pass a name for "
            "each, or have the pipeline return a dict."
        )
    for name in names:
        if names.count(name) > 1:
            raise ArgumentError(f"`output_map` has {name!r} twice, but the outputs' names must differ.")
    return names


def ragged_names(ragged: Any, names: Collection[str]) -> frozenset[str]:
    """Checks the `ragged` argument."""
    given = conform("ragged", ragged, str | Sequence[str] | None) or ()
    chosen = frozenset([given] if isinstance(given, str) else given)
    for name in sorted(chosen.difference(names)):
        raise ArgumentError(f"`ragged` names {name!r}, but the pipeline's outputs are {list(names)}.")
    return chosen


def converted(
    name: str,
    parts: Sequence[Batch],
    ragged: Collection[str],
    join: Callable[[str, Sequence[Batch]], Any],
    split: Callable[[Sequence[Batch]], list[Any]],
) -> Any:
    """An output, from each device's part of it: strings, what `split` makes of it, or what `join` does."""
    with naming_output(name):
        if parts[0].is_text:
            return [text for part in parts for text in part.texts()]
        if name in ragged:
            return split(parts)
        for part in (part for part in parts if not part.is_uniform):
            advice = f" Or pass ragged=[{name!r}], to get a list of arrays."
            if part.ndim == 1 and str(part.dtype).endswith("uint8"):  # It may be PyTorch's type.
                advice += " fn.decoders.text turns a reader's strings into a list of str."
            raise OperatorError(part.unevenness() + advice)
        return join(name, parts)


@contextmanager
def naming_output(name: str) -> Iterator[None]:
    """Says which output the block failed to convert."""
    try:
        yield
    except OperatorError as error:
        raise OperatorError(f"Output {name!r}: {error}") from None
