"""DALI's iterator for JAX, and the decorator that makes one from a graph's definition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from raydali.batch import Array
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.arguments import require_integer
from raydali.integrations.jax_arrays import outside_mesh, to_jax
from raydali.loading.outputs import naming_output
from raydali.pipeline import Pipeline, pipeline_def
from raydali.plugin.base_iterator import Delivery, LastBatchPolicy, _DaliBaseIterator


class DALIGenericIterator(_DaliBaseIterator):
    """Delivers each step as a dict of `jax.Array`s. Those of several pipelines are stacked on a new axis.

    Text is a list of `str` for this process's rows, or with the new axis, one such list for each pipeline.
    The other arguments are those of `raydali.plugin.pytorch.DALIGenericIterator`.

    Args:
        sharding: Joins the pipelines' batches along their first axis into one global array. Pass a pipeline
            for each part of that axis that this process holds, in the axis's order.
        pmap_compatible: Adds the new axis even for one pipeline.
        devices: Where each pipeline's part of the new axis goes. By default it stays where it is.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline] | _DaliBaseIterator,
        output_map: Sequence[str] | None = None,
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        sharding: Sharding | None = None,
        pmap_compatible: bool | None = None,
        *,
        devices: Sequence[Any] | None = None,
        actors: int | None = None,
    ) -> None:
        if last_batch_policy is LastBatchPolicy.PARTIAL:
            raise ArgumentError("JAX needs batches of one shape, so use LastBatchPolicy.FILL or DROP.")
        if isinstance(pipelines, DALIGenericIterator) and sharding is None and devices is None:
            sharding, devices = pipelines._sharding, pipelines._devices
            pmap_compatible = pipelines._stacks if pmap_compatible is None else pmap_compatible
        super().__init__(
            pipelines,
            output_map,
            size,
            reader_name,
            auto_reset,
            None,
            last_batch_padded,
            last_batch_policy,
            prepare_first_batch,
            actors=actors,
        )
        self._sharding: Sharding | None = sharding
        self._devices: Sequence[Any] | None = devices
        self._stacks: bool = self._num_gpus > 1 or bool(
            devices if pmap_compatible is None else pmap_compatible
        )
        parts, self._parts_in_all = _parts_of(sharding, devices)
        if parts and len(parts) != self._num_gpus:
            raise ArgumentError(
                f"This process holds {len(parts)} part(s) of the batch, so it needs that many pipelines, "
                f"but got {self._num_gpus}."
            )
        self._holders = list(parts.values())

    def __next__(self) -> dict[str, Any]:
        return self._converted(self._advance())

    def _converted(self, deliveries: list[Delivery]) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        for number, name in enumerate(self.output_map):
            parts = [delivery.outputs[number] for delivery in deliveries]
            if not parts[0].is_text:
                with naming_output(name):
                    arrays[name] = self._joined([part.dense() for part in parts])
            elif self._stacks and self._sharding is None:
                arrays[name] = [part.texts() for part in parts]
            else:
                arrays[name] = [text for part in parts for text in part.texts()]
        return arrays

    def _joined(self, parts: list[Array]) -> jax.Array:
        if len(shapes := {part.shape for part in parts}) > 1:
            raise OperatorError(f"the pipelines' batches differ in shape: {sorted(shapes)}.")
        if self._sharding is not None:
            return self._sharded(parts, _cut_to(self._sharding, parts[0].ndim))
        devices = self._devices or [None] * len(parts)
        if not self._stacks:
            return to_jax(parts[0], devices[0])
        arrays = [to_jax(part[None], device) for part, device in zip(parts, devices, strict=True)]
        homes = [next(iter(array.devices())) for array in arrays]
        if len(set(homes)) < len(homes):
            with outside_mesh():
                return jnp.concatenate([jax.device_put(array, homes[0]) for array in arrays])
        sharding = NamedSharding(Mesh(np.array(homes), ("device",)), PartitionSpec("device"))
        return jax.make_array_from_single_device_arrays((len(parts), *parts[0].shape), sharding, arrays)

    def _sharded(self, parts: list[Array], sharding: Sharding) -> jax.Array:
        shape = (self._parts_in_all * len(parts[0]), *parts[0].shape[1:])
        regions = sharding.devices_indices_map(shape)
        pieces = []
        for part, holders in zip(parts, self._holders, strict=True):
            for device in holders:
                piece = part[(slice(None), *regions[device][1:])]
                pieces.append(to_jax(piece if piece.flags.c_contiguous else piece.copy(), device))
        return jax.make_array_from_single_device_arrays(shape, sharding, pieces)


def data_iterator(pipeline_fn: Callable[..., Any] | None = None, *arguments: Any, **keywords: Any) -> Any:
    """Turns a function that joins operators into one that returns a `DALIGenericIterator`.

    It takes the iterator's arguments, from `output_map` on. The function that it returns takes `Pipeline`'s
    arguments, the decorated function's own, `checkpoints` and `actors`.

    With `sharding` or `devices`, `batch_size` is that of the global batch. A pipeline is then made for each
    of this process's parts of it, and the decorated function is passed `shard_id` and `num_shards`.
    """
    return iterator_def(DALIGenericIterator, pipeline_fn, *arguments, **keywords)


def iterator_def(
    kind: type[DALIGenericIterator],
    function: Callable[..., Any] | None,
    output_map: Sequence[str] | None = None,
    size: int = -1,
    reader_name: str | None = None,
    auto_reset: bool | str | None = False,
    last_batch_padded: bool = False,
    last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    prepare_first_batch: bool = True,
    sharding: Sharding | None = None,
    devices: Sequence[Any] | None = None,
    pmap_compatible: bool | None = None,
    actors: int | None = None,
) -> Any:
    parts, count = _parts_of(sharding, devices)
    epochs = (size, reader_name, auto_reset, last_batch_padded, last_batch_policy, prepare_first_batch)

    def decorate(function: Callable[..., Any]) -> Callable[..., DALIGenericIterator]:
        @functools.wraps(function)
        def make_iterator(
            *args: Any, checkpoints: Sequence[bytes] | None = None, actors: int | None = actors, **kwargs: Any
        ) -> DALIGenericIterator:
            settings = _settings_of(parts, count, kwargs) if parts else [{"device_id": 0, **kwargs}]
            if checkpoints:
                if len(checkpoints) != len(settings):
                    raise ArgumentError(
                        f"Got {len(checkpoints)} checkpoint(s) for {len(settings)} pipeline(s)."
                    )
                settings = [{**own, "checkpoint": c} for own, c in zip(settings, checkpoints, strict=True)]
            pipelines = [pipeline_def(function)(*args, **own) for own in settings]
            return kind(
                pipelines, output_map, *epochs, sharding, pmap_compatible, devices=devices, actors=actors
            )

        return make_iterator

    return decorate if function is None else decorate(function)


def _settings_of(parts: dict[int, list[Any]], count: int, given: dict[str, Any]) -> list[dict[str, Any]]:
    """The arguments of the pipeline for each local part of the global batch."""
    for name in sorted(given.keys() & {"device_id", "shard_id", "num_shards"}):
        raise ArgumentError(f"`{name}` follows from `sharding` or `devices`. Leave it out.")
    rows, rest = divmod(require_integer("batch_size", given.get("batch_size"), 1), count)
    if rest:
        raise ArgumentError(
            f"`batch_size` is {given['batch_size']}, which {count} shards cannot share equally."
        )
    return [
        {
            **given,
            "batch_size": rows,
            "shard_id": shard,
            "num_shards": count,
            "device_id": _number_of(holders[0]),
        }
        for shard, holders in parts.items()
    ]


def _number_of(device: Any) -> int:
    return int(device.local_hardware_id if device.platform == "gpu" else jax.local_devices().index(device))


def _parts_of(sharding: Sharding | None, devices: Sequence[Any] | None) -> tuple[dict[int, list[Any]], int]:
    """This process's devices for each part of the batch that it holds, and the number of parts in all."""
    if sharding is None:
        if devices is not None and jax.process_count() > 1:
            raise ArgumentError("`devices` serves one process. With several, pass `sharding`.")
        return {part: [device] for part, device in enumerate(devices or ())}, len(devices or ())
    if devices is not None:
        raise ArgumentError("`sharding` and `devices` exclude each other. Pass only one.")
    if not isinstance(sharding, Sharding):
        raise ArgumentError(
            f"`sharding` must be a jax.sharding.Sharding, but is a {type(sharding).__name__}."
        )
    # Any number of parts divides the number of devices, so that can stand in for every extent.
    shape = (len(sharding.device_set),) * len(getattr(sharding, "shape", (1,)))
    starts = {
        d: region[0].start or 0 for d, region in _cut_to(sharding, 1).devices_indices_map(shape).items()
    }
    order = sorted(set(starts.values()))
    addressable: set[Any] = sharding.addressable_devices
    local = sorted(addressable, key=lambda device: (starts[device], device.id))
    parts: dict[int, list[Any]] = {}
    for device in local:
        parts.setdefault(order.index(starts[device]), []).append(device)
    return parts, len(order)


def _cut_to(sharding: Sharding, ndim: int) -> Sharding:
    """The sharding without the axes that this rank lacks, so that one serves images and labels."""
    if isinstance(sharding, NamedSharding) and len(sharding.spec) > ndim:
        return NamedSharding(sharding.mesh, PartitionSpec(*tuple(sharding.spec)[:ndim]))
    return sharding
