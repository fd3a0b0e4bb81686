"""`DistributedIterator`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from raydali.actors.loader import Loader
from raydali.actors.producer import LoaderOptions
from raydali.cuda.device import choose_gpu
from raydali.order.cursor import Cursor
from raydali.order.schedule import LastBatch, rank_schedule
from raydali.order.state import load_state, save_state
from raydali.pipeline import Pipeline, program_of


class DistributedIterator:
    """Delivers one rank's batches of a pipeline, as dicts of NumPy or CuPy arrays, an epoch a loop."""

    def __init__(
        self,
        pipeline: Pipeline,
        output_map: Sequence[str],
        *,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        last_batch: LastBatch = "pad",
        size: int | None = None,
    ) -> None:
        program = program_of(pipeline)
        ordering = program.ordering(size)
        gpu = choose_gpu(pipeline.device_id or 0) if program.graph.uses_gpu else None
        self._names, self._cursor = list(output_map), Cursor(seed)
        self._fingerprint = program.fingerprint(ordering)
        self._schedule = rank_schedule(ordering, rank, world_size, pipeline.batch_size, last_batch)
        self._loader = Loader(program, self._schedule, gpu, LoaderOptions(0, threads=pipeline.num_threads))

    def __len__(self) -> int:
        return self._schedule.steps_left(0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        step = self._cursor.begin_loop()
        for _ in range(self._schedule.steps_left(step.delivered)):
            _, outputs, _ = self._loader.fetch(step)
            step = self._cursor.resume_at = self._schedule.after(step)
            yield {name: output.dense() for name, output in zip(self._names, outputs, strict=True)}

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return save_state(self._cursor.resume_at, self._fingerprint)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._cursor.load(load_state(state, self._fingerprint))

    def close(self) -> None:
        self._loader.close()
