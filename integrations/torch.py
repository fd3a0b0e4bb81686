"""raydali for PyTorch."""

from __future__ import annotations

import functools

import torch
import torch.distributed
import torch.utils.dlpack

from raydali.batch import Array, Batch
from raydali.cuda.device import choose_gpu, on_gpu
from raydali.loading import iterator
from raydali.loading.ranks import Ranks

__all__ = ["DistributedIterator"]


def to_torch(array: Array) -> torch.Tensor:
    """A tensor over the memory of a NumPy or CuPy array, which it keeps alive."""
    if hasattr(array, "__cuda_array_interface__"):
        with on_gpu(array.device.id):
            return torch.utils.dlpack.from_dlpack(array)
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def own_tensor(array: Array) -> torch.Tensor:
    """A finished tensor. On a GPU it is a copy in PyTorch's own memory, where `record_stream` works."""
    view = to_torch(array)
    if not view.is_cuda:
        return view
    # On the caller's stream the copy would wait for the last training step, and so would we.
    with torch.cuda.stream(stream := _copy_stream(view.device)):
        tensor = view.clone()
    stream.synchronize()
    tensor.record_stream(torch.cuda.current_stream(view.device))
    return tensor


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call, unused-ignore]


class DistributedIterator(iterator.DistributedIterator):
    """`raydali.DistributedIterator` with `torch.Tensor`s, and the rank of `torch.distributed`."""

    batch_sampler = None
    """Lightning reads this of any loader that has a `sampler`."""

    @property
    def sampler(self) -> _Sampler:
        """Has the `set_epoch` that training frameworks call on a `DataLoader`'s sampler."""
        return _Sampler(self)

    def _detect_ranks(self) -> Ranks:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return super()._detect_ranks()

    def _detect_gpu(self) -> int | None:
        # Device 0 is also what torch reports where none was chosen, so there the launcher knows better.
        if torch.cuda.is_initialized() and (current := torch.cuda.current_device()):
            return choose_gpu(current)
        return super()._detect_gpu()

    def _stream(self, gpu: int) -> int:
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    def _convert(self, batch: Batch) -> torch.Tensor:
        return own_tensor(batch.dense())


class _Sampler:
    def __init__(self, batches: DistributedIterator) -> None:
        self.set_epoch = batches.set_epoch
