"""Draws crop windows until one suits a sample's boxes."""

from typing import Any, NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.jit import compiled
from raydali.order.draws import philox

NO_CROP = -1.0
"""The threshold that stands for leaving a sample uncropped."""


class Search(NamedTuple):
    """What a window must satisfy.

    Attributes:
        thresholds: Each round of attempts draws one of these, for the overlap to reach.
        scaling: The range of each extent, as a fraction of the image's.
        ratios: The range of the aspect ratio for each pair of axes: xy, and in 3-D also xz and yz.
        attempts: How many windows a round tries.
        limit: No round starts after this many attempts.
        by_union: Whether an overlap is a share of the union of box and window, rather than of the box.
        all_boxes: Whether every box must reach the threshold, rather than one.
        prune: The share of a box that must be inside for it to stay, or -1 where its centre decides.
        settles: Whether the best window will do where none suits. If not, such a sample ends the search.
    """

    thresholds: HostArray
    scaling: HostArray
    ratios: HostArray
    attempts: int
    limit: int
    by_union: bool
    all_boxes: bool
    prune: float
    settles: bool


@compiled
def find_windows(
    search: Search,
    key: Any,
    positions: Ints,
    boxes: HostArray,
    firsts: Ints,
    sizes: HostArray,
    fixed: HostArray,
) -> tuple[HostArray, HostArray, HostArray]:
    """Each sample's window, whether it met the conditions or was only the best, and which boxes stay.

    Boxes and windows are two corners, as fractions of the image. `firsts` counts the boxes before each
    sample. `sizes` holds the images' extents, and `fixed` the windows' in the same unit, or zeros.
    """
    windows = np.zeros((len(positions), 2, boxes.shape[2]))
    windows[:, 1] = 1
    found, kept = np.zeros(len(positions), np.bool_), np.ones(len(boxes), np.bool_)
    stream, window = np.empty(3, np.uint64), np.empty((2, boxes.shape[2]))
    for row in range(len(positions)):
        stream[0], stream[1], stream[2] = key, positions[row], 0
        own, stays = boxes[firsts[row] : firsts[row + 1]], kept[firsts[row] : firsts[row + 1]]
        best = -1.0
        for _ in range(0, search.limit, search.attempts):
            threshold = search.thresholds[int(_uniform(stream) * len(search.thresholds))]
            if threshold == NO_CROP:
                windows[row, 0], windows[row, 1], stays[:], found[row] = 0, 1, True, True
                break
            for _ in range(search.attempts):
                if not _draw(search, stream, sizes[row], fixed[row], window):
                    continue
                overlap = _overlap(search, own, window)
                if overlap >= threshold or overlap > best:
                    keeps_one = _keep(search, own, window, stays)
                    best, found[row] = overlap, (keeps_one and overlap >= threshold) or len(own) == 0
                    for axis in range(window.shape[1]):
                        windows[row, 0, axis], windows[row, 1, axis] = window[0, axis], window[1, axis]
                    if found[row]:
                        break
            if found[row]:
                break
        if not (found[row] or search.settles):
            break
    return windows, found, kept


@compiled
def _uniform(stream: HostArray) -> float:
    """The next number of a stream, which is a key, a position and a count."""
    bits, _ = philox(stream[0], stream[1], stream[2])
    stream[2] += np.uint64(1)
    return float((bits >> np.uint64(11)) * 2.0**-53)


@compiled
def _draw(search: Search, stream: HostArray, size: HostArray, fixed: HostArray, window: HostArray) -> bool:
    """Proposes a window, unless the shape that it drew has the wrong aspect ratio."""
    extents, is_fixed = window[1], fixed[0] > 0
    low, high = search.scaling[0], search.scaling[1]
    for axis in range(len(size)):
        extents[axis] = fixed[axis] if is_fixed else size[axis] * (low + (high - low) * _uniform(stream))
    if not is_fixed and not _fit_ratios(search.ratios, extents):
        return False
    for axis in range(len(size)):
        slack, place = size[axis] - extents[axis], _uniform(stream)
        start = min(slack, 0) + np.floor(place * (abs(slack) + 1)) if is_fixed else place * slack
        window[0, axis], window[1, axis] = start / size[axis], (start + extents[axis]) / size[axis]
    return True


@compiled
def _fit_ratios(ratios: HostArray, extents: HostArray) -> bool:
    """Imposes the ratios that have no range, keeping the longest extent, and says whether all then hold."""
    before = after = 0.0
    for extent in extents:
        before = max(before, extent)
    for pair in range(len(ratios)):
        if ratios[pair, 0] == ratios[pair, 1]:
            extents[min(pair + 1, 2)] = extents[pair // 2] / ratios[pair, 0]
    for extent in extents:
        after = max(after, extent)
    for axis in range(len(extents)):
        extents[axis] *= before / after
    for pair in range(len(ratios)):
        ratio = extents[pair // 2] / extents[min(pair + 1, 2)]
        if not ratios[pair, 0] * (1 - 1e-9) <= ratio <= ratios[pair, 1] * (1 + 1e-9):
            return False
    return True


@compiled
def _volumes(boxes: HostArray, number: int, window: HostArray) -> tuple[float, float, float]:
    """The volumes of a box, of the window and of what they share."""
    own = whole = shared = 1.0
    for axis in range(window.shape[1]):
        low, high = boxes[number, 0, axis], boxes[number, 1, axis]
        own *= high - low
        whole *= window[1, axis] - window[0, axis]
        shared *= max(min(high, window[1, axis]) - max(low, window[0, axis]), 0)
    return own, whole, shared


@compiled
def _overlap(search: Search, boxes: HostArray, window: HostArray) -> float:
    result = 0.0
    for number in range(len(boxes)):
        own, whole, shared = _volumes(boxes, number, window)
        overlap = shared / (own + whole - shared if search.by_union else own) if shared > 0 else 0.0
        if number == 0 or (overlap < result) == search.all_boxes:
            result = overlap
    return result


@compiled
def _keep(search: Search, boxes: HostArray, window: HostArray, stays: HostArray) -> bool:
    """Marks the boxes that stay, and says whether any does."""
    keeps_one = False
    for number in range(len(boxes)):
        own, _, shared = _volumes(boxes, number, window)
        stays[number] = search.prune < 0 or (shared > 0 and shared >= search.prune * own)
        if search.prune < 0:
            for axis in range(window.shape[1]):
                centre = (boxes[number, 0, axis] + boxes[number, 1, axis]) / 2
                stays[number] &= window[0, axis] <= centre < window[1, axis]
        keeps_one |= stays[number]
    return keeps_one
