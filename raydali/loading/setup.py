"""What a loader needs of a pipeline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from raydali.engine.program import Program
from raydali.errors import ArgumentError


@dataclass(frozen=True)
class Setup:
    """A pipeline, built.

    Attributes:
        program: What to run.
        batch_size: The rows of a step.
        device_id: The GPU, if the pipeline names one.
        threads: The CPU threads, if it sets them.
        before_step: Feeds the external sources that have no source of their own.
        checkpoint: Where DALI's order is to start.
        output_names: The keys of the dict that it returns, if it returns one.
    """

    program: Program
    batch_size: int
    device_id: int | None
    threads: int | None
    before_step: Callable[[], None]
    checkpoint: bytes | str | None
    output_names: tuple[str, ...] | None


class Loadable:
    """The base of `Pipeline`, by which the layers beneath it know one."""

    def _setup(self) -> Setup:
        raise TypeError("Only a Pipeline can be loaded.")


def require_pipeline(value: Any) -> None:
    if not isinstance(value, Loadable):
        advice = " Call it to make one." if callable(value) else ""
        raise ArgumentError(f"Expected a Pipeline, but got a {type(value).__name__}.{advice}")


def setup_of(pipeline: Loadable) -> Setup:
    require_pipeline(pipeline)
    return pipeline._setup()
