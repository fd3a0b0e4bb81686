"""Convolutions. Past an edge, an image is mirrored about its outermost pixels."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch
from raydali.errors import OperatorError

_SHARED_FLOATS = 12288  # The 48 KiB that every GPU gives a block.
_TILE_ROWS = 4
_TILE_LENGTH = 768


def blur(data: Array, out: Array, jobs: Ints, radii: Ints, weights: HostArray) -> None:
    margins = 2 * int((radii[:, 1] * jobs[:, 0, 3]).max(initial=0))
    pitch = _TILE_LENGTH + margins
    if _TILE_ROWS * pitch > _SHARED_FLOATS:
        raise OperatorError(
            f"On the GPU, (window_size - 1) x channels can be at most "
            f"{_SHARED_FLOATS // _TILE_ROWS - _TILE_LENGTH}, but is {margins}. "
            'Shrink the images before blurring them, or pass device="cpu".'
        )
    tiles = {"TILE_ROWS": _TILE_ROWS, "TILE_LENGTH": _TILE_LENGTH}
    apply = kernel("colour/filters.cu", "blur", IN=data.dtype, OUT=out.dtype, **tiles)
    tables = Tables(jobs, radii, weights)
    launch(
        apply,
        jobs,
        data,
        out,
        *tables.addresses,
        np.int32(weights.shape[2]),
        shared_bytes=4 * _TILE_ROWS * pitch,
    )


def filter_3x3(data: Array, out: Array, jobs: Ints, weights: HostArray) -> None:
    apply = kernel("colour/filters.cu", "filter_3x3", IN=data.dtype, OUT=out.dtype)
    tables = Tables(jobs, weights)
    launch(apply, jobs, data, out, *tables.addresses)
