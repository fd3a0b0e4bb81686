"""`Batch` and `Tensor`, and how a call on them becomes a graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import Self

from raydali import batch as flat
from raydali import fn
from raydali.errors import ArgumentError
from raydali.experimental.dynamic._device import Device
from raydali.experimental.dynamic._engine import Cell, evaluate
from raydali.experimental.dynamic._export import as_dlpack, as_torch
from raydali.experimental.dynamic.random import RNG
from raydali.graph.arguments import require_integer
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.foreign import batch_of

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_OTHERS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert")


class _Value:
    """What batches and tensors share. A tensor is held as a batch of one."""

    _cell: Cell
    __array_ufunc__ = None

    @classmethod
    def _of(cls, cell: Cell) -> Self:
        value = cls.__new__(cls)
        value._cell = cell
        return value

    def _fill(self, samples: Any, dtype: DALIDataType | None, device: Any, layout: str | None) -> None:
        if isinstance(samples, list) and samples and isinstance(samples[0], Tensor):
            layout = layout or samples[0].layout
        batch = batch_of(samples, layout or "")
        self._cell = Cell(batch, batch.data.device.id if batch.on_gpu else None)
        self._cell = self._converted(dtype, device, None)._cell

    def _converted(self, dtype: DALIDataType | None, device: Any, layout: str | None) -> Self:
        value = self if device is None else self.to_device(device)
        if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
            dtype = DALIDataType.of(dtype)
        if dtype not in (None, self.dtype):
            value = call(fn.cast, value, dtype=dtype)
        return value if layout in (None, self.layout) else call(fn.reshape, value, layout=layout)

    def _traits(self) -> str:
        return f"dtype={self.dtype.name}, layout={self.layout!r}, device={self.device}"

    @property
    def dtype(self) -> DALIDataType:
        return DALIDataType.of(self._cell.value.dtype)

    @property
    def layout(self) -> str | None:
        return self._cell.value.layout or None

    @property
    def ndim(self) -> int:
        """The number of dimensions of a sample."""
        return int(self._cell.value.shapes.shape[1])

    @property
    def device(self) -> Device:
        return Device("cpu") if self._cell.gpu is None else Device("gpu", self._cell.gpu)

    def to_device(self, device: Any, force_copy: bool = False) -> Self:
        """The same data on that device."""
        gpu = Device(device).resolve()
        if gpu == self._cell.gpu and not force_copy:
            return self
        source = self.cpu() if gpu is not None and self._cell.gpu is not None else self
        if gpu is None and self._cell.gpu is None:
            batch = self._cell.batch()
            return self._of(Cell(batch.with_data(batch.data.copy()), None, self._cell.origin))
        moved: Self = call(fn.copy, source, device=device)
        return moved

    def cpu(self) -> Self:
        return self.to_device("cpu")

    def gpu(self, index: int | None = None) -> Self:
        return self.to_device(Device("gpu", index))

    def evaluate(self) -> Self:
        """Finishes whatever decoding was put off, and raises its errors."""
        self._cell.batch()
        return self


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda *operands: call(getattr(DataNode, name), *operands)


for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS):
    setattr(_Value, f"__{_name}__", _forwarded(f"__{_name}__"))


class Tensor(_Value):
    """One sample. Made from a copy of `data`: an array of any library, a number or nested lists."""

    def __init__(
        self, data: Any, dtype: DALIDataType | None = None, device: Any = None, layout: str | None = None
    ) -> None:
        self._fill([data], dtype, device, layout)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._cell.value.shapes[0].tolist())

    @property
    def size(self) -> int:
        return int(self._cell.value.shapes.prod())

    @property
    def itemsize(self) -> int:
        return self._cell.value.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def item(self) -> Any:
        """The only element, as a Python number."""
        return np.asarray(self.cpu()).item()

    def torch(self, copy: bool = False) -> Any:
        """The sample as a `torch.Tensor`. One on the host shares its memory, unless `copy` is set."""
        return as_torch(self._array(), copy)

    def __getitem__(self, index: Any) -> Tensor:
        part: Tensor = call(operator.getitem, self, index)
        return part

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise ArgumentError("A tensor without dimensions cannot be looped over. Use `.item()`.")
        return (self[index] for index in range(self.shape[0]))

    def __bool__(self) -> bool:
        return bool(np.asarray(self.cpu()))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> flat.HostArray:
        if self._cell.gpu is not None:
            raise ArgumentError("This tensor is on the GPU. Call `.cpu()` first.")
        return np.array(self._array(), dtype) if copy else np.asarray(self._array(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return as_dlpack(self._array(), **options)

    def __dlpack_device__(self) -> Any:
        return self._cell.batch().data.__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, {self._traits()})"

    def _array(self) -> flat.Array:
        return self._cell.batch().sample(0)


class Batch(_Value):
    """Samples of one type, whose shapes may differ. Made from a copy of `tensors`: a list or an array."""

    def __init__(
        self, tensors: Any, dtype: DALIDataType | None = None, device: Any = None, layout: str | None = None
    ) -> None:
        if not (hasattr(tensors, "__array__") or hasattr(tensors, "__dlpack__")):
            tensors = list(tensors)
        self._fill(tensors, dtype, device, layout)

    @staticmethod
    def broadcast(
        sample: Any, batch_size: int, device: Any = None, dtype: DALIDataType | None = None
    ) -> Batch:
        """A batch that holds `sample` that many times."""
        return Batch([sample] * require_integer("batch_size", batch_size, 1), dtype, device)

    @property
    def batch_size(self) -> int:
        return len(self._cell.value)

    @property
    def shape(self) -> list[tuple[int, ...]]:
        """The shape of each sample."""
        return [tuple(shape) for shape in self._cell.value.shapes.tolist()]

    @property
    def tensors(self) -> list[Tensor]:
        """The samples, without a copy."""
        return [self._tensor(row) for row in range(self.batch_size)]

    @property
    def slice(self) -> _Slicer:
        """Indexes within each sample: `images.slice[:, ::-1]`."""
        return _Slicer(self)

    def select(self, sample_range: Any) -> Any:
        """One sample for a number, or a batch for a slice or a list of numbers."""
        rows = np.arange(self.batch_size)[sample_range]
        return Batch([self._tensor(row) for row in rows]) if rows.ndim else self._tensor(int(rows))

    def torch(self, copy: bool | None = None, pad: bool = False) -> Any:
        """The batch as one `torch.Tensor`. With `pad`, smaller samples are first filled up with zeros."""
        return as_torch(self._dense(pad), copy)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.tensors)

    def __bool__(self) -> bool:
        raise ArgumentError("A batch has no truth value, since each sample has its own.")

    def __repr__(self) -> str:
        return f"Batch(shape={self.shape}, {self._traits()})"

    def _dense(self, pad: bool) -> flat.Array:
        return (call(fn.pad, self) if pad else self)._cell.batch().dense()

    def _tensor(self, row: int) -> Tensor:
        one, origin = self._cell.batch().part(range(row, row + 1)), self._cell.origin
        return Tensor._of(Cell(one, self._cell.gpu, None if origin is None else lambda _: origin(row)))


class _Slicer:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def __getitem__(self, index: Any) -> Batch:
        part: Batch = call(operator.getitem, self._batch, index)
        return part


def as_batch(
    tensors: Any, dtype: DALIDataType | None = None, device: Any = None, layout: str | None = None
) -> Batch:
    """Like `Batch`, but returns a batch that needs no change as it is."""
    if isinstance(tensors, Batch):
        return tensors._converted(dtype, device, layout)
    return Batch(tensors, dtype, device, layout)


def as_tensor(
    data: Any,
    dtype: DALIDataType | None = None,
    device: Any = None,
    layout: str | None = None,
    pad: bool = False,
) -> Tensor:
    """Like `Tensor`, but returns a tensor that needs no change as it is, and stacks a batch on a new axis."""
    if isinstance(data, Batch):
        whole = flat.Batch.from_dense(data._dense(pad)[None], f"N{data.layout}" if data.layout else "")
        data = Tensor._of(Cell(whole, data._cell.gpu))
    return (
        data._converted(dtype, device, layout)
        if isinstance(data, Tensor)
        else Tensor(data, dtype, device, layout)
    )


def tensor(
    data: Any,
    dtype: DALIDataType | None = None,
    device: Any = None,
    layout: str | None = None,
    pad: bool = False,
) -> Tensor:
    """Like `as_tensor`, but always a copy."""
    return Tensor(as_tensor(data, dtype, device, layout, pad))


def call(
    function: Callable[..., Any],
    /,
    *inputs: Any,
    batch_size: int | None = None,
    device: Any = None,
    rng: RNG | None = None,
    **arguments: Any,
) -> Any:
    """Calls a function of nodes on values. Given a batch or `batch_size` it returns batches, else tensors."""
    if "seed" in arguments:
        raise ArgumentError("In dynamic mode, pass `rng=ndd.random.RNG(seed)` in place of `seed`.")
    inputs = tuple(Tensor(item) if _is_foreign(item) else item for item in inputs)
    values: list[_Value] = []
    _mapped([inputs, list(arguments.values())], values.append)
    sizes = {value.batch_size for value in values if isinstance(value, Batch)}
    if batch_size is not None:
        sizes.add(require_integer("batch_size", batch_size, 1))
    if len(sizes) > 1:
        raise ArgumentError(
            f"The batches of one call must be equally long, but have {sorted(sizes)} samples."
        )
    kind, rows = (Batch, sizes.pop()) if sizes else (Tensor, 1)
    cells = {id(v): (v if isinstance(v, kind) else Batch.broadcast(v, rows))._cell for v in values}
    nodes = {key: cell.node() for key, cell in cells.items()}
    arguments = {name: _mapped(item, lambda value: nodes[id(value)]) for name, item in arguments.items()}
    if device is not None:
        device = Device(device)
        arguments["device"] = device.device_type
    result = function(*_mapped(inputs, lambda value: nodes[id(value)]), **arguments)
    if result is NotImplemented:
        return result
    outputs: Sequence[DataNode] = [result] if isinstance(result, DataNode) else result
    made = tuple(map(kind._of, evaluate(outputs, list(cells.values()), rows, device, rng)))
    return made[0] if isinstance(result, DataNode) else made


def _is_foreign(item: Any) -> bool:
    """NumPy's arrays need no help, since operators take them as constants."""
    return hasattr(item, "__dlpack__") and not isinstance(item, _Value | np.ndarray)


def _mapped(item: Any, change: Callable[[_Value], Any]) -> Any:
    """`item` with `change` applied to every value in it."""
    if isinstance(item, slice):
        return slice(*_mapped((item.start, item.stop, item.step), change))
    if type(item) in (tuple, list):
        return type(item)(_mapped(part, change) for part in item)
    return change(item) if isinstance(item, _Value) else item
