"""`DistributedIterator`, and the delivery of batches as tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
import torch.distributed
import torch.utils.dlpack

from raydali.batch import Array, Batch
from raydali.cuda.device import choose_gpu, on_gpu
from raydali.integrations.torch.trainers import TrainerIterator
from raydali.loading.ranks import Ranks


def to_torch(array: Array) -> torch.Tensor:
    """A tensor over the memory of a NumPy or CuPy array, which it keeps alive."""
    if hasattr(array, "__cuda_array_interface__"):
        with on_gpu(array.device.id):
            return torch.utils.dlpack.from_dlpack(array)
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def tensor_of(data: Array) -> torch.Tensor:
    """A delivered batch's data, which on a GPU is a tensor already."""
    return data if isinstance(data, torch.Tensor) else to_torch(data)


def tensors_of(batch: Batch) -> list[torch.Tensor]:
    """A view of each sample of a delivered batch."""
    parts = tensor_of(batch.data).split_with_sizes(batch.shapes.prod(axis=1).tolist())
    return [part.view(shape) for part, shape in zip(parts, batch.shapes.tolist(), strict=True)]


class TorchMemory:
    """The `GpuMemory` of PyTorch's own allocator, in which `record_stream` works."""

    def __init__(self, gpu: int) -> None:
        self._gpu, self._stream = gpu, _copy_stream(gpu)

    def copy(self, data: Array, sizes: Sequence[int]) -> list[Array]:
        with torch.inference_mode(False):  # These steps may be taken outside the mode that this one is in.
            view = to_torch(data)
            with torch.cuda.stream(self._stream):
                return [part.clone() for part in view.split_with_sizes(list(sizes))]

    def wait(self) -> None:
        # Waiting on the stream would spin on a core.
        self._stream.record_event(torch.cuda.Event(blocking=True)).synchronize()

    def hand_over(self, arrays: Sequence[Array]) -> None:
        stream = torch.cuda.current_stream(self._gpu)
        for tensor in arrays:
            tensor.record_stream(stream)

    def is_busy(self) -> bool:
        return not torch.cuda.current_stream(self._gpu).query()

    def close(self) -> None:
        pass


@functools.cache
def _copy_stream(gpu: int) -> torch.cuda.Stream:
    """One for all iterators, since PyTorch reuses memory only on the stream that took it."""
    return torch.cuda.Stream(gpu, priority=-1)  # type: ignore[no-untyped-call, unused-ignore]


class DistributedIterator(TrainerIterator):
    """`raydali.DistributedIterator` with `torch.Tensor`s, and the rank of `torch.distributed`.

    It also has `sampler.set_epoch`. Under Lightning, if the last step would give a rank fewer than two
    samples, the last two steps share what is left. A rank can still have none with a batch size of 1, buckets
    or an external source. In training it then repeats one. In evaluation it takes a step fewer, so steps must
    not wait for other ranks, as `on_step=True` with `sync_dist=True` does.
    """

    def _detect_ranks(self) -> Ranks:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return super()._detect_ranks()

    def _detect_gpu(self) -> int | None:
        # Device 0 is also what torch reports where none was chosen, so there the launcher knows better.
        if torch.cuda.is_initialized() and (current := torch.cuda.current_device()):
            return choose_gpu(current)
        return super()._detect_gpu()

    _open_memory = staticmethod(TorchMemory)

    def _join(self, name: str, parts: Sequence[Batch]) -> torch.Tensor:
        return tensor_of(parts[0].dense())

    def _split(self, parts: Sequence[Batch]) -> list[torch.Tensor]:
        return tensors_of(parts[0])
