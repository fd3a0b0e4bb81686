"""Learns the shapes of image files from their headers, and decodes them on the cores."""

import re
from collections.abc import Callable
from types import TracebackType
from typing import Any, NamedTuple

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.decode_stored import StoredQueue
from raydali.cpu.formats import avif, bmp, gif, jpeg, jpeg2000, png, pnm, tiff, webp
from raydali.cpu.formats.image import UNKNOWN, BadImageError, Header, Pixels
from raydali.cpu.formats.jpeg_header import parse_headers
from raydali.cpu.formats.png import parse_header as parse_png_header
from raydali.cpu.formats.png_chunks import link_libdeflate
from raydali.cpu.formats.webp import parse_header as parse_webp_header
from raydali.cpu.pixels import Luma, as_class_ids, as_image, turn_upright
from raydali.cpu.threads import allowed_threads, for_each_row
from raydali.errors import BadRowsError, RaydaliError
from raydali.fusion.plan import EncodedImages, PixelFormat
from raydali.graph.enums import DALIImageType
from raydali.jit import brief, compiled

MAX_PIXELS = 256_000_000


class Format(NamedTuple):
    """A kind of image file.

    Attributes:
        signature: Matches the first bytes of such a file.
        luma: DALI leaves grey to each format's library, and they round differently.
    """

    name: str
    signature: re.Pattern[bytes]
    read_header: Callable[[HostArray], Header]
    decode: Callable[[HostArray, PixelFormat, HostArray], Pixels]
    luma: Luma | None


def _format(name: str, signature: bytes, module: Any, luma: Luma | None = None) -> Format:
    return Format(name, re.compile(signature, re.DOTALL), module.read_header, module.decode, luma)


_OPENCV_LUMA = (4899, 9617, 1868), 1 << 13, 14
_FORMATS = (
    _format("JPEG", rb"\xff\xd8\xff", jpeg),
    _format("PNG", png.SIGNATURE, png, ((9797, 19234, 3737), 0, 15)),
    _format("WebP", rb"RIFF....WEBP", webp, ((9798, 19235, 3735), 1 << 14, 15)),
    _format("BMP", rb"BM", bmp, _OPENCV_LUMA),
    _format("TIFF", rb"II[*+]\0|MM\0[*+]|II\0\*|MM\*\0", tiff),
    _format("PNM", rb"P[1-6f]\s", pnm, _OPENCV_LUMA),
    _format("GIF", rb"GIF8[79]a", gif),
    _format("JPEG 2000", rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n", jpeg2000),
    _format("AVIF", rb"....ftyp(....){0,12}avi[fs]", avif),
)


def format_of(file: HostArray) -> Format:
    head = file[:64].tobytes()
    for candidate in _FORMATS:
        if candidate.signature.match(head):
            return candidate
    if not head:
        raise BadImageError("it is empty")
    if head.startswith(b"version https://git-lfs"):
        raise BadImageError("it is a Git LFS pointer, not an image (`git lfs pull` fetches the data)")
    raise BadImageError(f"it is not an image, or its header is damaged (it starts with {head[:16]!r})")


def open_images(
    files: Batch,
    colour: DALIImageType,
    upright: bool,
    decoder: str,
    dtype: np.dtype[Any] = np.dtype(np.uint8),  # noqa: B008
    is_mask: bool = False,
) -> EncodedImages:
    """Learns each image's shape from its header, and refuses those that their files cannot hold."""
    headers, shapes = parse_headers(files), np.empty((len(files), 3), np.int64)
    others = _note_jpegs(headers, files.offsets, 0 if is_mask else MAX_PIXELS, shapes)
    if len(others):
        link_libdeflate()
        others = _note_pngs_and_webps(files.data, files.offsets, others, MAX_PIXELS, is_mask, shapes)
    bad: dict[int, str] = {}
    for row in others.tolist():
        try:
            header = read_header(files, row, is_mask)
        except BadRowsError as error:
            bad.update(error.reasons)
        else:
            shapes[row], headers["orientation"][row] = header[:3], header.orientation
    if bad:
        raise BadRowsError(bad)
    channels = 1 if is_mask else {DALIImageType.GRAY: 1, DALIImageType.ANY_DATA: 0}.get(colour, 3)
    _make_upright(headers, upright, channels, shapes)
    return EncodedImages(files, headers, shapes, PixelFormat(colour, dtype, is_mask), decoder)


def read_header(files: Batch, row: int, is_mask: bool = False) -> Header:
    """The header of one file of any format. Raises `BadRowsError` where it shows the file to be bad."""
    with _Blaming(row):
        return _checked_header(files.sample(row), is_mask)


def decode(images: EncodedImages, row: int) -> HostArray:
    """One image, upright, in HWC order. Outside its needed window it may hold anything."""
    return _decode(images, row, np.empty(images.shapes[row].tolist(), images.dtype))


def decode_into(images: EncodedImages, rows: Ints, out: Batch) -> dict[int, str]:
    """Decodes the upright images `rows` into their samples of `out`. Returns why each bad one is."""
    largest_first = rows[np.argsort(-images.files.shapes[rows, 0], kind="stable")]
    stored, bad = StoredQueue(images, largest_first, out), dict[int, str]()

    def work(row: int) -> None:
        if row < 0:
            return stored.drain()
        room = out.sample(row)
        try:
            room[...] = _decode(images, row, room)  # NumPy copies nothing where they are the same memory.
        except BadRowsError as error:
            bad.update(error.reasons)
        return None

    drainers = [-1] * min(allowed_threads(), len(stored.rows))
    for_each_row(work, drainers + np.setdiff1d(largest_first, stored.rows, assume_unique=True).tolist())
    for_each_row(work, stored.rows[~stored.is_done].tolist())
    return dict(sorted(bad.items()))


def _decode(images: EncodedImages, row: int, room: HostArray) -> HostArray:
    """The image, which lies in `room` unless its stored pixels had to be converted or turned."""
    file, header, wanted = images.files.sample(row), images.headers[row], images.wanted
    with _Blaming(row):
        if header["height"]:
            stored, luma = jpeg.decode_parsed(file, header, wanted, room), None
        else:
            kind = format_of(file)
            if kind.decode is webp.decode and images.windows is not None and header["orientation"] == 1:
                stored = webp.decode(file, wanted, room, images.windows[row].copy())
            else:
                stored = kind.decode(file, wanted, room)
            luma = kind.luma
        pixels = as_class_ids(stored, wanted.dtype) if wanted.is_mask else as_image(stored, wanted, luma)
        pixels = turn_upright(pixels, int(header["orientation"]))
        # The kernels check no bounds, so a library must not be trusted to agree with the header.
        if pixels.shape != room.shape:
            raise BadImageError("the image's header contradicts its data")
    return pixels


def _checked_header(file: HostArray, is_mask: bool) -> Header:
    kind = format_of(file)
    header = kind.read_header(file)
    size = f"{header.width} x {header.height} pixels"
    if min(header[:3]) <= 0:
        raise BadImageError(f"the {kind.name} file's header is damaged: it has {size}")
    if header.height * header.width > MAX_PIXELS:
        raise BadImageError(f"its {size} pass the limit of {MAX_PIXELS:,}")
    if header.least_bytes > len(file):
        raise BadImageError(
            f"the {kind.name} file is truncated, or its header is damaged: "
            f"{len(file):,} bytes are too few for {size}"
        )
    if is_mask and header.is_lossy:
        raise BadImageError(
            f"it is a lossy {kind.name} file, which does not keep class ids. "
            "Save masks as PNG, or decode them with fn.decoders.image and apply a threshold"
        )
    return header


class _Blaming(NamedTuple):
    """A context in which whatever goes wrong with a file becomes its row's fault."""

    row: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, BadImageError):
            raise BadRowsError({self.row: str(error)}) from None
        # The libraries raise many kinds of error on damaged files.
        if isinstance(error, Exception) and not isinstance(error, RaydaliError | MemoryError):
            raise BadRowsError({self.row: f"the image is damaged: {error}"}) from error


@brief
def _note_jpegs(headers: Any, offsets: Ints, most_pixels: int, shapes: Ints) -> Ints:
    """Fills in the JPEGs' stored shapes. Returns the rows of other files, and of JPEGs that are refused."""
    is_settled = np.empty(len(headers), np.bool_)
    for row, header in enumerate(headers):
        shapes[row] = header["height"], header["width"], np.int32(1 if header["components"] == 1 else 3)
        has_room = header["least_bytes"] <= offsets[row + 1] - offsets[row]
        is_settled[row] = has_room and 0 < shapes[row, 0] * shapes[row, 1] <= most_pixels
    return np.flatnonzero(~is_settled)


@compiled
def _note_pngs_and_webps(
    data: HostArray, offsets: Ints, rows: Ints, most_pixels: int, is_mask: bool, shapes: Ints
) -> Ints:
    """Likewise among `rows`. Those that it returns include the files that may have an orientation."""
    is_settled = np.empty(len(rows), np.bool_)
    for number, row in enumerate(rows):
        file = data[offsets[row] : offsets[row + 1]]
        header = parse_png_header(file)[1]
        if not header.height:
            header = parse_webp_header(file)[1]
        shapes[row] = header.height, header.width, header.channels
        is_settled[number] = (
            0 < float(header.height) * header.width <= most_pixels  # As integers, they could overflow.
            and header.least_bytes <= len(file)
            and header.orientation != UNKNOWN
            and not (is_mask and header.is_lossy)
        )
    return rows[np.flatnonzero(~is_settled)]


@brief
def _make_upright(headers: Any, upright: bool, channels: int, shapes: Ints) -> None:
    """Turns stored shapes into decoded ones, where 0 `channels` means each file's own."""
    for row, header in enumerate(headers):
        if not upright:
            header["orientation"] = 1
        if header["orientation"] > 4:
            shapes[row, 0], shapes[row, 1] = shapes[row, 1], shapes[row, 0]
        if channels:
            shapes[row, 2] = channels
