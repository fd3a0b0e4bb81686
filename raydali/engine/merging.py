"""Computes several small steps as one batch, since Python costs the same for a large batch as a small one."""

from collections.abc import Sequence

import numpy as np

from raydali.batch import Batch
from raydali.order.schedule import Request


def merged(requests: Sequence[Request]) -> tuple[Request, list[range]]:
    """One request for steps of one seed and epoch, and each step's rows in it."""
    ends = np.cumsum([len(request.positions) for request in requests]).tolist()
    whole = Request(
        requests[0].seed,
        requests[0].epoch,
        np.concatenate([request.positions for request in requests]),
        np.concatenate([request.indices for request in requests]),
        np.concatenate([request.valid for request in requests]),
    )
    return whole, [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def share_of(batch: Batch, rows: range) -> Batch:
    """A view of consecutive samples."""
    start, end = int(batch.offsets[rows.start]), int(batch.offsets[rows.stop])
    return Batch(batch.data[start:end], batch.shapes[rows.start : rows.stop], batch.layout)
