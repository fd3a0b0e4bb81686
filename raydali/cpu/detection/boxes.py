"""Flips boxes, and matches them to anchors."""

from typing import Any

import numpy as np

from raydali.batch import Array, Batch, HostArray
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled

_FORCED = np.float32(2)  # More than any overlap.


def flip_boxes(data: Array, flips: HostArray, has_corners: bool) -> Array:
    """Boxes (x, y, right, bottom) or (x, y, width, height), mirrored as their row (x, y) of `flips` says."""
    boxes = data.reshape(-1, 2, 2)
    start, rest = boxes[:, 0], boxes[:, 1]
    mirrored = (1 - rest, 1 - start) if has_corners else (1 - (start + rest), rest)
    return np.where(flips[:, None], np.stack(mirrored, axis=1), boxes).ravel()


def encode_boxes(
    boxes: Batch, labels: Array, anchors: HostArray, criteria: float, moments: HostArray | None
) -> tuple[Array, Array]:
    """For each sample and anchor, the centre and size of its box, and that box's label or else 0.

    An anchor takes the box that it overlaps most, if by more than `criteria`, and each box claims the anchor
    that it overlaps most. Ties go to the last. With `moments` (four means, four deviations), boxes are
    given as normalised offsets from their anchors.
    """
    anchor_columns, centred = np.ascontiguousarray(anchors.T), _centred(anchors)
    encoded = np.empty((len(boxes), *anchors.shape), np.float32)
    encoded[:] = centred if moments is None else 0
    classes = np.zeros(encoded.shape[:2], np.int32)

    def encode(row: int) -> None:
        own = boxes.sample(row).reshape(-1, 4)
        best, matches = np.zeros(len(anchors), np.float32), np.zeros(len(anchors), np.int32)
        _match(own, anchor_columns, best, matches)
        matched = np.flatnonzero(best > np.float32(criteria))
        found = _centred(own[matches[matched]])
        encoded[row, matched] = found if moments is None else _offsets(found, centred[matched], moments)
        classes[row, matched] = labels[boxes.offsets[row] // 4 + matches[matched]]

    for_each_row(encode, range(len(boxes)))
    return encoded.ravel(), classes.ravel()


def _centred(boxes: HostArray) -> HostArray:
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) * np.float32(0.5), boxes[:, 2:] - boxes[:, :2]])


def _offsets(boxes: HostArray, anchors: HostArray, moments: HostArray) -> HostArray:
    with np.errstate(divide="ignore", invalid="ignore"):  # A box with no area has no finite offset.
        shift, growth = (
            (boxes[:, :2] - anchors[:, :2]) / anchors[:, 2:],
            np.log(boxes[:, 2:] / anchors[:, 2:]),
        )
    return np.asarray((np.hstack([shift, growth]) - moments[0]) / moments[1])


@compiled
def _match(boxes: HostArray, anchors: HostArray, best: HostArray, matches: HostArray) -> None:
    overlaps = np.empty(len(best), np.float32)
    for number in range(len(boxes)):
        box = boxes[number, 0], boxes[number, 1], boxes[number, 2], boxes[number, 3]
        for i in range(len(best)):
            overlaps[i] = _overlap(box, (anchors[0, i], anchors[1, i], anchors[2, i], anchors[3, i]))
        claimed, most = 0, np.float32(0)
        for i in range(len(best)):
            if overlaps[i] >= most:
                claimed, most = i, overlaps[i]
        overlaps[claimed] = _FORCED
        for i in range(len(best)):
            if overlaps[i] >= best[i]:
                best[i], matches[i] = overlaps[i], number


@compiled
def _overlap(a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
    """Intersection over union."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    shared = width * height
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if (width > 0) & (height > 0) else np.float32(0)
