"""Runs operators as they are called, each call as a small graph of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import numpy as np

from raydali.batch import Batch
from raydali.cpu.threads import Workers, usable_cores
from raydali.engine.evaluation import Evaluation
from raydali.errors import ArgumentError, BadRowsError, OperatorError, SampleError
from raydali.experimental.dynamic._device import Device
from raydali.experimental.dynamic.random import RNG, get_default_rng
from raydali.fusion.plan import ImagePlan
from raydali.graph.arguments import require_integer
from raydali.graph.graph import Graph
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.values import Value, realise
from raydali.order.schedule import Request
from raydali.sources.storage.ragged import host_bytes

if TYPE_CHECKING:
    from raydali.cuda.lane import Lane

Origin = Callable[[int], tuple[str, int]]
"""The name and the index of the sample that a row was made from."""

_workers = Workers(usable_cores())
_local = threading.local()


def set_num_threads(count: int) -> None:
    """Sets how many CPU threads share a batch's samples. By default there is one a core."""
    global _workers
    _workers = Workers(require_integer("count", count, 1))


def get_num_threads() -> int:
    """How many CPU threads share a batch's samples."""
    return _workers.helpers + 1


@dataclass(eq=False)
class Cell:
    """A computed batch, or images whose decoding waits so that the next operator can fuse with it.

    Attributes:
        value: The batch or the plan.
        gpu: The GPU that it is on, or None for the host.
        origin: Names its rows in errors.
        extended: Whether an operator has already built on the plan.
    """

    value: Value
    gpu: int | None = None
    origin: Origin | None = None
    extended: bool = False

    def batch(self) -> Batch:
        if not isinstance(value := self.value, Batch):
            with _working(self.gpu, self.origin):
                value = self.value = realise(value)
        return value

    def node(self) -> DataNode:
        """Stands for this value in one call's graph."""
        if self.extended:  # Each further reader would otherwise decode the images again.
            self.batch()
        self.extended = True
        return DataNode(_Held.create(cell=self, device="cpu" if self.gpu is None else "gpu"))


class _Held(Op, name="_held"):
    """Brings an earlier call's result into a graph.

    Args:
        cell: The result.
    """

    _: KW_ONLY
    cell: Cell

    def run(self, context: Context) -> Value:
        return self.cell.value


def evaluate(
    nodes: Sequence[DataNode], cells: Sequence[Cell], rows: int, device: Device | None, rng: RNG | None
) -> list[Cell]:
    """Computes `nodes`, whose graph reads `cells`, for a batch of `rows` samples."""
    graph = Graph.leading_to(nodes)
    gpus = {cell.gpu for cell in cells} | {None if device is None else device.resolve()}
    gpus.discard(None)
    if len(gpus) > 1:
        raise ArgumentError(
            f"One call cannot span the GPUs {sorted(map(str, gpus))}. Use `.gpu(index)` first."
        )
    gpu = gpus.pop() if gpus else Device("gpu").resolve() if graph.uses_gpu else None
    is_random = any(hasattr(operator, "seed") for operator in graph.operators)
    if rng is not None and not is_random:
        raise ArgumentError(f"{nodes[0].source.title()} draws no random numbers, so it takes no `rng`.")
    seed = (rng or get_default_rng())() if is_random else 0
    positions = np.arange(rows, dtype=np.int64)
    request = Request(seed, 0, positions, positions, np.ones(rows, np.bool_))
    context = Context(request, seed, graph.ordinals(), {}, gpu is not None, host_bytes)
    origin = next((cell.origin for cell in cells if cell.origin), None)
    with _working(gpu, origin):
        values = Evaluation(graph, graph.operators).run(context, _keeping_plans)
    return [Cell(value, gpu if value.on_gpu else None, origin) for value in values]


def _keeping_plans(value: Value) -> Value:
    """Puts off work on images, but not on pixels in host memory, which the user may write to meanwhile."""
    if isinstance(value, ImagePlan) and (not isinstance(value.source, Batch) or value.source.on_gpu):
        return value
    return realise(value)


@contextmanager
def _working(gpu: int | None, origin: Origin | None) -> Iterator[None]:
    try:
        with _workers.in_use():
            if gpu is None:
                yield
            else:
                with _lane_on(gpu).in_use():
                    yield
    except BadRowsError as error:
        if origin is None:
            raise OperatorError(f"Cannot load {error}.") from None
        row, reason = min(error.reasons.items())
        raise SampleError(*origin(row), reason) from None


def _lane_on(gpu: int) -> Lane:
    from raydali.cuda.lane import Lane

    lanes: dict[int, Lane] = vars(_local).setdefault("lanes", {})
    if gpu not in lanes:
        lanes[gpu] = Lane(gpu)
    return lanes[gpu]
