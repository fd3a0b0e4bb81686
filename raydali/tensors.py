"""What `Pipeline.run()` returns: a list of tensors for each output, with DALI's methods."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from raydali.batch import Array, Batch, HostArray
from raydali.errors import ArgumentError
from raydali.graph.enums import DALIDataType

__all__ = ["TensorCPU", "TensorGPU", "TensorListCPU", "TensorListGPU"]

Describe: TypeAlias = Callable[[int], str]
"""Says where a row of a batch was read from."""


class _Tensor:
    def __init__(self, array: Array, layout: str = "", source_info: str = "") -> None:
        self._array, self._layout, self._source_info = array, layout, source_info

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def ndim(self) -> int:
        return int(self._array.ndim)

    def layout(self) -> str:
        return self._layout

    @property
    def dtype(self) -> DALIDataType:
        return DALIDataType.of(self._array.dtype)

    def source_info(self) -> str:
        """The file, or the container and key, that this sample was read from."""
        return self._source_info

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape()}, dtype={self.dtype.name}, layout={self._layout!r})"
        )


class TensorCPU(_Tensor):
    """One array on the host. NumPy and DLPack take it without a copy."""

    def as_cpu(self) -> TensorCPU:
        return self

    def data_ptr(self) -> int:
        return int(self._array.ctypes.data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)


class TensorGPU(_Tensor):
    """One array on the GPU. DLPack and the CUDA array interface take it without a copy."""

    def as_cpu(self) -> TensorCPU:
        return TensorCPU(self._array.get(), self._layout, self._source_info)

    def data_ptr(self) -> int:
        return int(self._array.data.ptr)

    def device_id(self) -> int:
        return int(self._array.device.id)

    @property
    def __cuda_array_interface__(self) -> Any:
        return self._array.__cuda_array_interface__


T = TypeVar("T", bound=_Tensor)


class _TensorList(Generic[T]):
    _tensor: type[T]

    def __init__(self, batch: Batch, describe: Describe | None = None) -> None:
        if not isinstance(batch, Batch):
            raise ArgumentError(
                f"A {type(self).__name__} comes from Pipeline.run(). Give sources plain arrays."
            )
        self._batch, self._describe = batch, describe

    def __len__(self) -> int:
        return len(self._batch)

    def __getitem__(self, index: int) -> T:
        row = self._row(index)
        return self._tensor(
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

    @property
    def dtype(self) -> DALIDataType:
        return DALIDataType.of(self._batch.dtype)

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
        return self._tensor(self._batch.dense(), self.layout() and f"N{self.layout()}")

    def __dlpack__(self, **options: Any) -> Any:
        return self.as_tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._batch.data.__dlpack_device__()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape()}, dtype={self.dtype.name}, layout={self.layout()!r})"
        )

    def _row(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no sample {index} in a batch of {len(self)}.")
        return operator.index(index) % len(self)


class TensorListCPU(_TensorList[TensorCPU]):
    """A batch on the host, whose samples may differ in shape."""

    _tensor = TensorCPU

    def as_cpu(self) -> TensorListCPU:
        return self

    def at(self, index: int) -> HostArray:
        """One sample, as a NumPy array."""
        return np.asarray(self._batch.sample(self._row(index)))

    def as_array(self) -> HostArray:
        """The whole batch as one NumPy array. Its samples must have one shape."""
        return np.asarray(self._batch.dense())


class TensorListGPU(_TensorList[TensorGPU]):
    """A batch on the GPU, whose samples may differ in shape."""

    _tensor = TensorGPU

    def as_cpu(self) -> TensorListCPU:
        return TensorListCPU(self._batch.with_data(self._batch.data.get()), self._describe)

    def at(self, index: int) -> TensorGPU:
        return self[index]

    def device_id(self) -> int:
        return int(self._batch.data.device.id)


def layout_of(data: Any) -> str:
    """The layout of a tensor or a tensor list, or of a list of tensors. Other arrays have none."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return first.layout() if isinstance(first, _Tensor | _TensorList) else ""


def tensor_list(batch: Batch, describe: Describe | None = None) -> TensorListCPU | TensorListGPU:
    return TensorListGPU(batch, describe) if batch.on_gpu else TensorListCPU(batch, describe)
