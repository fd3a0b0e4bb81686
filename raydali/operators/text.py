"""`fn.decoders.text`."""

from dataclasses import KW_ONLY
from typing import Literal

from raydali.batch import Batch
from raydali.errors import BadRowsError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context


class Text(Op, name="decoders.text"):
    """Turns UTF-8 bytes into text, which functions and batches then hold as `str`.

    A sample that is not UTF-8 is a bad sample.

    Args:
        encoded: Each sample's bytes, as 1-D uint8: a reader's strings, or the contents of text files.
        device: Text lives on the host.
    """

    encoded: DataNode
    _: KW_ONLY
    device: Literal["cpu"] = "cpu"

    gives_text = True

    def run(self, context: Context) -> Batch:
        batch = context.host(self.encoded)
        if batch.dtype != "uint8" or batch.ndim != 1:
            raise OperatorError(f"It takes each sample as 1-D uint8, but got {batch.ndim}-D {batch.dtype}.")
        reasons = {}
        for row, sample in enumerate(batch.samples()):
            try:
                sample.tobytes().decode()
            except UnicodeDecodeError as error:
                reasons[row] = (
                    f"its text is not UTF-8: byte {error.start} is {error.object[error.start]:#04x}"
                )
        if reasons:
            raise BadRowsError(reasons)
        return Batch(batch.data, batch.shapes, is_text=True)
