"""`DistributedIterator`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from typing_extensions import Self

from raydali.actors.options import LoaderOptions
from raydali.actors.sizing import with_default_actors
from raydali.batch import Batch
from raydali.engine.program import Program
from raydali.errors import ArgumentError, RaydaliError
from raydali.graph.arguments import conform, require_integer
from raydali.loading.agreement import Agreement, has_store
from raydali.loading.cursor import Cursor
from raydali.loading.delivery import GpuMemory, cupy_memory
from raydali.loading.external import ExternalSources
from raydali.loading.feed import SAMPLE_INFO, Feed, Share
from raydali.loading.loop import Loop
from raydali.loading.outputs import converted, output_names, ragged_names
from raydali.loading.ranks import Ranks, given_device, given_ranks, gpu_of, launcher_gpu, launcher_ranks
from raydali.loading.setup import Loadable, setup_of
from raydali.order.schedule import LastBatch, Step, StridedSchedule, rank_schedule
from raydali.order.state import load_state, save_state
from raydali.printable import log
from raydali.sources.storage.patience import Patience

_SAME_TERMS = (
    "Give every rank the same seed, data, batch size and last_batch. The iterator does the sharding."
)
_SAME_SOURCES = (
    "The ranks divide an external source between them, so it must give all of them the same items. If it "
    "picks this rank's share itself, pass it sharded=True."
)


class DistributedIterator:
    """Delivers one rank's batches of a pipeline, as dicts of NumPy or CuPy arrays, an epoch a loop.

    An output that is text is a list of `str`.

    The dataset is opened here. The rank and the GPU are found, and the actors started, at first use.

    All errors derive from `RaydaliError`, except that one raised by your own function keeps its type.

    - Batches are copies. A CuPy array's memory is reused once it and its views are gone, and the streams that
      were current when you took batches have passed that point. A ragged output is views of one buffer, so
      keeping one keeps them all.
    - A reader's `shard_id`, `num_shards` and `seed` must equal the rank, the world size and the seed, except
      that different seeds unpair readers. If the ranks change, the next loop raises.
    - At its first loop, each rank compares its seed, dataset, batch size and `last_batch` with those of the
      first rank to get there. It compares its position at steps 2, 4, 8 and so on, and at an epoch's end. The
      checks use the key-value store of `torch.distributed`, `jax.distributed` or Ray Train, if there is one,
      and wait for no rank. They pair iterators that were made by the same lines of code.
    - For a replaced sample, "index" still names the bad one. A function of whole batches that raises is
      called again with each sample alone, to find the bad ones. If all or none fail so, its error is raised.
    - A Python dataset gets an actor for each of the rank's cores, or of `num_threads`, up to 8. They must fit
      half of the node's free memory, each counted as large as this process, and a tenth of the GPU's, at 2 GB
      each. With `gpu_memory_limit` or `placement="cluster"` the default stays one.

    Args:
        pipeline: What to run. Its batch size is this rank's.
        output_map: A name for each of the pipeline's outputs, unless it returns a dict.
        ragged: The outputs whose samples may differ in shape. Each is a list of arrays, on its device.
        rank: This process's place among those that share the dataset. By default the framework's, Ray
            Train's, or `RANK`. With model parallelism, pass the data-parallel rank.
        world_size: How many share the dataset. Pass it with `rank`, or 1 alone to load everything here.
        device: Where GPU operators run: a GPU's number, "cuda:N" or "cpu". By default this rank's GPU.
        seed: Keys the order, and must be equal on all ranks. It also keys augmentation, unless the pipeline
            or the operator has its own.
        last_batch: "pad" fills an epoch's last step, "drop" leaves it out, "partial" gives short batches.
            By default "pad", unless a training framework needs another to count each sample once.
        sample_info: Adds "index", each sample's place in the dataset, and "valid", which is False for
            padding and replacements. Both are on the host.
        on_error: "raise" stops at a bad sample. "replace" logs it and puts another in its place.
        max_errors: The most samples that a rank replaces in an epoch, or since a resume.
        actors: Ray actors for each of this rank's devices. 0 runs in this process, without Ray. By default
            one, or several where `fn.readers.dataset` runs the user's Python.
        placement: "colocated" uses the trainer's node and GPU. "cluster" spreads the actors over nodes.
        actor_options: Ray's options for each actor, under placement="cluster".
        transport: How batches leave an actor: "ipc", "object_store", or "auto" for the best that works.
        prefetch: The batches in flight.
        gpu_memory_limit: The most GPU memory for an actor and its finished batches, in bytes.
        timeout: The seconds without progress after which an actor is given up, and for which a store's
            outage is waited out.
        size: The samples in an epoch, for a pipeline whose source has no length.
    """

    def __init__(
        self,
        pipeline: Loadable,
        output_map: Sequence[str] | None = None,
        *,
        ragged: str | Sequence[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = None,
        seed: int = 0,
        last_batch: LastBatch | None = None,
        sample_info: bool = False,
        on_error: Literal["raise", "replace"] = "raise",
        max_errors: int = 100,
        actors: int | None = None,
        placement: Literal["colocated", "cluster"] = "colocated",
        actor_options: dict[str, Any] | None = None,
        transport: Literal["auto", "ipc", "object_store"] = "auto",
        prefetch: int | None = None,
        gpu_memory_limit: int | None = None,
        timeout: float = 300,
        size: int | None = None,
    ) -> None:
        self._given_ranks = given_ranks(rank, world_size)
        self._cursor = Cursor(require_integer("seed", seed, 0))
        self._given_last_batch: LastBatch | None = conform("last_batch", last_batch, LastBatch | None)
        self._last_batch: LastBatch = self._given_last_batch or "pad"
        self._sample_info: bool = conform("sample_info", sample_info, bool)
        self._replaces = conform("on_error", on_error, Literal["raise", "replace"]) == "replace"
        self._max_errors = require_integer("max_errors", max_errors, 0)
        self._chooses_actors = actors is None
        options = LoaderOptions(
            1 if actors is None else actors,
            placement,
            actor_options,
            transport,
            prefetch,
            gpu_memory_limit,
            timeout,
        )

        with Patience(options.timeout).in_use():
            setup = setup_of(pipeline)
        self._program = setup.program
        if setup.checkpoint is not None:
            raise ArgumentError(
                "The pipeline's `checkpoint` is a place in DALI's shards, which DistributedIterator does not "
                "use. Leave it out, and resume with state_dict() and load_state_dict()."
            )
        self._options, self._batch_size = replace(options, threads=setup.threads), setup.batch_size
        self._names = output_names(output_map, setup)
        self._ragged = ragged_names(ragged, self._names)
        for name in (name for name in SAMPLE_INFO if self._sample_info and name in self._names):
            raise ArgumentError(f"`sample_info` adds {name!r} to each batch, so rename that output.")
        self._ordering = self._program.ordering(None if size is None else require_integer("size", size, 1))
        _check_readers(self._program, self._cursor.next_loop.seed, self._last_batch)
        self._device = given_device(device, setup.device_id)

        self._agreement, self._external = Agreement(), ExternalSources(self._program, self._batch_size)
        self._ranks: Ranks | None = None
        self._feed: Feed | None = None
        self._loops_made = self._running_loop = self._states_loaded = 0
        self._closed = False
        if self._given_ranks is not None or self._last_batch == "drop":
            # What is wrong for any rank that detection could find is reported now.
            rank_schedule(self._ordering, *(self._given_ranks or (0, 1)), self._batch_size, self._last_batch)
        if self._given_ranks is not None:
            self._resolved_ranks()

    def __len__(self) -> int:
        """The steps of a whole epoch, which are equal on all ranks."""
        return self._schedules(self._resolved_ranks())[0].steps_left(0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """A loop over one epoch. Its first `next()` starts that epoch, and retires older loops."""
        self._loops_made += 1
        return self._make_loop(self._loops_made)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def epoch(self) -> int:
        """The epoch last begun or set."""
        return self._cursor.epoch

    @property
    def actor_handles(self) -> list[Any]:
        """The Ray handles of this rank's actors. Asking for them starts the actors."""
        loaders = [] if self._closed else self._started().loaders
        return [handle for loader in loaders for handle in loader.actor_handles]

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop run `epoch`. A position just loaded inside that epoch is kept."""
        self._cursor.set_epoch(require_integer("epoch", epoch, 0))
        self._agreement.withdraw_places()

    def state_dict(self) -> dict[str, Any]:
        """Where the stream stands after the batches delivered so far: small JSON, equal on all ranks."""
        return save_state(self._cursor.place.step, self._fingerprint) | self._external.state(self._world_size)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop resume at `state`, with its seed, under any ranks and batch size."""
        step = load_state(state, self._fingerprint, self._program.version_1_listings)
        self._cursor.load(self._external.load(state, step, self._ordering.length, self._world_size))
        self._states_loaded += 1
        self._agreement.withdraw_places()

    def scale(self, actors: int) -> None:
        """Changes the number of actors for each device, at any step. No batch changes.

        An actor keeps the threads that it started with, so only new ones have the new share of the cores.
        """
        for loader in self._started().loaders:
            loader.scale(actors)
        self._options, self._chooses_actors = replace(self._options, actors=actors), False

    def stats(self) -> dict[str, Any]:
        """What loading has done so far, and where its time went. It starts the actors, if no loop has.

        The trainer's wait counts as work while its CUDA stream still has over a step to do. The stages are:

        - `read`: reading samples.
        - `parse`: reading image headers.
        - `render`: decoding, resizing and normalising on the CPU.
        - `audio`: decoding sound and computing its features on the CPU.
        - `search`: finding windows for `random_bbox_crop`.
        - `cpu_decode`: decoding what the GPU leaves to the CPU.
        - `video`: decoding video, and without a GPU all that fuses with it.
        - `user`: your functions, datasets and external sources.
        - `gpu`: waiting for the GPU.
        - `other`: all other operators, launching kernels, and waiting for the GIL.
        - `receive`: copying out of a slot or the object store, in the trainer's process.
        """
        return (self._feed or self._started()).stats()

    def close(self) -> None:
        """Stops the actors and frees their memory. Batches already handed out stay valid."""
        self._closed = True
        if self._feed is not None:
            self._feed.close()

    # What an integration overrides.

    def _detect_ranks(self) -> Ranks:
        return launcher_ranks()

    def _detect_gpu(self) -> int | None:
        return launcher_gpu()

    @staticmethod
    def _open_memory(gpu: int) -> GpuMemory:
        return cupy_memory(gpu)

    def _join(self, name: str, parts: Sequence[Batch]) -> Any:
        """An output as one array, from what each of this process's devices loaded."""
        return parts[0].dense()

    def _split(self, parts: Sequence[Batch]) -> list[Any]:
        """An output as an array a sample."""
        return parts[0].samples()

    def _schedules(self, ranks: Ranks) -> list[StridedSchedule]:
        """What each of this process's devices loads."""
        return [rank_schedule(self._ordering, *ranks, self._batch_size, self._last_batch)]

    def _stride(self, ranks: Ranks) -> int:
        """How far apart this process's rows lie in the global batch."""
        return ranks.world_size

    def _gpus(self) -> list[int | None]:
        """For each schedule, where GPU operators run."""
        return [gpu_of(self._device, self._detect_gpu)]

    def _make_loop(self, serial: int) -> Loop:
        return Loop(self, serial)

    def _open_feed(self, shares: Sequence[Share]) -> Feed:
        options, substitutes = self._options, self._ordering if self._replaces else None
        if self._chooses_actors:
            options = with_default_actors(options, self._program, [share.gpu for share in shares])
        return Feed(
            self._program, shares, options, substitutes, self._names, self._sample_info, self._open_memory
        )

    def _assemble(self, parts: list[dict[str, Batch]]) -> dict[str, Any]:
        return {
            name: converted(name, [part[name] for part in parts], self._ragged, self._join, self._split)
            for name in parts[0]
        }

    # What a loop calls.

    def _started(self) -> Feed:
        if self._closed:
            raise RaydaliError("This iterator is closed. Make a new one, and load this one's state_dict().")
        if self._feed is None:
            ranks = self._resolved_ranks()
            is_compared = ranks.world_size > 1 and has_store()
            schedules = self._external.schedules(self._schedules(ranks), self._stride(ranks), is_compared)
            gpus = self._gpus() if self._program.graph.uses_gpu else [None] * len(schedules)
            shares = [Share(*share) for share in zip(schedules, gpus, strict=True)]
            self._feed = self._open_feed(shares)
        return self._feed

    def _begin_loop(self, serial: int) -> tuple[Step, int]:
        """Where a new loop starts, and how many steps it has."""
        ranks = self._resolved_ranks()
        if ranks.world_size > 1:
            terms = {
                "seed": self._cursor.next_loop.seed,
                "batch_size": self._batch_size,
                "last_batch": self._last_batch,
                "world_size": ranks.world_size,
                **{f"the dataset's {name}": value for name, value in self._fingerprint.items()},
            }
            self._agreement.check(f"terms/{self._states_loaded}", ranks.rank, terms, _SAME_TERMS)
        if not self._cursor.is_loaded:
            self._external.digests.clear()  # An epoch that runs again may be shuffled anew.
        self._agreement.begin_loop()
        self._running_loop, step = serial, self._cursor.begin_loop()
        return step, self._schedules(ranks)[0].steps_left(step.delivered)

    def _check_place(self, steps: int | None, step: Step) -> None:
        if self._ranks is not None and self._ranks.world_size > 1:
            self._agreement.check_place(self._ranks.rank, steps, step, self._cursor.was_aimed)

    def _check_sources(self, digests: Mapping[str, str]) -> None:
        self._external.verify(digests)
        if self._ranks is not None and self._ranks.world_size > 1:
            for name, digest in digests.items():
                topic, terms = f"source/{self._states_loaded}/{name}", {"the first item's digest": digest}
                self._agreement.check(topic, self._ranks.rank, terms, _SAME_SOURCES)

    @property
    def _world_size(self) -> int | None:
        """Given only where a state depends on it, since a state may be loaded before the ranks are known."""
        return self._resolved_ranks().world_size if self._external.depend_on_ranks else None

    @property
    def _fingerprint(self) -> dict[str, Any]:
        with Patience(self._options.timeout).in_use():
            return self._program.fingerprint(self._ordering)

    def _resolved_ranks(self) -> Ranks:
        ranks = self._given_ranks or self._detect_ranks()
        if self._ranks is None:
            _check_shards(self._program, ranks)
            self._external.check(ranks.world_size)
            self._ranks = ranks
        elif ranks != self._ranks and not self._closed:
            raise RaydaliError(
                f"This iterator was first used as rank {self._ranks.rank} of {self._ranks.world_size}, but "
                f"the process is now rank {ranks.rank} of {ranks.world_size}. Set up distributed training "
                "before len() or the first loop, or pass `rank` and `world_size`."
            )
        return self._ranks


def _check_readers(program: Program, seed: int, last_batch: LastBatch) -> None:
    for reader in program.readers:
        for name, own in ("seed", reader.seed), ("shuffle_after_epoch_seed", reader.shuffle_after_epoch_seed):
            if own not in (None, -1, seed) and not (name == "seed" and program.unpaired):
                raise ArgumentError(
                    f"{reader} has {name}={own}, but DistributedIterator keys the order with its own `seed`, "
                    f"which is {seed}. Remove the reader's, and pass one seed to the iterator on all ranks. "
                    "To keep two readers from being paired, give each a seed of its own."
                )
        if reader.stick_to_shard:
            log.warning(
                "%s: stick_to_shard has no effect, as DistributedIterator deals each epoch afresh.", reader
            )
        if reader.pad_last_batch and last_batch != "pad":
            log.warning("%s: pad_last_batch gives way to the iterator's last_batch=%r.", reader, last_batch)


def _check_shards(program: Program, ranks: Ranks) -> None:
    for reader in program.readers:
        if reader.shard_id not in (None, ranks.rank) or reader.num_shards not in (None, ranks.world_size):
            raise ArgumentError(
                f"{reader} has shard_id={reader.shard_id} and num_shards={reader.num_shards}, but this is "
                f"rank {ranks.rank} of {ranks.world_size}. DistributedIterator does the sharding: leave "
                "both out of the reader, or pass the iterator the same `rank` and `world_size`."
            )
