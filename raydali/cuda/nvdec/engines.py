"""A GPU's video engines, as a pool that decodes clips."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from raydali.batch import HostArray
from raydali.cuda.device import on_gpu
from raydali.cuda.nvdec.decoders import Decoders
from raydali.cuda.nvdec.library import CODECS, capabilities, library
from raydali.cuda.nvdec.session import Session
from raydali.fusion.video import Clip, VideoIndex

_CLIPS_AN_ENGINE = 3  # One is being parsed, one decoded, and one copied out.
_PIXEL_FORMATS = ("yuv420p", "yuvj420p", "yuv420p10le")


class Nvdec:
    """Implements `cuda.video.planes.Engines`. It loads nothing until it is offered a video."""

    def __init__(self, gpu: int) -> None:
        self._gpu, self._decoders, self._lock = gpu, Decoders(gpu), threading.Lock()
        self._threads: ThreadPoolExecutor | None = None
        self._at_once, self._unfinished = 0, set[Future[bool]]()

    def takes(self, video: VideoIndex) -> bool:
        codec, picture = CODECS.get(video.codec.name), video.picture
        if codec is None or picture.pixel_format not in _PIXEL_FORMATS or library() is None:
            return False
        return capabilities(self._gpu, codec, picture.depth - 8).admit(picture.width, picture.height)

    def submit(self, clip: Clip, buffer: HostArray, starts: Mapping[int, int]) -> Future[bool]:
        with self._lock:
            if self._threads is None:
                engines = capabilities(self._gpu, CODECS[clip.video.codec.name], 0).engines
                self._at_once = _CLIPS_AN_ENGINE * max(engines, 1)  # Older drivers do not count them.
                self._threads = ThreadPoolExecutor(self._at_once, thread_name_prefix="raydali-nvdec")
        self._unfinished.add(future := self._threads.submit(self._decode, clip, buffer, starts))
        future.add_done_callback(self._unfinished.discard)
        return future

    @property
    def has_backlog(self) -> bool:
        return len(self._unfinished) > 2 * self._at_once

    def trim(self) -> None:
        with on_gpu(self._gpu):
            self._decoders.trim()

    def close(self) -> None:
        if self._threads is not None:
            self._threads.shutdown(cancel_futures=True)
            self.trim()

    def _decode(self, clip: Clip, buffer: HostArray, starts: Mapping[int, int]) -> bool:
        packets, address = clip.video.frames[list(starts)].tolist(), buffer.ctypes.data
        targets = {packet: address + start for packet, start in zip(packets, starts.values(), strict=True)}
        with on_gpu(self._gpu):
            for run in clip.runs:
                wanted = {packet: target for packet, target in targets.items() if packet in run.span}
                if wanted and not Session(clip.video, self._decoders).decode(run, wanted):
                    return False
        return True
