"""PyTorch's default collation, for a batch that is packed at once. Fresh pages cost more than the copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import collate, collate_tensor_fn, default_collate_fn_map

from raydali.batch import HostArray
from raydali.cpu.buffers import HostBuffers

_buffers = HostBuffers()


def reused_bytes(size: int) -> HostArray:
    return _buffers.empty(size, np.dtype(np.uint8))


def collate_in_reused_memory(samples: Sequence[Any]) -> Any:
    is_default = default_collate_fn_map[torch.Tensor] is collate_tensor_fn  # Users may register their own.
    own = {torch.Tensor: _stack} if is_default else {}
    return collate(samples, collate_fn_map=default_collate_fn_map | own)


def _stack(tensors: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    first = tensors[0]
    if not all(_is_dense(it) and (it.dtype, it.shape) == (first.dtype, first.shape) for it in tensors):
        return collate_tensor_fn(tensors, collate_fn_map=collate_fn_map)
    memory = torch.from_numpy(reused_bytes(len(tensors) * first.nbytes))
    return torch.stack(list(tensors), out=memory.view(first.dtype).view(len(tensors), *first.shape))


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is no more than numbers on the host, with a type and attributes."""
    is_special = tensor.is_quantized or tensor.is_nested or tensor.requires_grad
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.is_cpu and tensor.layout == torch.strided and not (is_special or is_wrapper)


def _is_dense(tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and is_plain(tensor) and tensor.is_contiguous() and tensor.numel() > 0
