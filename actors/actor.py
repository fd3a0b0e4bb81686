"""The actor. It holds a program and no cursor, so that any one of them can compute any batch."""

from __future__ import annotations

import gc
import os
import pickle
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import ray

from raydali.actors.faults import Failure
from raydali.actors.messages import Order, Reply, packed
from raydali.actors.sender import Packer
from raydali.batch import HostArray
from raydali.cpu.buffers import HostBuffers
from raydali.cuda.device import choose_gpu, gpu_count
from raydali.engine.executor import Executor, Settings
from raydali.errors import DeviceError

if TYPE_CHECKING:
    from raydali.cuda.ring import Mappings


@dataclass(frozen=True)
class Setup:
    """What an actor is told before its program.

    Attributes:
        on_gpu: Whether it computes on the first GPU that it sees.
        settings: How its executor works.
        environment: Variables to set before anything reads them. A colocated actor gets the trainer's, since
            any of them may matter to a user's function. They can hold secrets, so they are never printed.
        trainer_node: The id of the trainer's node. There, the actor takes the next two as its own.
        folder: The trainer's working directory.
        import_path: The trainer's `sys.path`.
        finish_here: Whether it normalises and converts images itself, on the trainer's node.
        finish_elsewhere: The same, on other nodes. Otherwise it sends uint8, which is smaller.
    """

    on_gpu: bool
    settings: Settings
    environment: dict[str, str] = field(repr=False)
    trainer_node: str
    folder: str
    import_path: list[str]
    finish_here: bool
    finish_elsewhere: bool


class LoaderActor:
    """Computes batches, one on each of Ray's threads."""

    _executor: Executor
    _mappings: Mappings | None = None
    _finishes: bool

    def __init__(self) -> None:
        self._buffers = HostBuffers()
        self._is_new = True

    def open(self, setup: Setup, pickled: bytes, indexes: list[HostArray]) -> tuple[str, int] | Failure:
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
            program = pickle.loads(pickled, buffers=indexes)
            program.share_indexes()
            self._executor = Executor(program, 0 if setup.on_gpu else None, setup.settings)
        except Exception as error:
            return Failure.of(error)
        gc.freeze()  # Full collections would otherwise walk every imported module, and stall all lanes.
        return node, pid

    def whereabouts(self) -> tuple[str, int]:
        """The id of this actor's node, and of its process."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def run(self, call: bytes) -> bytes | list[Reply]:
        """Computes pickled orders, and begins to read for the calls that are expected next."""
        orders, expected = pickle.loads(call)
        for requests in expected:
            self._executor.expect(requests)
        # Steps that are computed together are finished here, but that must not depend on their company.
        groups = [orders] if self._finishes else [[order] for order in orders]
        replies = [reply for group in groups for reply in self._fulfil(group)]
        if self._is_new:  # The first batch has no slots, and later ones do not need the memory that it took.
            self._is_new = False
            self._executor.trim()
        return packed(replies)

    def unmap(self, handles: list[bytes]) -> list[Reply]:
        """Lets go of slots that the trainer means to free."""
        if self._mappings is not None:
            self._mappings.unmap(handles)
        return []

    def _open_gpu(self) -> None:
        if not gpu_count():
            raise DeviceError(
                "The actor was given a GPU, but its process sees none "
                f"(CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES')}). Run `raydali doctor`."
            )
        choose_gpu(0)
        from raydali.cuda.lane import shrink_context
        from raydali.cuda.ring import Mappings

        shrink_context()
        self._mappings = Mappings()

    def _fulfil(self, orders: list[Order]) -> list[Reply]:
        packers = [Packer(order, self._mappings, self._buffers, self._finishes) for order in orders]
        steps = [(order.request, packer) for order, packer in zip(orders, packers, strict=True)]
        return [
            Failure.of(outcome) if isinstance(outcome, Exception) else packer.shipment(outcome)
            for outcome, packer in zip(self._executor.run_together(steps), packers, strict=True)
        ]
