"""The actor. It holds a program and no cursor, so that any one of them can compute any batch."""

from __future__ import annotations

import gc
import os
import pickle
import sys
import threading
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import ray

from raydali.actors.faults import Failure
from raydali.actors.messages import Order, Shipment, packed
from raydali.actors.sender import shipment_of
from raydali.actors.threads import bind_process
from raydali.batch import Array, HostArray
from raydali.cuda.device import choose_gpu, gpu_count
from raydali.engine.device import open_device
from raydali.engine.engine import Engine, Settings
from raydali.engine.group import Group
from raydali.errors import DeviceError
from raydali.signatures import WHOLE_URLS
from raydali.sources.storage.patience import longest_wait

if TYPE_CHECKING:
    from raydali.cuda.slots import Mappings

WATCH_GROUP = "watch"
"""The concurrency group whose thread answers while all the others wait for batches."""


@dataclass(frozen=True)
class Setup:
    """What an actor is told before its program.

    Attributes:
        on_gpu: Whether it computes on the first GPU that it sees.
        settings: How its engine works.
        working_memory: The most GPU memory for that.
        environment: Variables to set before anything reads them. A colocated actor gets the trainer's, since
            any of them may matter to a user's function. They can hold secrets, so they are never printed.
        whole_urls: The secret parts of the program's URLs, which its pickle lacks.
        trainer_node: The id of the trainer's node. There, the actor takes the next two as its own.
        folder: The trainer's working directory.
        import_path: The trainer's `sys.path`.
        cores: Those that it moves to on the trainer's node, or None to stay on the ones that Ray has.
        finish_here: Whether it normalises and converts images itself, on the trainer's node.
        finish_elsewhere: The same, on other nodes. Otherwise it sends uint8, which is smaller.
    """

    on_gpu: bool
    settings: Settings
    working_memory: int | None
    environment: dict[str, str] = field(repr=False)
    whole_urls: dict[str, str] = field(repr=False)
    trainer_node: str
    folder: str
    import_path: list[str]
    cores: set[int] | None
    finish_here: bool
    finish_elsewhere: bool


class LoaderActor:
    """Passes orders to an engine. Each waits for its result on one of Ray's threads."""

    _engine: Engine
    _mappings: Mappings | None = None

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._upcoming: dict[int, Group] = {}
        self._latest = -1

    def open(self, setup: Setup, pickled: bytes, indexes: list[HostArray]) -> tuple[str, int] | Failure:
        """Gets ready to work, and returns this actor's node and process."""
        node, pid = self.whereabouts()
        is_local = node == setup.trainer_node
        os.environ.update(setup.environment)
        WHOLE_URLS.update(setup.whole_urls)
        try:
            if is_local:
                if setup.cores is not None:
                    bind_process(setup.cores)
                os.chdir(setup.folder)
                sys.path[:] = dict.fromkeys([*setup.import_path, *sys.path])
            if setup.on_gpu:
                self._open_gpu()
            settings = replace(
                setup.settings, finishes=setup.finish_here if is_local else setup.finish_elsewhere
            )
            program = pickle.loads(pickled, buffers=indexes)
            program.share_indexes()
            self._engine = Engine(
                program, open_device(0 if setup.on_gpu else None, setup.working_memory), settings
            )
        except Exception as error:
            return Failure.of(error)
        gc.freeze()  # Full collections would otherwise walk every imported module, and stall all stages.
        return node, pid

    def whereabouts(self) -> tuple[str, int]:
        """The id of this actor's node, and of its process."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def run(self, pickled: bytes) -> bytes | Shipment:
        """Computes a pickled order, and begins on the groups that it says are to come."""
        order: Order = pickle.loads(pickled)
        slot, is_first = self._mapped(order.slot), self._latest < 0
        result = self._begin(order, slot).future.result()
        refusal = None if self._mappings is None else self._mappings.refusal
        shipment = shipment_of(result, slot, self._engine.device, refusal)
        if is_first:  # It had no slot, and later groups do not need the memory that it took.
            result.pieces.clear()
            self._engine.device.trim()
        return packed(shipment)

    def longest_wait(self) -> tuple[float, str] | None:
        """How long this actor has been waiting for a store, and for what."""
        return longest_wait()

    def unmap(self, handles: list[bytes]) -> None:
        """Lets go of slots that the trainer means to free."""
        if self._mappings is not None:
            self._mappings.unmap(handles)

    def _mapped(self, slot: tuple[bytes, int] | None) -> Array | None:
        if self._mappings is None or slot is None:
            return None
        return self._mappings.array(*slot, np.dtype(np.uint8))

    def _begin(self, order: Order, slot: Array | None) -> Group:
        with self._lock:
            group = self._upcoming.pop(order.serial, None)
            if group is None or len(group.requests) != len(order.requests):
                if group is not None:
                    self._engine.drop(group)
                group = self._engine.submit(order.serial, order.requests)
            self._engine.want(group, slot)
            self._latest = max(self._latest, order.serial)
            for serial in [serial for serial in self._upcoming if serial < order.oldest]:
                self._engine.drop(self._upcoming.pop(serial))
            for serial, requests in order.upcoming:
                if serial > self._latest:  # Calls can overtake each other.
                    self._upcoming[serial] = self._engine.submit(serial, requests)
        return group

    def _open_gpu(self) -> None:
        if not gpu_count():
            raise DeviceError(
                "The actor was given a GPU, but its process sees none "
                f"(CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')}). Run `raydali doctor`."
            )
        choose_gpu(0)
        from raydali.cuda.lane import shrink_context
        from raydali.cuda.slots import Mappings

        shrink_context()
        self._mappings = Mappings()
