"""WebP. Its header is read here, since Pillow takes memory for the pixels as it opens a file.

Pillow also copies them several times, holding the GIL, so still images go straight to its libwebp.
"""

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.formats import pillow
from raydali.cpu.formats.image import (
    UNKNOWN,
    BadImageError,
    Header,
    Pixels,
    compiled_least_bytes_of_blank,
    starts_with,
)
from raydali.cpu.formats.libraries import link
from raydali.cpu.integers import integer_at
from raydali.fusion.plan import PixelFormat
from raydali.graph.enums import DALIImageType
from raydali.jit import c_function, compiled

_FIRST_CHUNK, _FRAME_HEADER_BYTES = 12, 16
_HAS_XMP, _HAS_EXIF, _HAS_ALPHA = 4, 8, 16
_VP8X, _VP8L, _VP8, _ALPH, _ANMF, _EXIF, _XMP = (
    int.from_bytes(name, "big") for name in (b"VP8X", b"VP8L", b"VP8 ", b"ALPH", b"ANMF", b"EXIF", b"XMP ")
)

_DECODER_ABI, _DEMUX_ABI = 0x0209, 0x0107  # libwebp takes any with the same high byte.
_FEATURES_INTS, _ITERATOR_WORDS, _FRAGMENT_WORD = 10, 10, 5  # WebPBitstreamFeatures, and WebPIterator.
_get_features = c_function("WebPGetFeaturesInternal", "int32(intp, intp, intp, int32)")
_demux = c_function("WebPDemuxInternal", "intp(intp, int32, intp, int32)")
_get_frame = c_function("WebPDemuxGetFrame", "int32(intp, int32, intp)")
_delete_demux = c_function("WebPDemuxDelete", "void(intp)")
_decode = c_function("WebPDecode", "int32(intp, intp, intp)")
_LIBWEBP = (
    "WebPGetFeaturesInternal",
    "WebPDemuxInternal",
    "WebPDemuxGetFrame",
    "WebPDemuxDelete",
    "WebPDecode",
)
_CONFIG = np.dtype(  # Those fields of WebPDecoderConfig that are not to be 0.
    {
        "names": ["is_rgba", "is_external", "pixels", "stride", "size", "crops", "left_top_width_height"],
        "formats": [np.int32, np.int32, np.int64, np.int32, np.int64, np.int32, (np.int32, 4)],
        "offsets": [40, 52, 56, 64, 72, 168, 172],
        "itemsize": 240,
    }
)
_MARGIN = 2  # libwebp upsamples the chroma at a crop's edge as it does at an image's.


def read_header(file: HostArray) -> Header:
    is_bad, header = parse_header(file)
    if is_bad:
        raise BadImageError("the WebP file's header is damaged or truncated")
    if header.orientation != UNKNOWN:
        return header
    chunks, metadata = _chunks_of(file), {}
    for key, name, flag in (("exif", _EXIF, _HAS_EXIF), ("xmp", _XMP, _HAS_XMP)):
        is_found, content = _find(chunks, name)
        if is_found and _find(chunks, _VP8X)[1][0] & flag:
            metadata[key] = content.tobytes()
    return header._replace(orientation=pillow.orientation_in(metadata))


@compiled
def parse_header(file: HostArray) -> tuple[bool, Header]:
    """Whether it is bad, and the header. Its orientation is `UNKNOWN` where the file has metadata."""
    chunks = _chunks_of(file)
    (is_extended, extended), (is_lossless, lossless) = _find(chunks, _VP8X), _find(chunks, _VP8L)
    (is_lossy, lossy), (is_animated, frame) = _find(chunks, _VP8), _find(chunks, _ANMF)
    is_whole = len(extended) >= 10 if is_extended else is_lossless or len(lossy) >= 10
    if not is_whole or (is_lossless and len(lossless) < 5):
        return True, Header(0, 0, 0, 0, 1, False)
    if is_extended:
        height, width = integer_at(extended, 7, 3, True) + 1, integer_at(extended, 4, 3, True) + 1
    elif is_lossless:
        bits = integer_at(lossless, 1, 4, True)
        height, width = (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
    else:
        height, width = integer_at(lossy, 8, 2, True) & 0x3FFF, integer_at(lossy, 6, 2, True) & 0x3FFF
    flags = integer_at(extended, 0, 1, True) if is_extended else 0
    has_alpha = flags & _HAS_ALPHA != 0 or _find(chunks, _ALPH)[0]
    if is_lossless:  # It has a flag of its own, which libwebp prefers.
        has_alpha = lossless[4] & _HAS_ALPHA != 0
    if is_animated:
        is_lossy = _find(frame[_FRAME_HEADER_BYTES:], _VP8)[0]
    least_bytes, orientation = (
        compiled_least_bytes_of_blank(height * width),
        UNKNOWN if flags & (_HAS_EXIF | _HAS_XMP) else 1,
    )
    return False, Header(height, width, 4 if has_alpha else 3, least_bytes, orientation, is_lossy)


def link_libwebp() -> None:
    link("pillow", "PIL._webp", _LIBWEBP)


@compiled
def decode_stored(file: HostArray, height: int, width: int, window: Ints, room: HostArray) -> bool:
    """Fills that window of `room` with RGB where the file is a sound, still image of this size."""
    if not len(_chunks_of(file)) or height * width * 3 != len(room):
        return False
    values = _decode_still(file, False, window, room)
    if values is None:
        return False
    return bool(values.shape[0] == height and values.shape[1] == width)


def decode(file: HostArray, wanted: PixelFormat, room: HostArray, window: Ints | None = None) -> Pixels:
    """The whole image, whose pixels outside the window (y, x, height, width) may hold anything."""
    link_libwebp()
    window = np.array([0, 0, max(room.shape), max(room.shape)]) if window is None else window
    keeps_alpha = wanted.colour is DALIImageType.ANY_DATA
    values = _decode_still(file, keeps_alpha, window, room.reshape(-1).view(np.uint8))
    if values is not None:
        return Pixels(values)
    with pillow.open_image(file, "WebP") as image:  # It composes an animation's frame, or names the damage.
        return pillow.load(image, room)


@compiled
def _decode_still(file: HostArray, keeps_alpha: bool, window: Ints, room: HostArray) -> HostArray | None:
    """Takes Pillow's steps, so that it refuses the same files. None for those, and for animations."""
    features = np.zeros(_FEATURES_INTS, np.int32)
    is_bad = _get_features(file.ctypes.data, len(file), features.ctypes.data, _DECODER_ABI)
    width, height, has_alpha, is_animated = features[:4]
    if is_bad or is_animated:
        return None
    data, iterator = np.empty(2, np.intp), np.zeros(_ITERATOR_WORDS, np.intp)
    data[0], data[1] = file.ctypes.data, len(file)
    demuxer = _demux(data.ctypes.data, 0, 0, _DEMUX_ABI)
    has_frame = _get_frame(demuxer, 1, iterator.ctypes.data)  # Both of these take a null demuxer.
    _delete_demux(demuxer)
    # Reading `data` here also keeps it alive until the calls above have returned.
    start, size = iterator[_FRAGMENT_WORD], iterator[_FRAGMENT_WORD + 1]
    if not has_frame or not data[0] <= start <= data[0] + data[1] - size:
        return None
    channels = 4 if has_alpha and keeps_alpha else 3
    count = height * width * channels
    values = room if len(room) == count else np.empty(count, np.uint8)
    # It goes on to the last row: damage shows only where the data runs out, and a crop must not hide it.
    top, left = max(window[0] - _MARGIN, 0) & ~1, max(window[1] - _MARGIN, 0) & ~1
    right = min(window[1] + window[3] + _MARGIN, width)
    if top >= height or left >= right:
        return None
    configs, skipped = np.zeros(1, _CONFIG), (top * width + left) * channels
    config = configs[0]
    config["is_rgba"], config["is_external"], config["stride"] = channels == 4, 1, width * channels
    config["pixels"], config["size"], config["crops"] = values.ctypes.data + skipped, count - skipped, 1
    config["left_top_width_height"][:] = left, top, right - left, height - top
    # Likewise, `configs` is read again so that it outlives the call.
    is_bad = _decode(start, size, configs.ctypes.data) or not configs[0]["is_external"]
    return None if is_bad else values.reshape(height, width, channels)


@compiled
def _chunks_of(file: HostArray) -> HostArray:
    if not (starts_with(file, b"RIFF") and starts_with(file[8:], b"WEBP")):
        return file[:0]
    return file[_FIRST_CHUNK : 8 + integer_at(file, 4, 4, True)]


@compiled
def _find(chunks: HostArray, name: int) -> tuple[bool, HostArray]:
    """Whether there is a chunk of this name, and the content of the first."""
    at = 0
    while at + 8 <= len(chunks):
        size = integer_at(chunks, at + 4, 4, True)
        if integer_at(chunks, at, 4, False) == name:
            return True, chunks[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    return False, chunks[:0]
