"""DALI's iterators for PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from raydali.batch import Batch, strides_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.arguments import conform
from raydali.graph.enums import DALIDataType
from raydali.graph.streams import handle_of
from raydali.integrations.torch.iterator import TorchMemory, tensor_of, tensors_of
from raydali.pipeline import Pipeline
from raydali.plugin.base_iterator import LastBatchPolicy, _DaliBaseIterator

to_torch_type: dict[DALIDataType, torch.dtype] = {
    dtype: getattr(torch, dtype.numpy.name) for dtype in DALIDataType
}


class DALIGenericIterator(_DaliBaseIterator):
    """Delivers each step as a list with one dict of `torch.Tensor`s for each pipeline.

    The arguments are DALI's, and `actors`: the Ray actors for each pipeline, or 0 to work in this process.
    By default that is one if Ray is initialised, else 0. `dynamic_shape` and `prepare_first_batch` have no
    effect. An output that is text is a list of `str`.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline] | _DaliBaseIterator,
        output_map: Sequence[str] | None = None,
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        *,
        actors: int | None = None,
    ) -> None:
        super().__init__(
            pipelines,
            output_map,
            size,
            reader_name,
            auto_reset,
            fill_last_batch,
            last_batch_padded,
            last_batch_policy,
            prepare_first_batch,
            actors=actors,
        )

    def __next__(self) -> list[dict[str, Any]]:
        return [
            {
                name: batch.texts()[:rows] if batch.is_text else self._converted(name, batch, rows)
                for name, batch in zip(self.output_map, outputs, strict=True)
            }
            for outputs, rows, _ in self._advance()
            if rows or self._reader_name is not None
        ]

    _open_memory = staticmethod(TorchMemory)

    def _converted(self, name: str, batch: Batch, rows: int) -> Any:
        try:
            tensor = tensor_of(batch.dense())
        except OperatorError as error:
            raise OperatorError(f"Output {name!r}: {error} Or use DALIRaggedIterator.") from None
        return tensor if rows == len(batch) else tensor[:rows]


class DALIClassificationIterator(DALIGenericIterator):
    """A `DALIGenericIterator` whose two outputs are named "data" and "label"."""

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], *arguments: Any, **keywords: Any) -> None:
        super().__init__(pipelines, ["data", "label"], *arguments, **keywords)


class DALIRaggedIterator(DALIGenericIterator):
    """A `DALIGenericIterator` for outputs whose samples differ in shape.

    `output_types` has a tag for each output: `DENSE_TAG` for one tensor (the default), `SPARSE_LIST_TAG` for
    a list of tensors, or `SPARSE_COO_TAG` for a sparse tensor as large as the largest sample.
    """

    DENSE_TAG = "dense"
    SPARSE_LIST_TAG = "sparse_list"
    SPARSE_COO_TAG = "sparse_coo"

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str] | None = None,
        size: int = -1,
        reader_name: str | None = None,
        output_types: Sequence[str] | None = None,
        *arguments: Any,
        **keywords: Any,
    ) -> None:
        super().__init__(pipelines, output_map, size, reader_name, *arguments, **keywords)
        tags = conform(
            "output_types", output_types, Sequence[Literal["dense", "sparse_list", "sparse_coo"]] | None
        )
        if tags is not None and len(tags) != len(self.output_map):
            raise ArgumentError(
                f"`output_types` has {len(tags)} tag(s) for {len(self.output_map)} output(s)."
            )
        self._tags = dict(zip(self.output_map, tags or (), strict=False))

    def _converted(self, name: str, batch: Batch, rows: int) -> Any:
        tag = self._tags.get(name, self.DENSE_TAG)
        if tag == self.DENSE_TAG:
            return super()._converted(name, batch, rows)
        if tag == self.SPARSE_LIST_TAG:
            return tensors_of(batch)[:rows]
        values, shapes = tensor_of(batch.data)[: batch.offsets[rows]], batch.shapes[:rows]
        sizes = shapes.prod(axis=1)
        row_of = np.repeat(np.arange(rows), sizes)
        within = np.arange(len(row_of)) - batch.offsets[row_of]
        coordinates = within[:, None] // strides_of(shapes)[row_of] % shapes[row_of]
        indices = torch.from_numpy(np.vstack([row_of, coordinates.T])).to(values.device)
        size = [rows, *shapes.max(axis=0, initial=0).tolist()]
        return torch.sparse_coo_tensor(indices, values, size, check_invariants=False, is_coalesced=True)


def feed_ndarray(dali_tensor: Any, arr: torch.Tensor, cuda_stream: Any = None) -> torch.Tensor:
    """Copies a tensor or a tensor list from `Pipeline.run` into `arr`, and returns `arr`.

    Args:
        dali_tensor: What to copy.
        arr: A tensor of the same shape and type, on any device.
        cuda_stream: The stream to copy on, as a `torch.cuda.Stream` or a handle. By default the current one.
    """
    source = from_dlpack(dali_tensor)
    if (source.shape, source.dtype) != (arr.shape, arr.dtype):
        raise ArgumentError(
            f"Cannot copy {source.dtype} {list(source.shape)} into {arr.dtype} {list(arr.shape)}. "
            "Shapes and types must match."
        )
    if not source.is_cuda and not arr.is_cuda:
        return arr.copy_(source)
    device = source.device if source.is_cuda else arr.device
    handle = None if cuda_stream is None else handle_of(cuda_stream)
    stream = torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.current_stream(device)
    with torch.cuda.stream(stream):
        arr.copy_(source)
    stream.synchronize()  # The loader may reuse the source's memory as soon as the caller drops it.
    return arr
