"""Where decoded pixels lie on the GPU, whichever decoder put them there."""

import numpy as np

from raydali.batch import Ints
from raydali.jit import brief


def surfaces_at(addresses: Ints, columns: Ints, pixel_stride: Ints) -> Ints:
    """One row an image: the address of its region's corner, and the elements in a row and in a pixel."""
    surfaces = np.empty((len(addresses), 3), np.int64)
    surfaces[:, 0], surfaces[:, 1], surfaces[:, 2] = addresses, columns * pixel_stride, pixel_stride
    return surfaces


@brief
def packed_surfaces(address: int, item_bytes: int, shapes: Ints, regions: Ints, rows: Ints) -> Ints:
    """The same for these ascending rows of HWC images that lie end to end."""
    surfaces, start, passed = np.empty((len(rows), 3), np.int64), 0, 0
    for at, row in enumerate(rows):
        for earlier in range(passed, row):
            start += shapes[earlier, 0] * shapes[earlier, 1] * shapes[earlier, 2]
        columns, channels, passed = shapes[row, 1], shapes[row, 2], row
        surfaces[at, 0] = (
            address + (start + (regions[row, 0] * columns + regions[row, 1]) * channels) * item_bytes
        )
        surfaces[at, 1], surfaces[at, 2] = columns * channels, channels
    return surfaces
