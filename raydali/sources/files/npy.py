"""NumPy's `.npy` files, one a sample."""

import functools
import io
import math
from typing import Any, NamedTuple

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.order.digests import digest_of
from raydali.sources.files.labels import stored_pieces
from raydali.sources.files.whole import FileSource
from raydali.sources.source import Allocate
from raydali.sources.storage.faults import wrong_format
from raydali.sources.storage.names import Names
from raydali.sources.storage.npz import despite_other_threads
from raydali.sources.storage.ragged import host_bytes

_MAGIC = b"\x93NUMPY"
_PROBED_FILES = 8
_MAX_HEADER_BYTES = 10_000


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]


class NumpySource(FileSource):
    """Each file's array, in C order. The first sound file settles the dtype and the rank."""

    def __init__(self, root: str, names: Names) -> None:
        super().__init__(root, names)
        reasons = []
        for index in range(min(len(self), _PROBED_FILES)):
            try:
                (array,) = self._arrays(np.array([index]))
            except BadRowsError as error:
                reasons.append(error.reasons[0])
            else:
                self._dtype, self._rank = array.dtype.newbyteorder("="), array.ndim
                self._first_array = digest_of(stored_pieces(array))
                return
        if reasons:
            raise DatasetError(f"Cannot read {self.describe(0)}: {reasons[0]}.")

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        return (Batch.from_samples(self.arrays(indices)),)

    def contents(self) -> str:
        return self._first_array

    def arrays(self, indices: Ints) -> list[HostArray]:
        """Views of the files' bytes, in whatever order those have their elements."""
        arrays = [array.astype(array.dtype.newbyteorder("="), copy=False) for array in self._arrays(indices)]
        reasons = {
            row: f"it is {array.ndim}-D {array.dtype}, and the first file is {self._rank}-D {self._dtype}"
            for row, array in enumerate(arrays)
            if (array.dtype, array.ndim) != (self._dtype, self._rank)
        }
        if reasons:
            raise BadRowsError(reasons)
        return arrays

    def _arrays(self, indices: Ints) -> list[HostArray]:
        (files,) = super().read(indices, host_bytes)
        arrays, reasons = [], {}
        for row in range(len(files)):
            try:
                arrays.append(array_in(files.sample(row)))
            except ValueError as error:
                reasons[row] = str(error)
        if reasons:
            raise BadRowsError(reasons)
        return arrays


def array_in(file: HostArray) -> HostArray:
    """A view of the file's array. Raises ValueError with the reason why it has none."""
    head = file[:512].tobytes()
    if not head.startswith(_MAGIC) or len(head) < 12:
        raise ValueError(str(wrong_format(head, "a NumPy file")).rstrip("."))
    preamble = 10 if head[6] == 1 else 12
    start = preamble + min(int.from_bytes(head[8:preamble], "little"), _MAX_HEADER_BYTES)
    shape, is_fortran, dtype = _header(file[6:start].tobytes())
    size = math.prod(shape) * dtype.itemsize
    if start + size > len(file):
        raise ValueError(f"it is truncated: {len(file) - start:,} of its array's {size:,} bytes are there")
    return file[start : start + size].view(dtype).reshape(shape, order="F" if is_fortran else "C")


@functools.lru_cache(maxsize=4096)
def _header(data: bytes) -> _Header:
    reader: Any = np.lib.format.read_array_header_1_0 if data[0] == 1 else np.lib.format.read_array_header_2_0
    try:
        header = _Header(*despite_other_threads(lambda: reader(io.BytesIO(data[2:]))))
    except Exception as error:  # It is parsed as a Python literal, which can fail in many ways.
        raise ValueError(f"its header is damaged ({error!s:.100})") from None
    if header.dtype.kind not in "buif" or header.dtype.itemsize > 8:
        raise ValueError(
            f"its dtype is {header.dtype}, and only plain numbers are read (nothing is unpickled)"
        )
    if min(header.shape, default=0) < 0:
        raise ValueError(f"its header is damaged (the shape is {header.shape})")
    return header
