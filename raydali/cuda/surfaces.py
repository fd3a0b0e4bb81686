"""Where decoded pixels lie on the GPU, whichever decoder put them there."""

import numpy as np

from raydali.batch import Ints


def surfaces_at(addresses: Ints, columns: Ints, pixel_stride: Ints) -> Ints:
    """One row an image: the address of its region's corner, and the elements in a row and in a pixel."""
    surfaces = np.empty((len(addresses), 3), np.int64)
    surfaces[:, 0], surfaces[:, 1], surfaces[:, 2] = addresses, columns * pixel_stride, pixel_stride
    return surfaces
