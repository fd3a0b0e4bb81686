"""The actor. It holds a program and no cursor, so that any one of them can compute any batch."""

from __future__ import annotations

import gc
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import ray

from raydali.actors.buffers import HostBuffers
from raydali.actors.faults import Failure
from raydali.actors.parcels import Order, Parcel, Reply, Shipment, element_count, packed
from raydali.batch import Batch
from raydali.cuda.device import choose_gpu, gpu_count
from raydali.engine.executor import Executor, Settings
from raydali.errors import DeviceError
from raydali.operators.values import Value, move, realise
from raydali.plan import ImagePlan

if TYPE_CHECKING:
    from raydali.cuda.ring import Mappings


@dataclass(frozen=True)
class Setup:
    """What an actor is told before its program.

    Attributes:
        on_gpu: Whether it computes on the first GPU that it sees.
        settings: How its executor works.
        environment: Variables to set before anything reads them.
        trainer_node: The id of the trainer's node. There, the actor takes the next two as its own.
        folder: The trainer's working directory.
        import_path: The trainer's `sys.path`.
        finish_here: Whether it normalises and converts images itself, on the trainer's node.
        finish_elsewhere: The same, on other nodes. Otherwise it sends uint8, which is smaller.
    """

    on_gpu: bool
    settings: Settings
    environment: dict[str, str]
    trainer_node: str
    folder: str
    import_path: list[str]
    finish_here: bool
    finish_elsewhere: bool


class LoaderActor:
    """Computes batches, one on each of Ray's threads."""

    _executor: Executor
    _mappings: Mappings
    _finishes: bool

    def __init__(self, lanes: int) -> None:
        self._partners = ThreadPoolExecutor(lanes, thread_name_prefix="raydali-lane")
        self._buffers = HostBuffers()
        self._ipc_refusal: str | None = None

    def open(self, setup: Setup, program: bytes) -> tuple[str, int] | Failure:
        """Gets ready to work, and returns this actor's node and process."""
        node, pid = self.whereabouts()
        is_local = node == setup.trainer_node
        os.environ.update(setup.environment)
        try:
            if is_local:
                os.chdir(setup.folder)
                sys.path[:] = dict.fromkeys([*setup.import_path, *sys.path])
            if setup.on_gpu:
                self._open_gpu()
            self._finishes = setup.finish_here if is_local else setup.finish_elsewhere
            self._executor = Executor(pickle.loads(program), 0 if setup.on_gpu else None, setup.settings)
        except Exception as error:
            return Failure.of(error)
        gc.freeze()  # Full collections would otherwise walk every imported module, and stall all lanes.
        return node, pid

    def whereabouts(self) -> tuple[str, int]:
        """The id of this actor's node, and of its process."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def run(self, call: bytes) -> bytes | list[Reply]:
        """Computes pickled orders: the first apart from the rest if they are large, or else all together."""
        orders, are_large = pickle.loads(call)
        if are_large and len(orders) > 1:
            rest = self._partners.submit(self._fulfil, orders[1:])
            return packed(self._fulfil(orders[:1]) + rest.result())
        if self._finishes:
            return packed(self._fulfil(orders))
        # Steps that are computed together are finished here, but that must not depend on their company.
        return packed([reply for order in orders for reply in self._fulfil([order])])

    def unmap(self, handles: list[bytes]) -> list[Reply]:
        """Lets go of slots that the trainer means to free."""
        self._mappings.unmap(handles)
        return []

    def _open_gpu(self) -> None:
        if not gpu_count():
            raise DeviceError(
                "The actor was given a GPU, but its process sees none "
                f"(CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')}). Run `raydali doctor`."
            )
        choose_gpu(0)
        from raydali.cuda.ring import Mappings

        self._mappings = Mappings()

    def _fulfil(self, orders: list[Order]) -> list[Reply]:
        packs: list[dict[int, Parcel]] = [{} for _ in orders]
        delivers = [partial(self._deliver, order, pack) for order, pack in zip(orders, packs, strict=True)]
        outcomes = self._executor.run_together([order.request for order in orders], delivers)
        return [
            Failure.of(outcome)
            if isinstance(outcome, Exception)
            else Shipment([*pack.values()], {**outcome.replaced}, {**outcome.counters}, self._ipc_refusal)
            for outcome, pack in zip(outcomes, packs, strict=True)
        ]

    def _deliver(self, order: Order, pack: dict[int, Parcel], number: int, value: Value) -> Value:
        slot = order.slots.get(number)
        pack[number] = (slot and self._write_to_slot(value, *slot)) or self._wrap(value)
        return value

    def _write_to_slot(self, value: Value, handle: bytes, capacity: int) -> Parcel | None:
        from raydali.cuda.ring import IpcRefusedError

        shapes, dtype = value.shapes, value.dtype
        size = element_count(shapes)
        if size * dtype.itemsize > capacity or self._ipc_refusal:
            return None
        try:
            out = self._mappings.array(handle, size, dtype)
        except IpcRefusedError as error:
            self._ipc_refusal = str(error)
            return None
        realise(value, out)
        return Parcel(None, size, dtype, shapes, value.layout)

    def _wrap(self, value: Value) -> Parcel:
        size, finish, sent = element_count(value.shapes), None, value
        if isinstance(value, ImagePlan) and not self._finishes and value.dtype.itemsize > 1:
            bare = value.without_finish()
            if bare is not None:
                finish, sent = value.finish, bare
        if isinstance(sent, Batch) or sent.on_gpu:
            batch = move(realise(sent), to_gpu=False)
        else:
            batch = realise(sent, self._buffers.empty(element_count(sent.shapes), sent.dtype))
        return Parcel(batch.data, size, value.dtype, batch.shapes, value.layout, finish)
