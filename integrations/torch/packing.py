"""Carries any Python object from an actor to the trainer, as one buffer of bytes.

The buffer holds a table of sizes, the data of each array and tensor, and last a pickle that refers to them.
"""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from raydali.actors.pickling import Pickler
from raydali.batch import HostArray, Ints
from raydali.integrations.torch.stacking import is_plain
from raydali.sources.source import Allocate

_ALIGNMENT = 64  # That of PyTorch's own allocator.


class Survey(NamedTuple):
    """What pickling an object shows.

    Attributes:
        digest: Changes when the object does.
        classes: Those that it refers to.
    """

    digest: bytes
    classes: list[type]


def survey(value: Any) -> Survey:
    """Pickles `value` without keeping the bytes."""
    digest = hashlib.sha256()
    pickler = _Pickler(SimpleNamespace(write=digest.update), lambda buffer: digest.update(buffer.raw()))
    pickler.dump(value)
    return Survey(digest.digest(), pickler.classes)


def pack(value: Any, classes: Sequence[type], allocate: Allocate) -> HostArray:
    """The bytes of `value`, which name the receiver's `classes` by number.

    A class of the user's script would otherwise travel whole with each batch, and overwrite the original.
    """
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(pickled := io.BytesIO(), buffers.append, classes).dump(value)
    parts = [
        np.frombuffer(it, np.uint8) for it in (*(buffer.raw() for buffer in buffers), pickled.getbuffer())
    ]
    table = np.array([len(parts), *map(len, parts)], np.int64)
    *starts, size = _starts(table[1:])
    data = allocate(size)
    for start, part in zip([0, *starts], [table.view(np.uint8), *parts], strict=True):
        data[start : start + len(part)] = part
    return data


def unpack(data: HostArray, classes: Sequence[type]) -> Any:
    """The object that `pack` was given. It takes `data` over."""
    count = int(data[:8].view(np.int64)[0])
    sizes = data[8 : 8 * (count + 1)].view(np.int64)
    *parts, pickled = (data[at : at + size] for at, size in zip(_starts(sizes), sizes.tolist(), strict=False))
    # A view keeps all of `data` alive, so someone who collects an epoch's labels would keep its images too.
    buffers = [part if 2 * len(part) > len(data) else part.copy() for part in parts]
    return _Unpickler(pickled, buffers, classes).load()


def _starts(sizes: Ints) -> list[int]:
    """Where parts of these sizes start behind their table, and then where the last one ends."""
    spans = -(-np.append(8 * (len(sizes) + 1), sizes) // _ALIGNMENT) * _ALIGNMENT
    return list(spans.cumsum().tolist())


class _Pickler(Pickler):
    """Hands out tensors' data as buffers. PyTorch would copy it, with all of the storage behind a view.

    Attributes:
        classes: Those that it has pickled.
    """

    def __init__(self, file: Any, buffer_callback: Any, known: Sequence[type] = ()) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffer_callback)
        self._numbers = {id(kind): number for number, kind in enumerate(known)}
        self.classes: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            if id(value) in self._numbers:
                return _known_class, (self._numbers[id(value)],)
            self.classes.append(value)
        elif isinstance(value, torch.Tensor) and is_plain(value):
            tensor = value.as_subclass(torch.Tensor).detach().resolve_conj().resolve_neg()
            strides = tensor.stride()  # Their order is kept, as channels_last needs.
            order = sorted(range(tensor.ndim), key=lambda axis: -strides[axis])
            stored = tensor.permute(order).contiguous()
            data = pickle.PickleBuffer(
                stored.as_strided([stored.numel()], [1]).view(torch.uint8).numpy().data
            )
            return _tensor, (data, stored.dtype, tuple(stored.shape), order, type(value), vars(value))
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: HostArray, buffers: list[HostArray], classes: Sequence[type]) -> None:
        super().__init__(io.BytesIO(pickled.data), buffers=buffers)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._classes.__getitem__ if found is _known_class else found


def _known_class(number: int) -> type:
    raise pickle.UnpicklingError("Only `unpack` knows the classes.")


def _tensor(
    data: HostArray,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    order: list[int],
    kind: type[torch.Tensor],
    attributes: dict[str, Any],
) -> torch.Tensor:
    flat = torch.frombuffer(data, dtype=dtype) if len(data) else torch.empty(0, dtype=dtype)
    tensor = flat.view(shape).permute([order.index(axis) for axis in range(len(order))]).detach()
    if kind is not torch.Tensor:
        tensor = tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor
