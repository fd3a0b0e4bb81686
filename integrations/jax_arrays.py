"""Turns NumPy and CuPy arrays into JAX's. What is on a GPU stays there."""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, cast

import jax
import jax.dlpack
import jax.numpy as jnp
import numpy as np

from raydali.batch import Array, Batch
from raydali.cuda.device import on_gpu
from raydali.errors import OperatorError
from raydali.printable import log

_keeper = ThreadPoolExecutor(1, thread_name_prefix="raydali-jax")


def to_jax(array: Array, device: Any = None) -> jax.Array:
    """The array on `device`: by default its own GPU, or JAX's default device for a host array.

    Unless `jax_enable_x64` is set, 64-bit types become 32-bit ones, and integers that do not fit are refused.
    """
    array = _narrowed(within_reach(array))
    with outside_mesh():
        if isinstance(array, np.ndarray):
            return cast(jax.Array, jax.device_put(array, device))
        # JAX lets go of a buffer once the work that reads it is queued, which is too soon for memory that
        # the loader writes to again. So JAX gets a copy, and the original is held until that has been made.
        with on_gpu(array.device.id):
            copy, copied = _copy(jax.dlpack.from_dlpack(array))
        _keeper.submit(_hold, array, copied)
        return cast(jax.Array, copy if device is None else jax.device_put(copy, device))


def samples_to_jax(batch: Batch, device: Any = None) -> list[jax.Array]:
    """Each sample as an array on `device`, by default JAX's.

    JAX has no views, and would compile a slice for each new shape. So the samples are cut on the host.
    """
    data = batch.data
    if batch.on_gpu:
        with on_gpu(data.device.id):
            data = data.get()
    samples = batch.with_data(_narrowed(data)).samples()
    with outside_mesh():
        return cast(list[jax.Array], jax.device_put(samples, device))


def within_reach(array: Array) -> Array:
    """The array itself, or a copy on the host if it is on a GPU and JAX has none."""
    return array if isinstance(array, np.ndarray) or _reaches_gpu() else array.get()


def outside_mesh() -> AbstractContextManager[Any]:
    """Sets aside the caller's `jax.set_mesh`, under which JAX refuses work on a single device."""
    is_set = hasattr(jax, "set_mesh") and not jax.sharding.get_abstract_mesh().empty
    return jax.set_mesh(None) if is_set else nullcontext()


@functools.cache
def _reaches_gpu() -> bool:
    with suppress(RuntimeError):
        if jax.local_devices(backend="gpu"):
            return True
    log.warning(
        "JAX has no GPU here, so each batch is copied from the pipeline's GPU to the host. Install "
        "JAX's CUDA plugin to keep it there."
    )
    return False


@jax.jit
def _copy(array: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A copy, and a marker to wait on, since the caller may donate the copy itself."""
    return jnp.copy(array), jnp.zeros((), bool)


def _hold(array: Array, marker: jax.Array) -> None:
    marker.block_until_ready()


def _narrowed(array: Array) -> Array:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    if isinstance(array, np.ndarray):
        return _cast(array, dtype)
    with on_gpu(array.device.id):
        return _cast(array, dtype)


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    narrow = array.astype(dtype)
    if dtype.kind in "iu" and (wrapped := narrow != array).any():
        raise OperatorError(
            f"JAX would wrap the {array.dtype} value {array[wrapped][0]} round to fit {dtype}. Call "
            'jax.config.update("jax_enable_x64", True), or cast it in the pipeline.'
        )
    return narrow
