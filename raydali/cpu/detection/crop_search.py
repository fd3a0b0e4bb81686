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
        scaling: The range of each extent, as a fraction of the image's.
        ratios: The range of the aspect ratio for each pair of axes: xy, xz and yz.
        attempts: How many windows a round tries.
        limit: No round starts after this many attempts.
        by_union: Whether an overlap is a share of the union of box and window, rather than of the box.
        all_boxes: Whether every box must reach the threshold, rather than one.
        prune: The share of a box that must be inside for it to stay, or -1 where its centre decides.
        settles: Whether the best window will do where none suits. If not, such a sample ends the search.
    """

    scaling: tuple[float, float]
    ratios: tuple[tuple[float, float], ...]
    attempts: int
    limit: int
    by_union: bool
    all_boxes: bool
    prune: float
    settles: bool


@compiled
def find_windows(
    search: Search,
    thresholds: HostArray,
    key: Any,
    positions: Ints,
    boxes: HostArray,
    firsts: Ints,
    sizes: HostArray,
    fixed: HostArray,
) -> tuple[HostArray, HostArray, HostArray]:
    """Each sample's window, whether it met the conditions or was only the best, and which boxes stay.

    Each round of attempts draws one of `thresholds`, for the overlap to reach.

    Boxes and windows are two corners, as fractions of the image. `firsts` counts the boxes before each
    sample. `sizes` holds the images' extents, and `fixed` the windows' in the same unit, or zeros.
    """
    windows = np.zeros((len(positions), 2, boxes.shape[2]))
    windows[:, 1] = 1
    found, kept = np.zeros(len(positions), np.bool_), np.ones(len(boxes), np.bool_)
    window, numbers = np.empty((2, boxes.shape[2])), np.empty(8)
    for row in range(len(positions)):
        own, stays = boxes[firsts[row] : firsts[row + 1]], kept[firsts[row] : firsts[row + 1]]
        size, wanted, position, block, best = sizes[row], fixed[row], np.uint64(positions[row]), 0, -1.0
        for _ in range(0, search.limit, search.attempts):
            block = _fill_uniform(key, position, block, 1, numbers)
            threshold = thresholds[int(numbers[0] * len(thresholds))]
            if threshold == NO_CROP:
                windows[row, 0], windows[row, 1], stays[:], found[row] = 0, 1, True, True
                break
            for _ in range(search.attempts):
                block = _fill_uniform(key, position, block, 2 * len(size), numbers)
                if not _propose(search, numbers, size, wanted, window):
                    continue
                overlap = _overlap(search, own, window, min(threshold, best) if search.settles else threshold)
                if overlap >= threshold or len(own) == 0 or (search.settles and overlap > best):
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
def _fill_uniform(key: Any, position: Any, block: int, count: int, numbers: HostArray) -> int:
    """Draws at least `count` numbers in [0, 1), four from each Philox block. Returns the next block."""
    for first in range(0, count, 4):
        for half, bits in enumerate(philox(key, position, np.uint64(block))):
            numbers[first + 2 * half] = np.uint32(bits) * 2.0**-32
            numbers[first + 2 * half + 1] = np.uint32(bits >> np.uint64(32)) * 2.0**-32
        block += 1
    return block


@compiled
def _propose(
    search: Search, numbers: HostArray, size: HostArray, fixed: HostArray, window: HostArray
) -> bool:
    """Makes a window from uniform numbers, and says whether its shape has an allowed aspect ratio."""
    ndim, is_fixed, (low, high) = len(size), fixed[0] > 0, search.scaling
    for axis in range(ndim):
        window[1, axis] = fixed[axis] if is_fixed else size[axis] * (low + (high - low) * numbers[axis])
    fits = is_fixed or _fit_ratios(search.ratios, window)
    for axis in range(ndim):
        extent, place = window[1, axis], numbers[ndim + axis]
        slack = size[axis] - extent
        start = min(slack, 0) + np.floor(place * (abs(slack) + 1)) if is_fixed else place * slack
        window[0, axis], window[1, axis] = start / size[axis], (start + extent) / size[axis]
    return fits


@compiled
def _fit_ratios(ratios: tuple[tuple[float, float], ...], window: HostArray) -> bool:
    """Imposes the ratios that have no range on the extents in row 1, and says whether all then hold."""
    ndim = window.shape[1]
    pairs, before, after, fits = 2 * ndim - 3, 0.0, 0.0, True
    for axis in range(ndim):
        before = max(before, window[1, axis])
    for pair in range(pairs):
        if ratios[pair][0] == ratios[pair][1]:
            window[1, min(pair + 1, 2)] = window[1, pair // 2] / ratios[pair][0]
    for axis in range(ndim):
        after = max(after, window[1, axis])
    for axis in range(ndim):
        window[1, axis] *= before / after  # The longest extent stays as long as it was drawn.
    for pair in range(pairs):
        ratio = window[1, pair // 2] / window[1, min(pair + 1, 2)]
        fits &= ratios[pair][0] * (1 - 1e-9) <= ratio <= ratios[pair][1] * (1 + 1e-9)
    return fits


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
def _overlap(search: Search, boxes: HostArray, window: HostArray, needed: float) -> float:
    """The overlap that counts, or as soon as that is sure to be under `needed`, any that is too."""
    result = 0.0
    for number in range(len(boxes)):
        own, whole, shared = _volumes(boxes, number, window)
        overlap = shared / (own + whole - shared if search.by_union else own) if shared > 0 else 0.0
        if number == 0 or (overlap < result) == search.all_boxes:
            result = overlap
        if search.all_boxes and result < needed:
            break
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
