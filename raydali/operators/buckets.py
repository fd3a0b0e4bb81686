"""`fn.bucket_value`."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.batch import Batch
from raydali.errors import OperatorError
from raydali.operators.base import Op
from raydali.operators.context import Context


class BucketValue(Op, name="bucket_value"):
    """The median of `bucket_by` over the run that the step lies in, as a float32 scalar.

    It is the same for all rows and ranks, so a shape that follows from it suits the whole batch. Of two
    middle values it is the lower.

    Args:
        device: It is known on the host.
    """

    _: KW_ONLY
    device: Literal["cpu"] = "cpu"

    def run(self, context: Context) -> Batch:
        if context.request.buckets is None:
            raise OperatorError("There are no buckets. Give the reader `bucket_by` and `bucket_size`.")
        return Batch.from_dense(context.request.buckets.astype(np.float32))
