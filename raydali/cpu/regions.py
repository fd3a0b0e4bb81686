"""Copies between regions of flat buffers, which is how images are cropped, flipped and transposed.

A table of regions has one row an image: where its first number lies, the strides of its y, x and channel
axes, and its height, width and channels. Compiled code indexes with unsigned numbers, since Numba would
otherwise test each index for being negative.
"""

import numpy as np

from raydali.batch import HostArray, Ints, offsets_of
from raydali.jit import compiled


def packed(shapes: Ints, channels_first: bool = False) -> Ints:
    """The regions of whole images of these heights, widths and channels, laid end to end."""
    regions = np.ones((len(shapes), 7), np.int64)
    regions[:, 0], regions[:, 4:] = offsets_of(shapes)[:-1], shapes
    if channels_first:
        regions[:, 1], regions[:, 3] = shapes[:, 1], shapes[:, 0] * shapes[:, 1]
    else:
        regions[:, 1], regions[:, 2] = shapes[:, 1] * shapes[:, 2], shapes[:, 2]
    return regions


def cut(regions: Ints, corners: Ints, sizes: Ints) -> Ints:
    """The rectangles of these regions that have these corners (y, x) and sizes."""
    parts = regions.copy()
    parts[:, 0] += corners[:, 0] * regions[:, 1] + corners[:, 1] * regions[:, 2]
    parts[:, 4:6] = sizes
    return parts


def flipped(regions: Ints, flips: HostArray) -> Ints:
    """The same regions, walked backwards along y and x where `flips` says so."""
    turned = cut(regions, (regions[:, 4:6] - 1) * flips, regions[:, 4:6])
    turned[:, 1:3] *= 1 - 2 * flips
    return turned


def bits(array: HostArray) -> HostArray:
    """The array as unsigned integers, since Numba has no float16 and a copy only moves bits."""
    return array.view(f"u{array.itemsize}")


@compiled
def copy(source: HostArray, regions: Ints, target: HostArray, places: Ints) -> None:
    """Copies each region of `source` to the start of its place in `target`."""
    for n in range(len(regions)):
        height, width, channels = regions[n, 4], regions[n, 5], regions[n, 6]
        right, inward, place_right, place_inward = regions[n, 2], regions[n, 3], places[n, 2], places[n, 3]
        is_contiguous = right == place_right == channels and inward == place_inward == 1
        for y in range(height):
            at, to = regions[n, 0] + y * regions[n, 1], places[n, 0] + y * places[n, 1]
            if is_contiguous:
                for i in range(width * channels):
                    target[np.uint64(to + i)] = source[np.uint64(at + i)]
                continue
            for c in range(channels):
                for x in range(width):
                    value = source[np.uint64(at + c * inward + x * right)]
                    target[np.uint64(to + c * place_inward + x * place_right)] = value


@compiled
def look_up(source: HostArray, regions: Ints, levels: HostArray, target: HostArray, places: Ints) -> None:
    """Like `copy` from HWC bytes, where byte b of image n and channel c becomes `levels[n, c, b]`.

    Either of the first two axes of `levels` may have one entry for all.
    """
    for n in range(len(regions)):
        height, width, channels = regions[n, 4], regions[n, 5], regions[n, 6]
        right, inward, tables = places[n, 2], places[n, 3], levels[n % len(levels)]
        red, green, blue = tables[0], tables[1 % len(tables)], tables[2 % len(tables)]
        for y in range(height):
            at, to = regions[n, 0] + y * regions[n, 1], places[n, 0] + y * places[n, 1]
            if channels == 3:
                for x in range(width):
                    pixel, place = at + 3 * x, to + x * right
                    target[np.uint64(place)] = red[source[np.uint64(pixel)]]
                    target[np.uint64(place + inward)] = green[source[np.uint64(pixel + 1)]]
                    target[np.uint64(place + 2 * inward)] = blue[source[np.uint64(pixel + 2)]]
                continue
            for c in range(channels):
                table = np.uint64(c % len(tables))
                for x in range(width):
                    value = tables[table, source[np.uint64(at + x * channels + c)]]
                    target[np.uint64(to + c * inward + x * right)] = value


@compiled
def normalise(
    source: HostArray,
    regions: Ints,
    multiplier: HostArray,
    offset: HostArray,
    target: HostArray,
    places: Ints,
) -> None:
    """Like `copy` from HWC images to float32, where each value becomes `value * multiplier + offset`."""
    for n in range(len(regions)):
        height, width, channels = regions[n, 4], regions[n, 5], regions[n, 6]
        right, row = places[n, 2], n % len(offset)
        for c in range(channels):
            times, plus = multiplier[row, c % offset.shape[1]], offset[row, c % offset.shape[1]]
            for y in range(height):
                at, to = regions[n, 0] + y * regions[n, 1] + c, places[n, 0] + y * places[n, 1]
                to += c * places[n, 3]
                # Only with constant strides are these loops vectorised.
                if channels == 3 and right == 1:
                    for x in range(width):
                        target[np.uint64(to + x)] = np.float32(source[np.uint64(at + 3 * x)]) * times + plus
                elif channels == 3 and right == -1:
                    for x in range(width):
                        target[np.uint64(to - x)] = np.float32(source[np.uint64(at + 3 * x)]) * times + plus
                elif channels == 1 and right == 1:
                    for x in range(width):
                        target[np.uint64(to + x)] = np.float32(source[np.uint64(at + x)]) * times + plus
                else:
                    for x in range(width):
                        value = np.float32(source[np.uint64(at + x * channels)])
                        target[np.uint64(to + x * right)] = value * times + plus
