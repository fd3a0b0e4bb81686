"""The bases that operators inherit, and the annotations that they share."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, TypeAlias

from raydali.errors import ArgumentError
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.operators.context import Context
from raydali.sources.files.media import Media

Path: TypeAlias = str | os.PathLike[str]
Floats: TypeAlias = float | Sequence[float]
FloatArgument: TypeAlias = float | DataNode
FloatsArgument: TypeAlias = float | Sequence[float] | DataNode
IntArgument: TypeAlias = int | DataNode
IntsArgument: TypeAlias = int | Sequence[int] | DataNode


class Op(Operator[Context]):
    """An operator that the engine can run."""

    takes: ClassVar[Media | None] = None
    """For a decoder, the kind of file in its first input."""

    @property
    def reads_storage(self) -> bool:
        """Whether it brings data in, and so may spend its time waiting."""
        return False

    @property
    def decodes(self) -> bool:
        """Whether, although its result is for the GPU, `run` and `prepare` work on the host alone."""
        return False

    def prepare(self, context: Context) -> None:
        """Does to its value, in `context.values`, the work that the GPU will leave to the host."""

    def work_ahead(self, context: Context) -> None:
        """After `prepare`, takes work off the GPU for as long as `context.may_work_ahead` allows."""

    def sample_name(self, context: Context, row: int) -> str | None:
        """Where this row came from, if this is the operator that read it."""
        return None

    def given(self, *names: str) -> list[str]:
        """Those of these arguments that the user passed."""
        return [name for name in names if getattr(self, name) is not None]

    def leave_out(self, nothing: Any, *names: str) -> None:
        """Takes those of these arguments as not given that hold DALI's value for that."""
        for name in names:
            if not isinstance(value := getattr(self, name), DataNode) and value == nothing:
                setattr(self, name, None)

    def require_at_most_one(self, *names: str) -> None:
        if len(given := self.given(*names)) > 1:
            raise ArgumentError(f"`{given[0]}` and `{given[1]}` exclude each other. Pass only one.")

    def require_length(self, name: str, *lengths: int) -> None:
        """Checks how many numbers a constant argument holds."""
        if (values := self.constant(name)) is not None and len(values) not in lengths:
            expected = " or ".join(map(str, lengths))
            raise ArgumentError(f"`{name}` needs {expected} value(s), but has {len(values)}.")

    def require_within(self, name: str, lowest: float, highest: float = float("inf")) -> None:
        """Checks the range of a constant argument."""
        if not all(lowest <= value <= highest for value in self.constant(name) or ()):
            raise ArgumentError(f"`{name}` must lie in [{lowest}, {highest}], but is {getattr(self, name)}.")

    def constant(self, name: str) -> tuple[Any, ...] | None:
        """An argument's values, or None where it is absent or varies by sample."""
        value = getattr(self, name)
        if value is None or isinstance(value, DataNode):
            return None
        return value if isinstance(value, tuple) else (value,)


class RandomOp(Op):
    """An operator that draws random numbers.

    Args:
        seed: Replaces the pipeline's seed. Operators with the same seed draw the same numbers, which pairs
            an image with its mask.
    """

    _: KW_ONLY
    seed: int | None = None

    follows_branch = True
