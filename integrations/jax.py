"""raydali for JAX."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax._src import distributed  # Has the rank that jax.process_index() would start a back end to find.
from jax.sharding import NamedSharding

from raydali.batch import Batch
from raydali.cuda.device import choose_gpu, gpu_count
from raydali.errors import ArgumentError, OperatorError
from raydali.integrations.jax_arrays import samples_to_jax, to_jax
from raydali.integrations.jax_layout import Layout, named_shardings
from raydali.loading import iterator
from raydali.loading.ranks import Ranks
from raydali.order.schedule import StridedSchedule
from raydali.pipeline import Pipeline
from raydali.printable import log

__all__ = ["DistributedIterator"]


class DistributedIterator(iterator.DistributedIterator):
    """`raydali.DistributedIterator` with `jax.Array`s, and the rank of `jax.distributed`.

    - A global array is, row for row, what one process would load with that global batch. A mesh inside one
      process of several holds that rank's batch.
    - Each device with rows of its own gets its own actors, and `batch_size` must divide among them. Of a
      process's replicas, one loads and the others get copies.
    - Several shardings may split other axes too, but must give a process the same rows.
    - "index" and "valid" are `jax.Array`s, sharded by row. A sharding refuses `last_batch="partial"`.
    - 64-bit outputs become 32-bit unless `jax_enable_x64` is set. An integer that would wrap is an error.
    - A ragged output is cut on the host, since JAX has no views. For `jit`, use `fn.pad` with a `shape`.
    - A batch on a GPU is a copy, and so safe to donate. The actors live in the quarter of the memory that
      JAX's preallocation leaves. On a TPU host, GPU operators run on the CPU.

    Args:
        pipeline: What to run. Its batch is what this process loads, for all its devices together.
        output_map: A name for each of the pipeline's outputs, unless it returns a dict.
        sharding: A `NamedSharding`, or a list or dict with one for each output. The batches are then global
            arrays, each process loads the rows that its devices hold, and replicas get equal rows. Text
            and `ragged` outputs stay lists, of this process's rows only, and their entries may be None.
        device: Without a sharding, where the arrays go. By default JAX's default device.
        **options: As for `raydali.DistributedIterator`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        output_map: Sequence[str] | None = None,
        *,
        sharding: NamedSharding
        | Sequence[NamedSharding | None]
        | Mapping[str, NamedSharding | None]
        | None = None,
        device: Any = None,
        **options: Any,
    ) -> None:
        self._jax_device = device if isinstance(device, jax.Device) else None
        if self._jax_device is not None:
            if device.process_index != jax.process_index():
                raise ArgumentError(f"{device} belongs to another process. Pick one of jax.local_devices().")
            device = device.local_hardware_id if device.platform == "gpu" else "cpu"
        self._layout: Layout | None = None
        self._spans_processes = False
        super().__init__(pipeline, output_map, device=device, **options)
        if sharding is None:
            return
        if self._device is not None:
            raise ArgumentError("`sharding` names the devices, so leave out `device` and the `device_id`.")
        if self._last_batch == "partial":
            raise ArgumentError(
                'last_batch="partial" cannot be sharded, as a global array needs equal shards. Use "pad" '
                'with sample_info=True and mask by "valid", or use "drop".'
            )
        self._shardings = named_shardings(sharding, self._names)
        self._layout = Layout(self._shardings, self._batch_size)
        self._spans_processes = not self._layout.row_sharding.is_fully_addressable
        if self._spans_processes and self._given_ranks not in (None, self._detect_ranks()):
            raise ArgumentError(
                "`sharding` gives each process its rows, so leave out `rank` and `world_size`."
            )

    def _detect_ranks(self) -> Ranks:
        if self._spans_processes:
            return Ranks(jax.process_index(), jax.process_count())
        state = distributed.global_state
        if state.client is not None:
            return Ranks(state.process_id, state.num_processes)
        return super()._detect_ranks()

    def _schedules(self, ranks: Ranks) -> list[StridedSchedule]:
        if self._layout is None:
            return super()._schedules(ranks)
        # A mesh within one process holds that rank's batch, and one that spans processes holds everyone's.
        rank, world_size = (0, 1) if self._spans_processes else ranks
        global_batch = world_size * self._layout.global_batch
        return [
            StridedSchedule(self._ordering, rank + world_size * rows, global_batch, self._last_batch)
            for rows in self._layout.rows
        ]

    def _stride(self, ranks: Ranks) -> int:
        return 1 if self._spans_processes else ranks.world_size

    def _gpus(self) -> list[int | None]:
        devices = [self._target() or _default_device()] if self._layout is None else self._layout.devices
        if devices[0].platform == "gpu":
            return [choose_gpu(device.local_hardware_id) for device in devices]
        if self._device != "cpu":
            if gpu_count():
                log.warning(
                    "JAX's arrays go to %s, so the pipeline's GPU operators run on the CPU.", devices[0]
                )
            else:
                choose_gpu(0)  # Gives the usual notice.
        return [None] * len(devices)

    def _join(self, name: str, parts: Sequence[Batch]) -> jax.Array:
        if (layout := self._layout) is None:
            return to_jax(parts[0].dense(), self._target())
        if name in self._names and name not in self._shardings:
            raise OperatorError("Its sharding is None, which only text and `ragged` outputs may have.")
        blocks = list(map(to_jax, (part.dense() for part in parts), layout.devices))
        return layout.assemble(blocks, self._shardings.get(name, layout.row_sharding))

    def _split(self, parts: Sequence[Batch]) -> list[jax.Array]:
        devices = [self._target()] if self._layout is None else self._layout.devices
        return [sample for samples in map(samples_to_jax, parts, devices) for sample in samples]

    def _target(self) -> Any:
        """The device that the caller chose, or None."""
        if self._jax_device is None and self._device is not None:
            devices = jax.local_devices(backend="cpu" if self._device == "cpu" else None)
            number = self._device if isinstance(self._device, int) else 0
            by_number = {device.local_hardware_id: device for device in devices}
            if number not in by_number and devices[0].platform == "gpu":
                log.warning("JAX has no GPU %d here, so it uses %s.", number, devices[number % len(devices)])
            self._jax_device = by_number.get(number, devices[number % len(devices)])
        return self._jax_device


def _default_device() -> Any:
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
