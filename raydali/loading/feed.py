"""The loaders behind a `DistributedIterator`: one for each device that loads rows of its own."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from raydali.actors.options import LoaderOptions
from raydali.actors.threads import fair_threads
from raydali.batch import Batch
from raydali.engine.program import Program
from raydali.errors import SampleError
from raydali.loading.delivery import OpenMemory
from raydali.loading.loader import Loader
from raydali.loading.stats import SUMMED, bottleneck
from raydali.order.ordering import Ordering
from raydali.order.schedule import Schedule, Step

SAMPLE_INFO = ("index", "valid")


class Share(NamedTuple):
    """The rows that one device loads, and the GPU that they are delivered on."""

    schedule: Schedule
    gpu: int | None


class Fetched(NamedTuple):
    """Each share's batches by name, the samples that were replaced in them, and their sources' digests."""

    parts: list[dict[str, Batch]]
    replaced: list[SampleError]
    digests: dict[str, str]


class Feed:
    """Fetches a step from each share's loader, and names its outputs. Dropping it closes the loaders.

    Attributes:
        schedule: Gives the steps, which are the same for all shares.
        loaders: One for each share.
    """

    def __init__(
        self,
        program: Program,
        shares: Sequence[Share],
        options: LoaderOptions,
        substitutes: Ordering | None,
        names: Sequence[str],
        sample_info: bool,
        open_memory: OpenMemory,
    ) -> None:
        self.schedule, self._names, self._sample_info = shares[0].schedule, names, sample_info
        if len(shares) > 1 and options.threads is None and options.placement == "colocated":
            options = replace(options, threads=fair_threads(len(shares) * max(options.actors, 1)))
        self._gpus = [share.gpu for share in shares]
        self.loaders: list[Loader] = []
        with ExitStack() as stack:
            for schedule, gpu in shares:
                self.loaders.append(Loader(program, schedule, gpu, options, substitutes, open_memory))
                stack.callback(self.loaders[-1].close)
            self._closing = stack.pop_all()

    def fetch(self, step: Step) -> Fetched:
        fetched = Fetched([], [], {})
        for loader in self.loaders:
            request, outputs, replaced, digests = loader.fetch(step)
            part = dict(zip(self._names, outputs, strict=True))
            if self._sample_info:
                rows = len(outputs[0])  # An external source's batch may be short.
                indices, valid = request.indices[:rows].copy(), request.valid[:rows].copy()
                valid[list(replaced)] = False
                part.update(zip(SAMPLE_INFO, map(Batch.from_dense, (indices, valid)), strict=True))
            fetched.parts.append(part)
            fetched.replaced.extend(replaced.values())
            fetched.digests.update(digests)
        return fetched

    def stats(self) -> dict[str, Any]:
        report, *others = [loader.stats() for loader in self.loaders]
        for other in others:
            for name in "samples", "actors", "actors_replaced":
                report[name] += other[name]
            for name in SUMMED:
                for key, amount in other[name].items():
                    report[name][key] = report[name].get(key, 0) + amount
            # The first loader took the wait for the others to be the trainer's work.
            trainer, waited = report["trainer_seconds"], other["trainer_seconds"]["waiting"]
            trainer.update(waiting=trainer["waiting"] + waited, working=max(trainer["working"] - waited, 0.0))
        return {**report, "bottleneck": bottleneck(report, self._gpus[0] is not None)} if others else report

    def close(self) -> None:
        self._closing.close()
