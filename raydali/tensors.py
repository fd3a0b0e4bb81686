"""What `Pipeline.run()` returns: a list of tensors for each output, with DALI's methods."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import Self

from raydali.batch import Array, Batch, HostArray
from raydali.errors import ArgumentError
from raydali.graph.enums import DALIDataType
from raydali.graph.streams import handle_of

__all__ = ["TensorCPU", "TensorGPU", "TensorListCPU", "TensorListGPU"]

Describe: TypeAlias = Callable[[int], str]
"""Says where a row of a batch was read from."""


class _Memory:
    """What tensors and tensor lists share: elements in C order, and a layout."""

    _array: Array

    @property
    def dtype(self) -> DALIDataType:
        return DALIDataType.of(self._array.dtype)

    def data_ptr(self) -> int:
        """The address of the first element."""
        return int(self._array.ctypes.data if isinstance(self._array, np.ndarray) else self._array.data.ptr)

    def copy_to_external(
        self, ptr: Any, cuda_stream: Any = None, non_blocking: bool = False, use_copy_kernel: bool = False
    ) -> None:
        """Copies all elements to an address on the same device, and returns once they are there.

        Args:
            ptr: A `ctypes.c_void_p` or an integer. The memory there must be large enough.
            cuda_stream: On a GPU, the stream whose work the copy follows. By default the default stream.
            non_blocking: Has no effect, since this memory may be reused as soon as the caller drops it.
            use_copy_kernel: Has no effect.
        """
        address = ptr.value if isinstance(ptr, ctypes.c_void_p) else ptr
        if not self._array.nbytes:
            return
        if not isinstance(address, int) or address <= 0:
            raise ArgumentError(f"`ptr` must be an address, as a ctypes.c_void_p or an integer, not {ptr!r}.")
        if isinstance(self._array, np.ndarray):
            ctypes.memmove(address, self.data_ptr(), self._array.nbytes)
            return
        from cupy.cuda import runtime

        stream = 0 if cuda_stream is None else handle_of(cuda_stream)
        with self._array.device:
            runtime.memcpyAsync(address, self.data_ptr(), self._array.nbytes, runtime.memcpyDefault, stream)
            runtime.streamSynchronize(stream)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def _viewed_as(self, new_type: DALIDataType) -> Array:
        if new_type.numpy.itemsize != self._array.itemsize:
            raise ArgumentError(f"{self.dtype!r} cannot be read as {new_type!r}, whose size differs.")
        return self._array.view(new_type.numpy)


class _OnGpu(_Memory):
    stream = None
    """The stream that must be awaited: none, since outputs are complete when they are returned."""

    def device_id(self) -> int:
        return int(self._array.device.id)


class _Tensor(_Memory):
    _source_info = ""

    def __init__(self, data: Any, layout: str | None = None) -> None:
        self._array = self._array_of(data)
        self.set_layout(layout or layout_of(data))

    @classmethod
    def _of(cls, array: Array, layout: str, source_info: str = "") -> Self:
        tensor = cls.__new__(cls)
        tensor._array, tensor._layout, tensor._source_info = array, layout, source_info
        return tensor

    @staticmethod
    def _array_of(data: Any) -> Array:
        if _is_capsule(data):
            data = np.from_dlpack(_Capsule(data))
        return _in_c_order(np.asarray(memoryview(data) if isinstance(data, bytes) else data))

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def ndim(self) -> int:
        return int(self._array.ndim)

    def layout(self) -> str:
        return self._layout

    def set_layout(self, layout: str | None) -> None:
        self._layout = _checked_layout(layout, self.ndim())

    def source_info(self) -> str:
        """The file, or the container and key, that this sample was read from."""
        return self._source_info

    def get_property(self, key: str) -> str | None:
        """The "layout" or the "source_info", or None where the tensor has no such property."""
        return {"layout": self._layout, "source_info": self._source_info}.get(key) or None

    def reinterpret(self, new_type: DALIDataType) -> None:
        """Takes the same bytes for another type of the same size."""
        self._array = self._viewed_as(new_type)

    def squeeze(self, dim: int | None = None) -> bool:
        """Drops that axis if its extent is 1, or every such axis. Returns whether any went."""
        shape = self.shape()
        if dim is not None and not -len(shape) <= dim < len(shape):
            raise ArgumentError(f"A tensor of {len(shape)} dimensions has no axis {dim}.")
        named = range(len(shape)) if dim is None else [dim % len(shape)]
        kept = [axis for axis, extent in enumerate(shape) if extent != 1 or axis not in named]
        self._array = self._array.reshape([shape[axis] for axis in kept])
        self._layout = self._layout and "".join(self._layout[axis] for axis in kept)
        return len(kept) < len(shape)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape()}, dtype={self.dtype.name}, layout={self._layout!r})"
        )


class TensorCPU(_Tensor):
    """One array on the host. NumPy and DLPack take it without a copy.

    It can be made of any array or DLPack capsule, whose memory it shares. `is_pinned` has no effect.
    """

    def __init__(self, data: Any, layout: str | None = None, is_pinned: bool = False) -> None:
        super().__init__(data, layout)

    def as_cpu(self) -> TensorCPU:
        return self

    @property
    def __array_interface__(self) -> Any:
        return self._array.__array_interface__

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)


class TensorGPU(_Tensor, _OnGpu):
    """One array on the GPU. DLPack and the CUDA array interface take it without a copy.

    It can be made of whatever offers either, whose memory it shares.
    """

    @staticmethod
    def _array_of(data: Any) -> Array:
        return _in_c_order(gpu_array_of(data))

    def as_cpu(self) -> TensorCPU:
        return TensorCPU._of(self._array.get(), self._layout, self._source_info)

    @property
    def __cuda_array_interface__(self) -> Any:
        return self._array.__cuda_array_interface__


T = TypeVar("T", bound=_Tensor)


class _TensorList(_Memory, Generic[T]):
    _tensor: type[T]
    _batch: Batch
    _describe: Describe | None = None

    def __init__(self, data: Any, layout: str | None = None, contiguous: bool = True) -> None:
        if isinstance(data, type(self)):
            self._batch, self._describe = data._batch, data._describe
        elif isinstance(data, list | tuple):
            self._batch = Batch.from_samples(list(map(self._tensor._array_of, data)))
        elif (array := self._tensor._array_of(data)).ndim:
            self._batch = Batch.from_dense(array)
        else:
            raise ArgumentError("A tensor list needs an array whose first axis counts the samples.")
        self.set_layout(layout or ("" if isinstance(data, _Tensor) else layout_of(data)))

    @classmethod
    def _of(cls, batch: Batch, describe: Describe | None) -> Self:
        tensors = cls.__new__(cls)
        tensors._batch, tensors._describe = batch, describe
        return tensors

    @classmethod
    def from_dlpack_list(
        cls, list_of_objects: Sequence[Any], layout: str | None = None, contiguous: bool = False
    ) -> Self:
        """A copy of these samples."""
        return cls(list(list_of_objects), layout)

    @classmethod
    def broadcast(cls, tensor: T, num_samples: int) -> Self:
        """So many copies of one tensor."""
        return cls([tensor] * num_samples)

    @property
    def _array(self) -> Array:  # type: ignore[override, unused-ignore]
        return self._batch.data

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, index: int) -> T:
        row = self._row(index)
        return self._tensor._of(
            self._batch.sample(row), self.layout(), self._describe(row) if self._describe else ""
        )

    def __iter__(self) -> Iterator[T]:
        return (self[row] for row in range(len(self)))

    def shape(self) -> list[tuple[int, ...]]:
        """The shape of each sample."""
        return [tuple(shape) for shape in self._batch.shapes.tolist()]

    def ndim(self) -> int:
        return self._batch.ndim

    def layout(self) -> str:
        return self._batch.layout

    def set_layout(self, layout: str | None) -> None:
        self._batch = replace(self._batch, layout=_checked_layout(layout, self.ndim()))

    def reinterpret(self, new_type: DALIDataType) -> None:
        """Takes the same bytes for another type of the same size."""
        self._batch = Batch(self._viewed_as(new_type), self._batch.shapes, self.layout())

    def reset(self) -> None:
        """Lets go of the samples."""
        self._batch = Batch(self._array[:0].copy(), self._batch.shapes[:0])

    def is_dense_tensor(self) -> bool:
        """Whether all samples have one shape."""
        return self._batch.is_uniform

    def is_text(self) -> bool:
        return self._batch.is_text

    def texts(self) -> list[str]:
        """The string of each sample, of an output that is text."""
        if not self.is_text():
            raise ArgumentError("This output is not text. fn.decoders.text makes text of UTF-8 bytes.")
        return self._batch.texts()

    def as_tensor(self) -> T:
        """The whole batch as one tensor, without a copy. Its samples must have one shape."""
        return self._tensor._of(self._batch.dense(), self.layout() and f"N{self.layout()}")

    def as_reshaped_tensor(self, shape: Sequence[int]) -> T:
        """All samples' elements, end to end, as one tensor of this shape, without a copy."""
        if math.prod(shape) != self._array.size or min(shape, default=0) < 0:
            raise ArgumentError(f"{self._array.size:,} elements cannot have the shape {list(shape)}.")
        has_names = self.layout() and len(shape) == self.ndim() + 1
        return self._tensor._of(self._array.reshape(shape), f"N{self.layout()}" if has_names else "")

    def __dlpack__(self, **options: Any) -> Any:
        return self.as_tensor().__dlpack__(**options)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape()}, dtype={self.dtype.name}, layout={self.layout()!r})"
        )

    def _row(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no sample {index} in a batch of {len(self)}.")
        return operator.index(index) % len(self)


class TensorListCPU(_TensorList[TensorCPU]):
    """A batch on the host, whose samples may differ in shape.

    It can be made of an array whose first axis counts the samples, which it shares, or of a list of samples,
    which it copies. `contiguous` and `is_pinned` have no effect.
    """

    _tensor = TensorCPU

    def __init__(
        self, data: Any, layout: str | None = None, contiguous: bool = True, is_pinned: bool = False
    ) -> None:
        super().__init__(data, layout)

    def as_cpu(self) -> TensorListCPU:
        return self

    def at(self, index: int) -> HostArray:
        """One sample, as a NumPy array."""
        return np.asarray(self._batch.sample(self._row(index)))

    def as_array(self) -> HostArray:
        """The whole batch as one NumPy array. Its samples must have one shape."""
        return np.asarray(self._batch.dense())


class TensorListGPU(_TensorList[TensorGPU], _OnGpu):
    """A batch on the GPU, whose samples may differ in shape. It can be made as a `TensorListCPU` can."""

    _tensor = TensorGPU

    def as_cpu(self) -> TensorListCPU:
        return TensorListCPU._of(self._batch.with_data(self._batch.data.get()), self._describe)

    def at(self, index: int) -> TensorGPU:
        return self[index]


def layout_of(data: Any) -> str:
    """The layout of a tensor or a tensor list, or of a list of tensors. Other arrays have none."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return first.layout() if isinstance(first, _Tensor | _TensorList) else ""


def tensor_list(batch: Batch, describe: Describe | None = None) -> TensorListCPU | TensorListGPU:
    return (TensorListGPU if batch.on_gpu else TensorListCPU)._of(batch, describe)


def gpu_array_of(value: Any) -> Array:
    """Any library's array on a GPU as CuPy's, without a copy."""
    import cupy

    if isinstance(value, cupy.ndarray):
        return value
    return (
        cupy.from_dlpack(value) if hasattr(value, "__dlpack__") or _is_capsule(value) else cupy.asarray(value)
    )


@dataclass(frozen=True)
class _Capsule:
    """NumPy takes a DLPack capsule only from an object that offers one."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _is_capsule(value: Any) -> bool:
    return type(value).__name__ == "PyCapsule"


def _in_c_order(array: Array) -> Array:
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise ArgumentError(
            f"A tensor holds booleans, integers or floats of up to 64 bits, not {array.dtype}."
        )
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _checked_layout(layout: str | None, ndim: int) -> str:
    if layout and len(layout) != ndim:
        raise ArgumentError(f"The layout {layout!r} needs {len(layout)} dimensions, but there are {ndim}.")
    return layout or ""
