"""What every format's module takes and gives."""

import importlib
from typing import Any, NamedTuple

import numpy as np

from raydali.batch import HostArray
from raydali.errors import OperatorError
from raydali.fusion.plan import PixelFormat
from raydali.jit import compiled

BLANK_PIXELS = 1 << 25
"""How large a blank image may be in a format that can describe one in a few bytes: an 8K frame."""
UNKNOWN = 0
"""The orientation of a file whose metadata is yet to be read."""
_PIXELS_PER_BYTE = 1 << 15  # libwebp and libavif reach about 25,000 on a blank image.


class BadImageError(Exception):
    """A file cannot be decoded as asked. The message is the reason of a `SampleError`."""


class Header(NamedTuple):
    """What a file says of its image.

    Attributes:
        height: As stored, before the orientation is applied.
        width: Likewise.
        channels: Those that `ANY_DATA` gives.
        least_bytes: The size of the smallest file that could hold such an image.
        orientation: EXIF's, from 1 to 8.
        is_lossy: Whether its encoder may have changed the values.
    """

    height: int
    width: int
    channels: int
    least_bytes: int
    orientation: int = 1
    is_lossy: bool = False


class Pixels(NamedTuple):
    """An image as its file stores it.

    Attributes:
        values: In HWC order: grey, grey and alpha, or RGB and any further bands.
        white: The value of full brightness.
        palette: Where the values are indices, the grey or RGB bytes that each stands for.
    """

    values: HostArray
    white: float = 255
    palette: HostArray | None = None


def bytes_in(room: HostArray, shape: tuple[int, int, int]) -> HostArray:
    """Where to decode bytes of this shape: `room` if it is just that, or else a new array."""
    return room if room.shape == shape and room.dtype == np.uint8 else np.empty(shape, np.uint8)


@compiled
def starts_with(data: HostArray, prefix: bytes) -> bool:
    matched = 0
    while matched < min(len(data), len(prefix)) and data[matched] == prefix[matched]:
        matched += 1
    return matched == len(prefix)


def least_bytes_of_blank(values: int) -> int:
    """`Header.least_bytes` where the format sets no limit to its compression, so that we must."""
    return max(values - BLANK_PIXELS, 0) // _PIXELS_PER_BYTE


compiled_least_bytes_of_blank = compiled(least_bytes_of_blank)
"""The same for compiled code, whose integers have 64 bits."""


def white_of(bits: int) -> float:
    """As in DALI, values of 9 to 15 bits are shifted up to 16."""
    return (1 << bits) - 1 if bits <= 8 else 65535 * 2.0 ** (bits - 16)


def palette_of(colours: bytes | memoryview) -> HostArray:
    """A palette of RGB triples, in which the indices that a file leaves out are black."""
    return np.frombuffer(bytes(colours[:768]).ljust(768, b"\0"), np.uint8).reshape(256, 3)


def needs_all_bits(wanted: PixelFormat) -> bool:
    return wanted.is_mask or wanted.dtype != np.uint8


def from_tiff_extra(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise OperatorError(
            f"{purpose} needs {module}. In raydali's checkout, run: pip install '.[tiff]'"
        ) from None
