"""Which rows of a sharded batch each device loads, and how they become global arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from raydali.batch import Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.integrations.jax_arrays import outside_mesh


class Layout:
    """Cuts the global batch into equal blocks of rows, as finely as any output's sharding does.

    A block is loaded once in each process that holds it, and copied to its other replicas there.

    Attributes:
        row_sharding: The sharding of an array with one number a row.
        devices: The device that loads each of this process's blocks.
        rows: The rows of each of those blocks.
        global_batch: The rows of all blocks.
    """

    def __init__(self, shardings: Mapping[str, NamedSharding], batch_size: int) -> None:
        finest = max(shardings, key=lambda name: _shard_count(shardings[name]))
        self.row_sharding = _of_rows(shardings[finest])
        count = _shard_count(self.row_sharding)
        held = _blocks_by_process(self.row_sharding, count)
        for name, sharding in shardings.items():
            if count % _shard_count(sharding) or _blocks_by_process(sharding, count) != held:
                raise ArgumentError(
                    f"The shardings of {finest!r} and {name!r} give a process different rows, but it loads "
                    "one batch for both. Shard their first axes alike, and reshard inside the training step."
                )
        if jax.process_index() not in held:
            raise ArgumentError(
                f"The sharding holds no device of this process, number {jax.process_index()}."
            )
        if len({len(blocks) for blocks in held.values()}) > 1:
            raise ArgumentError(
                "The sharding gives the processes unequal shares of the batch. Use a mesh in which each "
                "process holds equally many shards of the first axis."
            )

        loaders: dict[int, Any] = {}
        for device, (index,) in _local_indices(self.row_sharding, (count,)):
            loaders.setdefault(index.indices(count)[0], device)
        self._block_size, rest = divmod(batch_size, len(loaders))
        if rest:
            raise ArgumentError(
                f"The pipeline's batch_size, {batch_size}, is what this process loads, and the sharding cuts "
                f"that into {len(loaders)} shards. Make it a multiple of {len(loaders)}."
            )
        self._blocks = sorted(loaders)
        self.devices = [loaders[block] for block in self._blocks]
        first_block = np.arange(self._block_size, dtype=np.int64)
        self.rows: list[Ints] = [block * self._block_size + first_block for block in self._blocks]
        self.global_batch = count * self._block_size

    def assemble(self, blocks: Sequence[jax.Array], sharding: NamedSharding) -> jax.Array:
        """The global array of which this process holds `blocks`, one from each of `devices`."""
        if len(shapes := {block.shape[1:] for block in blocks}) > 1:
            raise OperatorError(
                f"The devices' samples have different shapes, {sorted(shapes)}, so they cannot form one "
                "array. Resize, crop or pad them to a fixed shape, or name the output in ragged=[...]."
            )
        shape = (self.global_batch, *blocks[0].shape[1:])
        if len(sharding.spec) > len(shape) or any(
            length % _shard_count(sharding, axis) for axis, length in enumerate(shape)
        ):
            raise OperatorError(
                f"Its shape, {shape}, does not fit the sharding {sharding.spec} over "
                f"{dict(sharding.mesh.shape)}. Pass a sharding for each output."
            )
        shards = []
        with outside_mesh():
            for device, (rows, *within) in _local_indices(sharding, shape):
                start, stop, _ = rows.indices(self.global_batch)
                numbers = range(start // self._block_size, stop // self._block_size)
                pieces = [blocks[self._blocks.index(number)] for number in numbers]
                if any(index != slice(None) for index in within):
                    pieces = [piece[(slice(None), *within)] for piece in pieces]
                pieces = [jax.device_put(piece, device) for piece in pieces]
                shards.append(pieces[0] if len(pieces) == 1 else jnp.concatenate(pieces))
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def named_shardings(sharding: Any, names: Sequence[str]) -> dict[str, NamedSharding]:
    """Checks the `sharding` argument, and returns that of each output that has one."""
    if isinstance(sharding, Mapping):
        given = dict(sharding)
    elif isinstance(sharding, list | tuple):
        given = dict(zip(names, sharding, strict=True)) if len(sharding) == len(names) else {}
    else:
        given = dict.fromkeys(names, sharding)
    chosen = {name: one for name, one in given.items() if one is not None}
    if set(given) != set(names) or not chosen:
        raise ArgumentError(
            f"`sharding` must be one NamedSharding, or one for each of {', '.join(names)}. Text and `ragged` "
            "outputs may have None, but not all outputs."
        )
    for one in chosen.values():
        if not isinstance(one, NamedSharding) or not isinstance(one.mesh, jax.sharding.Mesh):
            raise ArgumentError(f"`sharding` takes NamedShardings over a mesh of devices, but got {one!r}.")
    return chosen


def _local_indices(sharding: NamedSharding, shape: tuple[int, ...]) -> list[tuple[Any, Any]]:
    """Each of this process's devices, with the slices of the array that it holds."""
    return list(sharding.addressable_devices_indices_map(shape).items())


def _of_rows(sharding: NamedSharding) -> NamedSharding:
    return NamedSharding(sharding.mesh, PartitionSpec(*tuple(sharding.spec)[:1]))


def _shard_count(sharding: NamedSharding, axis: int = 0) -> int:
    axes = (sharding.spec[axis] if axis < len(sharding.spec) else None) or ()
    return math.prod(sharding.mesh.shape[name] for name in (axes if isinstance(axes, tuple) else [axes]))


def _blocks_by_process(sharding: NamedSharding, count: int) -> dict[int, set[int]]:
    held: dict[int, set[int]] = {}
    indices: Mapping[Any, Any] = _of_rows(sharding).devices_indices_map((count,))
    for device, (index,) in indices.items():
        held.setdefault(device.process_index, set()).update(range(count)[index])
    return held
