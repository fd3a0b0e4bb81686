"""`fn.decoders.numpy` and `fn.decoders.inflate`."""

from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np

from raydali.batch import Batch, Ints, offsets_of, saturate
from raydali.cpu import lz4
from raydali.cpu.threads import for_each_row
from raydali.errors import BadRowsError, OperatorError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.conversion import Copy
from raydali.operators.decoders import encoded_files
from raydali.operators.tensors.axes import require_layout, require_letter
from raydali.sources.files.media import Media
from raydali.sources.files.npy import array_in

_LZ4_FRAME = b"\x04\x22\x4d\x18"


class Numpy(Op, name="decoders.numpy"):
    """Decodes `.npy` files of numbers, which must have one rank. Nothing is unpickled.

    Args:
        encoded: The files' bytes, as 1-D uint8.
        device: They are decoded on the host.
        dtype: Converts them as `fn.cast` does. Without it they must have one type.
    """

    encoded: DataNode
    _: KW_ONLY
    device: Literal["cpu"] = "cpu"
    dtype: DALIDataType | None = None

    takes = Media.ARRAYS

    def run(self, context: Context) -> Batch:
        arrays, reasons = [], {}
        for row, file in enumerate(encoded_files(context, self.encoded).samples()):
            try:
                array = array_in(file)
            except ValueError as error:
                reasons[row] = str(error)
                continue
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            if self.dtype is not None:
                array = saturate(array.ravel(), self.dtype.numpy).reshape(array.shape)
            arrays.append(array)
        if reasons:
            raise BadRowsError(reasons)
        return Batch.from_samples(arrays)


class Inflate(Op, name="decoders.inflate"):
    """Unpacks raw LZ4 blocks, without the header of LZ4's frame format, to arrays of a known shape.

    The host does the work for either device. Zeros fill what a block leaves of its array. A block that is
    damaged, holds too much, or is too small ever to fill its array is a bad sample.

    Args:
        encoded: Each sample's block, or its blocks end to end, as 1-D uint8.
        shape: The shape of one block's array.
        dtype: Its type.
        layout: Its layout.
        chunk_offsets: Where each of a sample's blocks starts. The output then has a first axis for them.
        chunk_sizes: Their sizes. Either argument implies the other, if the blocks leave no gaps.
        sequence_axis_name: The letter of that first axis.
        algorithm: There is only "LZ4".
    """

    encoded: DataNode
    _: KW_ONLY
    shape: IntsArgument
    dtype: DALIDataType = DALIDataType.UINT8
    layout: str = ""
    chunk_offsets: IntsArgument | None = None
    chunk_sizes: IntsArgument | None = None
    sequence_axis_name: str = "F"
    algorithm: Literal["LZ4", "lz4"] = "LZ4"

    tuning_hints = frozenset({"check_output_size"})

    @classmethod
    def _bind(cls, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        """DALI's programs pass `encoded.gpu()`, whose bytes would only have to come back."""
        given = super()._bind(inputs, arguments)
        if isinstance(copy := given["encoded"].source, Copy) and copy.on_gpu:
            return {"device": "gpu"} | given | {"encoded": copy.data}
        return given

    @property
    def decodes(self) -> bool:
        return True

    def check(self) -> None:
        require_letter(self.sequence_axis_name)
        for name in ("shape", "chunk_offsets", "chunk_sizes"):
            self.require_within(name, 0)

    def run(self, context: Context) -> Batch:
        packed, shapes = encoded_files(context, self.encoded), context.per_sample("shape", np.int64)
        require_layout(self.layout, shapes.shape[1])
        chunks, reasons = self._chunks(context, packed), {}
        needed = shapes.prod(axis=1, dtype=np.float64) * self.dtype.numpy.itemsize
        for row, (starts, ends) in enumerate(chunks):
            if ((starts < 0) | (ends < starts) | (ends > packed.shapes[row, 0])).any():
                reasons[row] = f"its chunks do not lie within its {packed.shapes[row, 0]:,} bytes"
            elif (shapes[row] < 0).any() or (needed[row] > lz4.RATIO * (ends - starts)).any():
                reasons[row] = f"its bytes cannot fill the shape {tuple(shapes[row].tolist())}"
        if reasons:
            raise BadRowsError(reasons)
        layout = self.layout
        if self.given("chunk_offsets", "chunk_sizes"):
            shapes = np.column_stack([[len(starts) for starts, _ in chunks], shapes])
            layout = layout and self.sequence_axis_name + layout
        size = int(offsets_of(shapes)[-1]) * self.dtype.numpy.itemsize
        out = Batch(context.allocate(size).view(self.dtype.numpy), shapes, layout)

        def unpack(row: int) -> None:
            source, target = packed.sample(row), out.sample(row).reshape(-1).view(np.uint8)
            for number, (start, end) in enumerate(zip(*chunks[row], strict=True)):
                part = target[number * int(needed[row]) :][: int(needed[row])]
                if (done := lz4.unpack(source[start:end], part)) < 0:
                    raise BadRowsError({row: _reason(source[start:end].tobytes(), done, len(part))})
                part[done:] = 0

        for_each_row(unpack, range(len(out)))
        return out

    def _chunks(self, context: Context, packed: Batch) -> list[tuple[Ints, Ints]]:
        """Where each sample's blocks start and end."""
        offsets, sizes = (self._lists(context, name) for name in ("chunk_offsets", "chunk_sizes"))
        chunks = []
        for row, size in enumerate(packed.shapes[:, 0].tolist()):
            if offsets and sizes and len(offsets[row]) != len(sizes[row]):
                raise OperatorError("`chunk_offsets` and `chunk_sizes` must be equally long.")
            starts = offsets[row] if offsets else sizes[row].cumsum() - sizes[row] if sizes else np.array([0])
            chunks.append((starts, starts + sizes[row] if sizes else np.append(starts, size)[1:]))
        return chunks

    def _lists(self, context: Context, name: str) -> list[Ints]:
        if isinstance(argument := getattr(self, name), DataNode):
            return [np.ravel(sample).astype(np.int64) for sample in context.host(argument).samples()]
        return [] if argument is None else list(context.per_sample(name, np.int64))


def _reason(block: bytes, fault: int, size: int) -> str:
    if block.startswith(_LZ4_FRAME):
        return "it is in LZ4's frame format, and not a raw block"
    if fault == lz4.TOO_LONG:
        return f"it holds more than the {size:,} bytes of its `shape`, or is damaged"
    return "it is no LZ4 block, or is truncated (lz4.block.compress needs store_size=False)"
