"""`fn.get_property` and `fn.dump_image`."""

import os
import tempfile
from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np

from raydali.batch import Batch
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.conversion import Copy
from raydali.operators.read_file import ReadFile
from raydali.operators.readers.reader import Reader
from raydali.operators.tensors.permuting import PermuteBatch
from raydali.sources.files.whole import FileSource


class GetProperty(Op, name="get_property"):
    """Returns a fact about each sample, as the 1-D uint8 of a text. `fn.decoders.text` makes it a `str`.

    Args:
        data: Any batch.
        key: "layout", or "source_info": the file's name as its reader lists it, or its container and key.
            That is empty for data that was not read from storage.
    """

    data: DataNode
    _: KW_ONLY
    key: Literal["source_info", "layout"]

    reads_only_shapes = True

    def check(self) -> None:
        self.origin = _origin_of(self.data) if self.key == "source_info" else None
        if isinstance(self.origin, PermuteBatch) and self.origin.scope is not self.scope:
            raise ArgumentError("after fn.permute_batch, ask for `source_info` in the same branch as that.")

    def run(self, context: Context) -> Batch:
        if self.key == "layout":
            return Batch.from_text([context.peek(self.data).layout] * context.batch_size)
        if not isinstance(reader := self.origin, Reader):
            return Batch.from_text([""] * context.batch_size)
        source = context.sources[reader]
        name_of = source.names.__getitem__ if isinstance(source, FileSource) else source.describe
        return Batch.from_text(map(name_of, reader.indices(context).tolist()))


def property_node(operator: GetProperty) -> DataNode:
    """Names that do not follow from a row's sample are taken from the operators that know them."""
    if isinstance(origin := operator.origin, ReadFile):
        names = origin.filepaths
    elif isinstance(origin, PermuteBatch):
        before = property_node(GetProperty.create(origin.data, key="source_info", device="cpu"))
        names = DataNode(PermuteBatch.create(before, indices=origin.indices))
    else:
        return DataNode(operator)
    return DataNode(Copy.create(names, device="gpu" if operator.on_gpu else "cpu"))


def _origin_of(node: DataNode) -> Operator[Any] | None:
    """The nearest operator upstream that reads samples or moves them. Inputs come before arguments."""
    waiting, seen = [node.source], set()
    while waiting:
        if isinstance(operator := waiting.pop(), Reader | ReadFile | PermuteBatch):
            return operator
        if operator not in seen:
            seen.add(operator)
            waiting += reversed([node.source for node in operator.nodes()])
    return None


class DumpImage(Op, name="dump_image"):
    """Writes each image to `ROW-SUFFIX-0.ppm`, to be looked at, and passes it on.

    The files lie in the folder in which this was defined. Each batch replaces them, and batches are computed
    ahead of their use.

    Args:
        images: uint8 images with one or three channels.
        suffix: A part of the names, which can tell operators and ranks apart.
        input_layout: There is only "HWC".
    """

    images: DataNode
    _: KW_ONLY
    suffix: str = ""
    input_layout: Literal["HWC"] = "HWC"

    sees_whole_batch = has_side_effects = True

    def check(self) -> None:
        if "/" in self.suffix or "\0" in self.suffix:
            raise ArgumentError(f"`suffix` must be a part of a file's name, but is {self.suffix!r}.")
        self._folder = os.getcwd()

    def run(self, context: Context) -> Batch:
        images = context.host(self.images)
        if images.dtype != np.uint8 or images.ndim != 3 or not np.isin(images.shapes[:, 2], (1, 3)).all():
            shape = tuple(images.shapes[0].tolist())
            raise OperatorError(
                f"It takes uint8 HWC images of 1 or 3 channels, but got {images.dtype} {shape}."
            )
        try:
            # Other threads and actors write the same names, so each file is moved there whole.
            with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as aside:
                for row, image in enumerate(images.samples()):
                    (height, width, channels), name = image.shape, f"{row}-{self.suffix}-0.ppm"
                    with open(os.path.join(aside, name), "wb") as file:
                        file.write(
                            b"P%d\n%d %d\n255\n" % (5 + channels // 3, width, height) + image.tobytes()
                        )
                    os.replace(file.name, os.path.join(self._folder, name))
        except OSError as error:
            raise OperatorError(f"Cannot write to {self._folder}: {error.strerror}.") from None
        return context.input(self.images)
