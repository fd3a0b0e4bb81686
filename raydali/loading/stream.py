"""One pipeline's batches in DALI's order, for `Pipeline.run` and DALI's iterators."""

from __future__ import annotations

import inspect
import json
import sys
from dataclasses import replace
from typing import Any

from raydali.actors.options import LoaderOptions
from raydali.actors.threads import fair_threads
from raydali.batch import Batch
from raydali.cuda.device import choose_gpu
from raydali.engine.program import Program
from raydali.errors import ArgumentError, StateError
from raydali.loading.cursor import Cursor, Place
from raydali.loading.delivery import OpenMemory
from raydali.loading.loader import Loader
from raydali.loading.setup import Setup
from raydali.operators.external import EndOfDataError
from raydali.order.external import ExternalSchedule, lone_turn
from raydali.order.schedule import Request, Schedule, Step
from raydali.order.shards import CountingSchedule, RunningSchedule, Shards
from raydali.order.state import load_state, save_state

SHARDS_VERSION = 1
"""Names the order that `raydali.order.shards` computes, which checkpoints rely on."""
_SHARD_ARGUMENTS = ("shard_id", "num_shards", "stick_to_shard", "pad_last_batch", "shuffle_after_epoch_seed")


def shards_of(program: Program) -> Shards | None:
    """The part of the dataset that a program's readers name, or None where it has no reader."""
    if not program.readers:
        return None
    reader, *others = program.readers
    for other in others:
        for name in _SHARD_ARGUMENTS:
            default = 1 if name == "num_shards" else 0
            if (getattr(other, name) or default) != (getattr(reader, name) or default):
                raise ArgumentError(
                    f"{reader} and {other} are sharded together, so they need the same `{name}`."
                )
    ordering = program.ordering()
    return Shards(
        replace(ordering, shards=reader.num_shards or 1) if ordering.tracks > 1 else ordering,
        reader.shard_id or 0,
        reader.num_shards or 1,
        rotate=not (reader.stick_to_shard or reader.shuffle_after_epoch),
        pad=reader.pad_last_batch,
        shared_seed=reader.shuffle_after_epoch_seed,
    )


class Stream:
    """A cursor in a schedule, and the loader that works ahead of it. The loader starts on first use.

    Args:
        setup: The pipeline.
        schedule: The steps. By default full batches without end.
        actors: How many Ray actors compute batches. None is one if Ray is initialised and they can be used.
        among: How many streams share the cores.
        open_memory: Gives the memory that GPU outputs are delivered in.
    """

    def __init__(
        self, setup: Setup, schedule: Schedule | None, actors: int | None, among: int, open_memory: OpenMemory
    ) -> None:
        program = setup.program
        self.setup, self.shards = setup, shards_of(program)
        self.gpu = choose_gpu(setup.device_id or 0) if program.graph.uses_gpu else None
        self._externals = program.external_sources
        self._is_aligned = schedule is not None
        self._schedule: Schedule = schedule or (
            RunningSchedule(self.shards, setup.batch_size)
            if self.shards
            else CountingSchedule(setup.batch_size)
        )
        if self._externals:
            unit = setup.batch_size if any(source.gives_batches for source in self._externals) else 1
            self._schedule = ExternalSchedule(
                self._schedule, lone_turn(setup.batch_size), program.reads_in_order, unit
            )
        threads = setup.threads or fair_threads(among * (actors or 1))
        self._options = LoaderOptions(actors=self._choose_actors(actors), threads=threads)
        seeds = [*(reader.seed for reader in program.readers), program.graph.seed, 0]
        self.cursor = Cursor(next(seed for seed in seeds if seed is not None and seed >= 0))
        self._open_memory = open_memory
        self._loader: Loader | None = None

    @property
    def is_replayable(self) -> bool:
        """Whether any step can be computed at any time."""
        return not self.setup.program.reads_in_order

    def start(self) -> Loader:
        if self._loader is None:
            feed = self.setup.before_step if any(op.source is None for op in self._externals) else None
            arguments = self.setup.program, self._schedule, self.gpu, self._options
            self._loader = Loader(*arguments, open_memory=self._open_memory, feed=feed)
        return self._loader

    def take(self) -> tuple[Request, list[Batch]]:
        """The next step's request and outputs.

        Raises:
            StopIteration: An external source has ended the epoch.
        """
        step, taken, ended = self.cursor.place
        if ended:
            raise StopIteration
        try:
            delivery = self.start().fetch(step)
        except (EndOfDataError, StopIteration) as end:
            self.cursor.run_out(end.lost if isinstance(end, EndOfDataError) else 0)
            if taken or not step.delivered:
                raise StopIteration from None
            # The last loop stopped just short of the source's end, which is not this loop's end.
            self.reset()
            return self.take()
        self.cursor.advance(self._schedule.after(step), self.setup.batch_size)
        return delivery.request, delivery.outputs

    def reset(self) -> None:
        """Begins the next epoch, unless this one is untouched. A running schedule just carries on."""
        self.cursor.reset(skips_rest=self._is_aligned)

    def close(self) -> None:
        if self._loader is not None:
            self._loader.close()
        self.let_go()

    def let_go(self) -> None:
        """Leaves the loader to close itself, which unlike `close` is safe during garbage collection."""
        self._loader = None

    def checkpoint(self, place: Place | None = None) -> bytes:
        """What resumes at `place`, by default where the stream stands."""
        step, taken, ended = place or self.cursor.place
        if ended:
            step, taken = step.next_epoch(), 0
        # The offset is kept apart because, padding included, it may pass the dataset's length.
        state = save_state(step._replace(delivered=0), self._fingerprint())
        own = {"shard_id": self._shard_id, "offset": step.delivered, "taken": taken}
        return json.dumps({**state, **own}).encode()

    def restore(self, checkpoint: bytes | str) -> None:
        try:
            state = json.loads(checkpoint)
            shard_id, offset, taken = own = [state[name] for name in ("shard_id", "offset", "taken")]
        except (KeyError, TypeError, ValueError):
            raise StateError(
                "This is not what raydali's checkpoint() or checkpoints() returned. "
                "DALI's own checkpoints cannot be loaded."
            ) from None
        if not all(type(number) is int and number >= 0 for number in own):
            raise StateError(f"The checkpoint is damaged: {own} should be whole numbers.")
        step = load_state(state, self._fingerprint(), self.setup.program.version_1_listings)
        # Trainers often keep only rank 0's checkpoint, and its seed is not the other ranks'.
        seed = step.seed if shard_id == self._shard_id else self.cursor.place.step.seed
        is_uncounted = state["version"] == 1 and not (self.is_replayable or self.shards or step.epoch)
        read = offset if is_uncounted else step.read
        self.cursor.place = Place(Step(seed, step.epoch, offset, read), taken)

    @property
    def _shard_id(self) -> int:
        return self.shards.first if self.shards else 0

    def _fingerprint(self) -> dict[str, Any]:
        if (shards := self.shards) is None:
            return {"length": sys.maxsize, "shards_version": SHARDS_VERSION}
        return {
            **self.setup.program.fingerprint(shards.ordering),
            "shards_version": SHARDS_VERSION,
            "num_shards": shards.count,
            "stick_to_shard": not shards.rotate,
            "shuffle_after_epoch_seed": shards.shared_seed,
        }

    def _choose_actors(self, actors: int | None) -> int:
        local = [op for op in self._externals if op.source is None or inspect.isgenerator(op.source)]
        if actors is None:
            ray = sys.modules.get("ray")
            return int(ray is not None and ray.is_initialized() and not local)
        if actors and local:
            raise ArgumentError(f"The data of {local[0]} exists only in this process. Pass actors=0.")
        return actors
