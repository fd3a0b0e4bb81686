"""Turns what users' code returns, in any array library, into batches."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from raydali.batch import Array, Batch
from raydali.errors import OperatorError
from raydali.graph.constants import with_default_type
from raydali.operators.tensors.axes import require_layout
from raydali.tensors import TensorListCPU, TensorListGPU, gpu_array_of, layout_of, tensor_list

_DLPACK_CUDA = 2
_READY_TYPES = frozenset(map(np.dtype, "?bBhHiIlLefd"))


def array_of(value: Any) -> Array:
    """`value` as a NumPy array, or as a CuPy array if it is on a GPU. It may share `value`'s memory."""
    if type(value) is np.ndarray and value.dtype in _READY_TYPES:  # It is asked of every sample.
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return np.frombuffer(value, np.uint8)
    if _is_gpu_array(value):
        return gpu_array_of(value)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise OperatorError(f"Cannot make an array of a {type(value).__name__}: {error}") from None
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise OperatorError(
            f"Expected numbers, bytes or one string, but got a {type(value).__name__} that reads as "
            f"{array.dtype}. Convert it to booleans, integers or floats of up to 64 bits."
        )
    if _is_plain_python(value):
        return with_default_type(array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def is_on_gpu(data: Any) -> bool:
    """Whether an array, or the first of a list of them, is."""
    return _is_gpu_array(data[0] if isinstance(data, list | tuple) and data else data)


def _is_gpu_array(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return bool(value.__dlpack_device__()[0] == _DLPACK_CUDA)
    return hasattr(value, "__cuda_array_interface__")


def copy_of(sample: Any) -> Any:
    """One sample in memory of its own, from which `batch_of` still learns a tensor's layout."""
    if isinstance(sample, str):
        return sample
    array, layout = array_of(sample).copy(), layout_of(sample)
    return tensor_list(Batch.from_dense(array[None], layout))[0] if layout else array


def batch_of(data: Any, layout: str = "") -> Batch:
    """A copy of `data`: an array whose first axis counts the samples, or a sequence of samples.

    Without a `layout`, what another pipeline returned keeps its own.
    """
    layout = layout or layout_of(data)
    if isinstance(data, TensorListCPU | TensorListGPU) and data.is_text():
        data = data.texts()
    elif isinstance(data, np.ndarray) and data.dtype.kind in "OUT" and data.ndim == 1:
        data = data.tolist()  # Strings, or samples of several shapes.
    is_dense = hasattr(data, "__dlpack__") or hasattr(data, "__array__")
    if is_dense and (not hasattr(data, "is_dense_tensor") or data.is_dense_tensor()):
        array = array_of(data)
        if not array.ndim:
            raise OperatorError(
                "Expected a batch, but got one number. The first axis must count the samples."
            )
        batch = Batch.from_dense(array.copy(), layout)
    elif hasattr(data, "__iter__") and not isinstance(data, str | bytes | dict):
        batch = _joined(list(data), layout)
    else:
        raise OperatorError(f"Expected an array or a list of samples, but got a {type(data).__name__}.")
    require_layout(layout, batch.ndim)
    if batch.on_gpu:
        import cupy

        # The caller is free to overwrite its own memory as soon as this returns.
        cupy.cuda.get_current_stream().synchronize()
    return batch


def delivered(batches: Iterable[Batch], may_be_on_gpu: bool) -> tuple[Batch, ...]:
    """The batches as an operator's outputs: any on a GPU come to the host, unless they may stay."""
    return tuple(b.with_data(b.data.get()) if b.on_gpu and not may_be_on_gpu else b for b in batches)


def outputs_in(result: Any, count: int) -> Sequence[Any]:
    """The separate outputs in what a function with several returned."""
    if not isinstance(result, tuple | list) or len(result) != count:
        found = f"{len(result)} outputs" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
        raise OperatorError(f"`num_outputs` is {count}, so a tuple of {count} was expected, but got {found}.")
    return result


def _is_plain_python(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) in (int, float)


def _joined(values: list[Any], layout: str) -> Batch:
    kinds = set(map(type, values))  # Each loop in Python over the samples would hold up the other stages.
    if kinds == {np.ndarray} and _READY_TYPES.issuperset(map(attrgetter("dtype"), values)):
        return Batch.from_samples(values, layout)
    if any(issubclass(kind, str) for kind in kinds):
        for other in (value for value in values if not isinstance(value, str)):
            raise OperatorError(
                f"Some samples of the batch are strings, but one is a {type(other).__name__}."
            )
        return Batch.from_text(values)
    samples = list(map(array_of, values))
    if len({isinstance(sample, np.ndarray) for sample in samples}) > 1:
        raise OperatorError("Some samples of the batch are on the host and some on the GPU.")
    return Batch.from_samples(samples, layout)  # NumPy hands the concatenation of CuPy arrays to CuPy.
