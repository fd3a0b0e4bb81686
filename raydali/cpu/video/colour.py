"""Turns a rectangle of a frame's planes into upright pixels, in integers so that the GPU can match it.

Each pixel takes the chroma sample that covers it, as in FFmpeg's conversion.
"""

import functools
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu import regions
from raydali.fusion.video import BLANK, EncodedFrames, Picture
from raydali.jit import compiled, intrinsic

CONVERSION = np.dtype(
    [
        *((name, np.int64) for name in ("top", "left", "height", "width")),
        *((name, np.int64) for name in ("target", "down", "right", "chroma_shift_y", "chroma_shift_x")),
        ("matrix", np.int32, (3, 4)),
    ]
)
"""A rectangle of a stored frame, where its first pixel goes, and how far on the next row's and column's go.
Each row of `matrix` makes a channel from the three planes and a constant."""
FRACTION_BITS = 20
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_BT601 = 0.299, 0.114
MATRICES = frozenset({0, 5, *_LUMA_WEIGHTS})
"""Those of ITU-T H.273 that are supported. BT.601's has two numbers, of which 5 is used."""


def standard_matrix(named: int) -> int:
    """The matrix of YUV planes whose stream names this one. As in FFmpeg, none means BT.601's."""
    return 5 if named in (0, 2, 3, 6) else named


def conversions(frames: EncodedFrames, needed: Ints, targets: Ints) -> HostArray:
    """One `CONVERSION` a row, which writes the upright rectangle `needed` to the region `targets`."""
    pictures = [clip.video.picture for clip in frames.clips]
    turns = np.array([(it.is_transposed, it.flips_y, it.flips_x) for it in pictures])[frames.owners]
    is_transposed, flips, sizes = turns[:, :1], turns[:, 1:], needed[:, 2:]
    corners = np.where(flips, frames.shapes[:, :2] - needed[:, :2] - sizes, needed[:, :2])
    targets = regions.flipped(targets, flips)
    table = np.empty(len(needed), CONVERSION)
    for (y, x), pairs in {
        ("top", "left"): corners,
        ("height", "width"): sizes,
        ("down", "right"): targets[:, 1:3],
    }.items():
        table[y], table[x] = np.where(is_transposed, pairs[:, ::-1], pairs).T
    table["target"] = targets[:, 0]
    shifts = np.array([(it.chroma_shift_y, it.chroma_shift_x) for it in pictures])[frames.owners]
    table["chroma_shift_y"], table["chroma_shift_x"] = shifts.T
    table["matrix"] = np.array([_matrix(it, frames.as_ycbcr) for it in pictures])[frames.owners]
    blank = np.zeros((3, 4), np.int32)
    blank[:, 3] = np.array(frames.fill) << FRACTION_BITS
    table["matrix"][frames.numbers == BLANK] = blank
    return table


@functools.lru_cache(maxsize=256)
def _matrix(picture: Picture, as_ycbcr: bool) -> HostArray:
    """The affine map from stored values to bytes, in fixed point. YCbCr is BT.601's, as for images."""
    weights = _LUMA_WEIGHTS.get(picture.matrix, _BT601)
    if picture.matrix:
        to_rgb = np.linalg.inv(_from_rgb(weights, picture.depth, picture.is_full_range))
    else:
        to_rgb = np.eye(4)[[2, 0, 1, 3]]
        to_rgb[:3] /= (1 << picture.depth) - 1
    exact = _from_rgb(_BT601, 8, False) @ to_rgb if as_ycbcr else 255 * to_rgb
    exact[:, 3] += 0.5  # The shift then rounds to the nearest.
    return np.asarray(np.rint(exact[:3] * (1 << FRACTION_BITS)), np.int32)


def _from_rgb(weights: tuple[float, float], depth: int, is_full_range: bool) -> HostArray:
    """The affine map from red, green and blue between 0 and 1 to the stored values."""
    red, blue = weights
    luma, unit = np.array([red, 1 - red - blue, blue]), 1 << depth - 8
    luma_range, chroma_range = [(1 << depth) - 1] * 2 if is_full_range else (219 * unit, 224 * unit)
    affine = np.eye(4)
    affine[0, :3] = luma * luma_range
    affine[1, :3] = ((0, 0, 1) - luma) / (2 - 2 * blue) * chroma_range
    affine[2, :3] = ((1, 0, 0) - luma) / (2 - 2 * red) * chroma_range
    affine[:3, 3] = 0 if is_full_range else 16 * unit, 128 * unit, 128 * unit
    return affine


@compiled
def convert(luma: HostArray, blue: HostArray, red: HostArray, table: HostArray, out: HostArray) -> None:
    """Carries out the first conversion of `table`, on planes of uint8 or uint16, into flat bytes."""
    job = table[0]
    left, width, right, shift, matrix = (
        job["left"],
        job["width"],
        job["right"],
        job["chroma_shift_x"],
        job["matrix"],
    )
    first = left >> shift
    count = ((left + width - 1) >> shift) - first + 1
    # What the chroma adds to each channel serves all the pixels that it covers.
    terms, line = np.empty((3, (count << shift) + 1), np.int32), np.empty(3 * width, np.uint8)
    skipped = left - (first << shift)
    for y in range(job["height"]):
        row = job["top"] + y
        if y == 0 or row % (1 << job["chroma_shift_y"]) == 0:
            at = row >> job["chroma_shift_y"]
            for channel in range(3):
                _chroma_terms(
                    blue[at, first:], red[at, first:], count, shift, matrix[channel], terms[channel]
                )
        to = job["target"] + y * job["down"]
        pixels = out[to : to + 3 * width] if right == 3 else line
        _pixels(luma[row, left:], terms[0, skipped:], terms[1, skipped:], terms[2, skipped:], matrix, pixels)
        for x in range(0 if right == 3 else width):
            for channel in range(3):
                out[np.uint64(to + x * right + channel)] = line[np.uint64(3 * x + channel)]


@compiled
def _chroma_terms(
    blue: HostArray, red: HostArray, count: int, shift: int, factors: HostArray, out: HostArray
) -> None:
    of_blue, of_red, constant = factors[1], factors[2], factors[3]
    if shift == 1:  # Only with a constant stride is the loop vectorised.
        for i in range(count):
            out[2 * i] = out[2 * i + 1] = of_blue * np.int32(blue[i]) + of_red * np.int32(red[i]) + constant
    else:
        for i in range(count << shift):
            at = np.uint64(i >> shift)
            out[i] = of_blue * np.int32(blue[at]) + of_red * np.int32(red[at]) + constant


@compiled
def _pixels(
    luma: HostArray, first: HostArray, second: HostArray, third: HostArray, matrix: HostArray, out: HostArray
) -> None:
    of_first, of_second, of_third = matrix[0, 0], matrix[1, 0], matrix[2, 0]
    for x in range(len(out) // 3):
        value = np.int32(luma[x])
        out[np.uint64(3 * x)] = _level(of_first, value, first[x])
        out[np.uint64(3 * x + 1)] = _level(of_second, value, second[x])
        out[np.uint64(3 * x + 2)] = _level(of_third, value, third[x])


@intrinsic
def _level(typing: Any, factor: Any, value: Any, term: Any) -> Any:
    """`_level(factor, value, term)` is the byte `factor * value + term`, from fixed point and clamped.

    Numba would widen it to 64 bits, in which vectors are three times as slow.
    """
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factor, value, term = arguments
        level = builder.ashr(builder.add(builder.mul(factor, value), term), term.type(FRACTION_BITS))
        for comparison, limit in ("<", term.type(0)), (">", term.type(255)):
            level = builder.select(builder.icmp_signed(comparison, level, limit), limit, level)
        return builder.trunc(level, context.get_value_type(types.uint8))

    return types.uint8(types.int32, types.int32, types.int32), generate
