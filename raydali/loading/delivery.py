"""Divides a group's result into steps, in memory that is the trainer's own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from raydali.batch import Array, Batch
from raydali.engine.results import Result
from raydali.errors import SampleError
from raydali.order.schedule import Request


class GpuMemory(Protocol):
    """A framework's memory on one GPU. A copy there obeys its rules, and frees the loader's at once."""

    def copy(self, data: Array, sizes: Sequence[int]) -> list[Array]:
        """Queues a copy of each run of a flat CuPy array, on a stream that never waits for the trainer."""

    def wait(self) -> None:
        """Returns once the copies have been made."""

    def hand_over(self, arrays: Sequence[Array]) -> None:
        """Gives copies to the calling thread's current stream."""

    def is_busy(self) -> bool:
        """Whether that stream has work left."""

    def close(self) -> None: ...


OpenMemory: TypeAlias = Callable[[int], GpuMemory]


def cupy_memory(gpu: int) -> GpuMemory:
    from raydali.cuda.ring import Ring

    return Ring(gpu)


class Delivery(NamedTuple):
    """One step.

    Attributes:
        request: What was asked for.
        outputs: Those on a GPU hold the framework's own kind of array.
        replaced: By row, why its sample was replaced.
        digests: As in `Result`.
    """

    request: Request
    outputs: list[Batch]
    replaced: dict[int, SampleError]
    digests: dict[str, str]


def deliveries_of(
    result: Result, requests: Sequence[Request], memory: GpuMemory | None
) -> list[Delivery | BaseException]:
    outputs: list[dict[int, Batch]] = [{} for _ in requests]
    for number, pieces in enumerate(result.pieces):
        for piece in pieces:
            batch, shares = piece.batch, list(piece.shares())
            if batch.is_text and batch.on_gpu:  # Strings live on the host.
                batch = batch.with_data(batch.data.get())
            bounds = batch.offsets[[*(rows.start for _, rows in shares), -1]].tolist()
            if memory is not None and batch.on_gpu:
                arrays = memory.copy(batch.data, [end - start for start, end in itertools.pairwise(bounds)])
            else:
                arrays = [batch.data[start:end] for start, end in itertools.pairwise(bounds)]
            for (step, rows), data in zip(shares, arrays, strict=True):
                shapes = batch.shapes[rows.start : rows.stop]
                outputs[step][number] = Batch(data, shapes, batch.layout, batch.is_text)
    if memory is not None:
        memory.wait()
    return [
        result.errors.pop(step)  # Its traceback leads back to the result.
        if step in result.errors
        else Delivery(request, list(outputs[step].values()), result.replaced.get(step, {}), result.digests)
        for step, request in enumerate(requests)
    ]
