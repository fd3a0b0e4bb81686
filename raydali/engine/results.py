"""What the engine gives back for a group of steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from raydali.batch import Batch
from raydali.errors import SampleError
from raydali.fusion.plan import Finish


def runs_of(sizes: Iterable[int]) -> Iterator[range]:
    """The rows of steps that have these sizes, and lie end to end."""
    return itertools.starmap(range, itertools.pairwise(itertools.accumulate(sizes, initial=0)))


class Piece(NamedTuple):
    """One output of consecutive steps, end to end in one buffer.

    Attributes:
        batch: Their samples.
        first: The first step's number in its group.
        sizes: The rows of each step.
        finish: What is yet to be done to the batch, which then holds uint8 pixels, and the layout that gives.
    """

    batch: Batch
    first: int
    sizes: tuple[int, ...]
    finish: tuple[Finish, str] | None = None

    def shares(self) -> Iterator[tuple[int, range]]:
        """Each step's number and rows."""
        return enumerate(runs_of(self.sizes), self.first)


@dataclass(eq=False)
class Result:
    """A group's steps, which are known by their numbers in it.

    Attributes:
        pieces: For each output. Where two hold one step, the later one counts.
        errors: What each step that failed is to raise.
        replaced: By step and row, why its sample was replaced.
        digests: What tells whether each external source gives the data that it gave before.
        counters: What computing the group took, for the statistics.
        queued_bytes: The most that it held between two stages.
        largest_bytes: The size of the largest batch that an operator made for it.
        seconds: How long the stages had it in hand.
    """

    pieces: list[list[Piece]]
    errors: dict[int, BaseException] = field(default_factory=dict)
    replaced: dict[int, dict[int, SampleError]] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    counters: dict[str, float] = field(default_factory=dict)
    queued_bytes: int = 0
    largest_bytes: int = 0
    seconds: float = 0

    def batch(self, output: int, step: int) -> Batch | None:
        """A view of one step's output, if it has been computed."""
        for piece in reversed(self.pieces[output]):
            for number, rows in piece.shares():
                if number == step:
                    return piece.batch.part(rows)
        return None
