"""One pipeline's batches in DALI's order, for `Pipeline.run` and DALI's iterators."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from raydali.actors.producer import LoaderOptions
from raydali.batch import Batch
from raydali.cuda.device import choose_gpu
from raydali.engine.executor import Result
from raydali.engine.program import Program
from raydali.errors import ArgumentError, StateError
from raydali.loading.closing import Closer
from raydali.loading.loader import Loader
from raydali.loading.local import LocalProducer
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
    return Shards(
        program.ordering(),
        reader.shard_id or 0,
        reader.num_shards or 1,
        rotate=not (reader.stick_to_shard or reader.shuffle_after_epoch),
        pad=reader.pad_last_batch,
        shared_seed=reader.shuffle_after_epoch_seed,
    )


@dataclass(frozen=True)
class Setup:
    """What a stream needs of its pipeline.

    Attributes:
        program: What to run.
        batch_size: The rows of a step.
        device_id: The GPU, if the pipeline names one.
        threads: The CPU threads.
        before_step: Feeds the external sources that have no source of their own.
    """

    program: Program
    batch_size: int
    device_id: int | None
    threads: int
    before_step: Callable[[], None] | None


class _FedLoader:
    """Computes each step only when it is asked for, since what is not yet fed cannot be prefetched."""

    def __init__(self, setup: Setup, schedule: Schedule, gpu: int | None, options: LoaderOptions) -> None:
        self._before_step, self._schedule = setup.before_step, schedule
        self._producer = LocalProducer(setup.program, gpu, options, None)
        self.close = Closer(self, self._producer.close)

    def fetch(self, step: Step, cuda_stream: int) -> tuple[Request, list[Batch], Result]:
        if self._before_step:
            self._before_step()
        self._producer.reclaim(cuda_stream)
        request = self._schedule.request(step)
        result = self._producer.collect(self._producer.submit(request))
        return request, [output for output in result.outputs if isinstance(output, Batch)], result


class Place(NamedTuple):
    """Where a stream stands: the attributes of these names."""

    step: Step
    taken: int
    ended: bool


class Stream:
    """A position in a schedule, and the loader that works ahead of it. The loader starts on first use.

    Args:
        setup: The pipeline.
        schedule: The steps. By default full batches without end.
        actors: How many Ray actors compute batches. None is one if Ray is initialised and they can be used.

    Attributes:
        step: The next step.
        taken: The rows delivered since the last reset, padding included.
        ended: Whether an external source has ended the epoch.
    """

    def __init__(self, setup: Setup, schedule: Schedule | None = None, actors: int | None = 0) -> None:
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
            in_order = [source for source in self._externals if source.needs_one_process]
            unit = setup.batch_size if any(source.gives_batches for source in self._externals) else 1
            self._schedule = ExternalSchedule(
                self._schedule, lone_turn(setup.batch_size), bool(in_order), unit
            )
        self._options = LoaderOptions(actors=self._choose_actors(actors), threads=setup.threads)
        seeds = [*(reader.seed for reader in program.readers), program.graph.seed, 0]
        self.step = Step(next(seed for seed in seeds if seed is not None and seed >= 0), 0)
        self.taken, self.ended = 0, False
        self._loader: Loader | _FedLoader | None = None

    @property
    def place(self) -> Place:
        return Place(self.step, self.taken, self.ended)

    @place.setter
    def place(self, place: Place) -> None:
        self.step, self.taken, self.ended = place

    @property
    def is_replayable(self) -> bool:
        """Whether any step can be computed at any time."""
        return not any(source.needs_one_process for source in self._externals)

    def start(self) -> Loader | _FedLoader:
        if self._loader is None:
            if any(op.source is None for op in self._externals):
                self._loader = _FedLoader(self.setup, self._schedule, self.gpu, self._options)
            else:
                self._loader = Loader(self.setup.program, self._schedule, self.gpu, self._options)
        return self._loader

    def take(self, cuda_stream: int = 0) -> tuple[Request, list[Batch]]:
        """The next step's request and outputs, for use on `cuda_stream`.

        Raises:
            StopIteration: An external source has ended the epoch.
        """
        try:
            if self.ended:
                raise StopIteration
            request, outputs, _ = self.start().fetch(self.step, cuda_stream)
        except (EndOfDataError, StopIteration) as end:
            lost = end.lost if isinstance(end, EndOfDataError) else 0
            self.step = self.step._replace(read=self.step.read + lost)
            if not (self.ended or self.taken) and self.step.delivered:
                # The last loop stopped just short of the source's end, which is not this loop's end.
                self.step = self.step.next_epoch()
                return self.take(cuda_stream)
            self.ended = True
            raise StopIteration from None
        self.step, self.taken = self._schedule.after(self.step), self.taken + self.setup.batch_size
        return request, outputs

    def reset(self) -> None:
        """Begins the next epoch, unless this one is untouched. A running schedule just carries on."""
        if self.ended or (self._is_aligned and self.step.delivered):
            self.step = self.step.next_epoch()
        self.taken, self.ended = 0, False

    def close(self) -> None:
        if self._loader is not None:
            self._loader.close()
        self.let_go()

    def let_go(self) -> None:
        """Leaves the loader to close itself, which unlike `close` is safe during garbage collection."""
        self._loader = None

    def checkpoint(self, place: Place | None = None) -> bytes:
        """What resumes at `place`, by default where the stream stands."""
        step, taken, ended = place or self.place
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
        seed = step.seed if shard_id == self._shard_id else self.step.seed
        is_uncounted = state["version"] == 1 and not (self.is_replayable or self.shards or step.epoch)
        read = offset if is_uncounted else step.read
        self.step, self.taken, self.ended = Step(seed, step.epoch, offset, read), taken, False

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
