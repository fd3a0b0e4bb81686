"""Flips boxes, and matches them to anchors."""

import cupy
import numpy as np

from raydali.batch import Array, Batch, HostArray
from raydali.cuda.compiler import blocks_for, kernel
from raydali.cuda.lane import upload

_FILE = "detection/boxes.cu"
_THREADS = 256


def flip_boxes(data: Array, flips: HostArray, has_corners: bool) -> Array:
    out = cupy.empty(data.size, np.float32)
    arguments = (data, upload(flips), np.int64(flips.size), np.int32(has_corners), out)
    kernel(_FILE, "flip_boxes")((blocks_for(flips.size, _THREADS),), (_THREADS,), arguments)
    return out


def encode_boxes(
    boxes: Batch, labels: Array, anchors: HostArray, criteria: float, moments: HostArray | None
) -> tuple[Array, Array]:
    count, slots = boxes.data.size // 4, len(boxes) * len(anchors)
    claims = cupy.zeros(count, np.uint64)
    shared = boxes.data, upload(anchors), np.int32(len(anchors)), claims
    if count:
        kernel(_FILE, "claim_anchors")((count,), (_THREADS,), shared)
    encoded, classes = cupy.empty(4 * slots, np.float32), cupy.empty(slots, np.int32)
    arguments = (
        *shared,
        labels,
        upload(boxes.offsets // 4),
        np.float32(criteria),
        np.int32(moments is not None),
        upload(np.zeros((2, 4), np.float32) if moments is None else moments),
        encoded,
        classes,
    )
    blocks = len(boxes) * blocks_for(len(anchors), _THREADS)
    kernel(_FILE, "encode_boxes")((blocks,), (_THREADS,), arguments)
    return encoded, classes
