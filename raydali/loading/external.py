"""What a `DistributedIterator` does about external sources: divides them, and checks that they repeat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raydali.engine.program import Program
from raydali.errors import ArgumentError, StateError
from raydali.order.external import ExternalSchedule, by_rank
from raydali.order.schedule import Schedule, Step, StridedSchedule, Turn


class ExternalSources:
    """Those of one iterator.

    Attributes:
        digests: Of the first item of each source that the ranks divide, as last seen.
    """

    def __init__(self, program: Program, batch_size: int) -> None:
        self._sources, self._has_reader = program.external_sources, bool(program.readers)
        self._in_order = [source for source in self._sources if source.needs_one_process]
        self._batch_size = batch_size
        self.digests: dict[str, str] = {}

    def check(self, world_size: int) -> None:
        for source in self._sources if world_size > 1 and self._has_reader else ():
            if source.gives_batches and not source.needs_one_process and source.sharded is None:
                raise ArgumentError(
                    f"{source} is a function of the step beside a reader, so it is not clear whether the "
                    "ranks are to share its samples out. Pass it sharded=False to pair its samples with "
                    "the reader's, or sharded=True to tell it the same step number on every rank."
                )

    def schedules(self, shares: Sequence[StridedSchedule], stride: int, is_compared: bool) -> list[Schedule]:
        """The schedules of a process's devices, in whose global batch a rank's rows lie `stride` apart."""
        if not self._sources:
            return list(shares)
        size, length = shares[0].global_batch, shares[0].ordering.length
        if not self._has_reader and any(it.gives_batches and not it.sharded for it in self._sources):
            # The source's batches are the dataset, so its samples keep their places.
            shares = [replace(it, rows=by_rank(it.rows, size, stride)) for it in shares]
        own = np.sort(np.concatenate([share.rows for share in shares]))
        first, unit = Turn(size, own, True, is_compared), self._unit(size)
        return [ExternalSchedule(share, first, bool(self._in_order), unit, length) for share in shares]

    def verify(self, digests: Mapping[str, str]) -> None:
        """Raises if a source that was read again, after a resume or by a new actor, gave other data."""
        if any(self.digests.get(name, digest) != digest for name, digest in digests.items()):
            raise StateError(
                "To resume, an external source was read again from its beginning, but its first item is "
                "not what it was, so samples would be repeated or missed. Make it give the same items every "
                "time, or use fn.readers.dataset, or leave the state out and call set_epoch()."
            )
        self.digests = dict(digests)

    @property
    def depend_on_ranks(self) -> bool:
        return any(source.sharded for source in self._sources)

    def state(self, world_size: int | None) -> dict[str, Any]:
        """What a saved state holds of them. `world_size` is needed only where they `depend_on_ranks`."""
        terms = self._terms(world_size)
        return {"external": {**terms, "digests": dict(self.digests)}} if terms or self._in_order else {}

    def load(self, state: Mapping[str, Any], step: Step, length: int, world_size: int | None) -> Step:
        """The step at which the state resumes, if these sources can."""
        if state["version"] == 1 and self._in_order:  # It has no count, so its loops are taken to be whole.
            unit = self._unit(self._batch_size * (world_size or 1))
            step = step._replace(read=step.epoch * -(-length // unit) * unit + step.delivered)
        saved = state.get("external", {})
        if not isinstance(saved, Mapping) or not isinstance(saved.get("digests", {}), Mapping):
            raise StateError(f"The state is damaged: 'external' is {saved!r:.200}.")
        for name, value in self._terms(world_size).items() if step.delivered or step.read else ():
            if saved.get(name, value) != value:
                raise StateError(
                    f"This state was saved with {name}={saved[name]}, which is now {value}. An external "
                    "source of whole batches cannot resume with another batch size, nor a sharded one on "
                    "other ranks. Keep them as they were, or leave the state out and call set_epoch()."
                )
        self.digests = dict(saved.get("digests", {}))
        return step

    def _unit(self, global_batch: int) -> int:
        """The rows that the sources give at a time."""
        if self.depend_on_ranks:
            return global_batch
        return self._batch_size if any(source.gives_batches for source in self._sources) else 1

    def _terms(self, world_size: int | None) -> dict[str, Any]:
        if self.depend_on_ranks:
            return {"batch_size": self._batch_size, "world_size": world_size}
        return {"batch_size": self._batch_size} if any(it.gives_batches for it in self._sources) else {}
