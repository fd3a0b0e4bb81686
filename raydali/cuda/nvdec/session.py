"""Decodes one run of packets, with a new parser, which knows nothing of earlier clips, and a lent decoder."""

import ctypes
import threading
from collections.abc import Mapping
from typing import Any

import cupy
import numpy as np

from raydali.cpu.video.colour import standard_matrix
from raydali.cuda.device import make_context_current
from raydali.cuda.nvdec import pictures
from raydali.cuda.nvdec.bitstream import bitstream
from raydali.cuda.nvdec.decoders import Decoder, Decoders
from raydali.cuda.nvdec.library import CHROMA_420, CODECS, Format, OnSequence, Parsing, call
from raydali.fusion.video import Picture, Run, VideoIndex

_local = threading.local()


class Session:
    """The GPU of `decoders` must be current."""

    def __init__(self, video: VideoIndex, decoders: Decoders) -> None:
        self._video, self._decoders, self._codec = video, decoders, CODECS[video.codec.name]
        self._stream, self._copied = _thread_stream()
        self._states = pictures.new_state(self._codec, self._stream.ptr)
        self._decoder: Decoder | None = None
        self._error: BaseException | None = None

    def decode(self, run: Run, targets: Mapping[int, int]) -> bool:
        """Whether these packets' frames are now at their addresses in pinned memory."""
        stream = bitstream(self._video, run, targets)
        if stream is None or not targets.keys() <= set(numbers := stream.numbers.tolist()):
            return False
        ranks, addresses = self._video.packets["rank"][stream.numbers], [targets.get(it, 0) for it in numbers]
        parser, packets = ctypes.c_void_p(), (stream.data, stream.bounds, ranks, np.array(addresses))
        parsing = Parsing(
            codec=self._codec,
            surfaces=1,  # Until the stream's headers tell.
            state=self._states.ctypes.data,
            on_sequence=OnSequence(self._on_sequence),
            on_picture=pictures.picture_callback(),
        )
        if call("cuvidCreateVideoParser", ctypes.byref(parser), ctypes.byref(parsing)):
            return False
        try:
            is_sound = pictures.feed(parser.value or 0, self._states, *packets)
            self._copied.record(self._stream)
            self._copied.synchronize()
        finally:
            call("cuvidDestroyVideoParser", parser)
            if self._decoder is not None:
                self._decoders.give_back(self._decoder)
        if self._error is not None:
            raise self._error
        return is_sound

    def _on_sequence(self, _: int, form: Any) -> int:
        """Returns how many surfaces the parser may use, or 0 to stop it."""
        try:
            surfaces = self._begin(form.contents)
        except BaseException as error:  # It cannot pass through the parser.
            surfaces, self._error = 0, error
        if not surfaces:
            self._states["has_failed"] = True
        return surfaces

    def _begin(self, form: Format) -> int:
        picture = self._video.picture
        if self._decoder is not None or not _describes(form, picture):  # FFmpeg follows a change of format.
            return 0
        if form.surfaces > pictures.MAX_SURFACES or (decoder := self._decoders.take(form)) is None:
            return 0
        (height, width), (chroma_height, _), _ = picture.plane_shapes
        left, row_bytes = form.left * picture.dtype.itemsize, width * picture.dtype.itemsize
        self._decoder, self._states["decoder"] = decoder, decoder.handle.value
        self._states["planes"] = (
            (form.top, left, row_bytes, height, 0),
            (form.height + form.top // 2, left, row_bytes, chroma_height, height * row_bytes),
        )
        return form.surfaces  # type: ignore[no-any-return]


def _describes(form: Format, picture: Picture) -> bool:
    """Whether a run's frames are like the video's first."""
    return bool(
        (form.bottom - form.top, form.right - form.left) == (picture.height, picture.width)
        and form.is_progressive
        and form.chroma == CHROMA_420
        and form.extra_bits == form.extra_chroma_bits == picture.depth - 8
        and (standard_matrix(form.matrix), form.is_full_range) == (picture.matrix, picture.is_full_range)
    )


def _thread_stream() -> tuple[Any, Any]:
    """A stream, and an event on which the thread can sleep."""
    if not hasattr(_local, "stream"):
        make_context_current()
        _local.stream = cupy.cuda.Stream(non_blocking=True)
        _local.event = cupy.cuda.Event(block=True, disable_timing=True)
    return _local.stream, _local.event
