"""What operators produce, how it moves between devices, and the kernels that suit it."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import numpy as np

from raydali.batch import Array, Batch, Ints, offsets_of, strides_of
from raydali.cpu.arrange import allocate, place
from raydali.cpu.render import render
from raydali.errors import BadRowsError
from raydali.fusion.clips import Clips, by_clip
from raydali.fusion.plan import ImagePlan

F = TypeVar("F", bound=Callable[..., Any])


class LazyValue(Protocol):
    """A batch that is described but not yet computed, so that the next operator can fuse with it.

    An operator that recognises the kind finds it with `Context.peek` and returns a longer one. Any other
    reader gets it rendered, and one with several readers is rendered once, as soon as it is made.
    """

    @property
    def shapes(self) -> Ints: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def layout(self) -> str: ...

    @property
    def on_gpu(self) -> bool: ...

    def __len__(self) -> int: ...

    def render(self, out: Array | None = None) -> Batch:
        """Computes the batch on its own device, in the flat buffer `out` if one is given."""


Value: TypeAlias = Batch | ImagePlan | Clips | LazyValue


def kernel_on(gpu: bool, cpu_kernel: F) -> F:
    """`cpu_kernel`, or for the GPU its twin: the function of that name and module under `raydali.cuda`."""
    return cast(F, _cuda_twin(cpu_kernel)) if gpu else cpu_kernel


def realise(value: Value, out: Array | None = None) -> Batch:
    """The value as a batch, in the flat buffer `out` if one is given."""
    if isinstance(value, ImagePlan):
        return kernel_on(value.on_gpu, render)(value, out)
    if isinstance(value, Clips):
        return _render_clips(value, out)
    if not isinstance(value, Batch):
        return value.render(out)
    if out is None:
        return value
    out[...] = value.data
    return value.with_data(out)


def move(batch: Batch, to_gpu: bool) -> Batch:
    if batch.on_gpu == to_gpu:
        return batch
    from raydali.cuda.lane import download, upload

    return batch.with_data(upload(batch.data) if to_gpu else download(batch.data))


def _render_clips(clips: Clips, out: Array | None) -> Batch:
    is_in_order = clips.layout != "CFHW"
    try:
        data = realise(clips.frames, out if is_in_order else None).data
    except BadRowsError as error:
        raise by_clip(error, clips.lengths) from None
    if is_in_order:
        return Batch(data, clips.shapes, clips.layout)
    out = kernel_on(clips.on_gpu, allocate)(data.size, data.dtype) if out is None else out
    channels, frames, area = clips.shapes[:, 0], clips.shapes[:, 1], clips.shapes[:, 2:].prod(axis=1)
    planes, starts = np.column_stack([channels, frames, area]), offsets_of(clips.shapes)[:-1]
    strides = np.column_stack([area, channels * area, np.ones_like(area)])
    kernel_on(clips.on_gpu, place)(data, starts, strides, planes, out, starts, strides_of(planes))
    return Batch(out, clips.shapes, clips.layout)


@functools.cache
def _cuda_twin(cpu_kernel: Callable[..., Any]) -> Any:
    module = importlib.import_module(cpu_kernel.__module__.replace("raydali.cpu", "raydali.cuda", 1))
    return getattr(module, cpu_kernel.__name__)
