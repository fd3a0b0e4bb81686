"""Finds out where a video's packets lie, and which frame each of them gives."""

import array
import contextlib
import re
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.video.colour import MATRICES
from raydali.cpu.video.library import pyav
from raydali.fusion.video import PACKET, BadVideoError, Codec, Picture, VideoIndex
from raydali.sources.video.demuxing import Content, packets_of, video_stream

_NO_TIME = np.iinfo(np.int64).min
_PLANAR = re.compile(r"yuv[ja]?4(44|22|20|11|10|40)p(\d+le)?|gbrp(\d+le)?")
_CHROMA_SHIFTS = {"22": (0, 1), "20": (1, 1), "11": (0, 2), "10": (2, 2), "40": (1, 0)}
# In these containers each packet has the time of its showing, and with these codecs it is one frame.
_TIMED_FORMATS, _FRAME_A_PACKET = ("mov", "matroska"), ("h264", "hevc", "vp9", "av1", "mjpeg", "prores")
_MARKING_CODECS = ("h264", "hevc", "mpeg4", "mpeg2video")
_RANGED_FORMATS = ("mov", "matroska", "avi")
_MOST_PREFIX_BYTES = 16  # Matroska tells where a packet's block starts, which is a little earlier.
_MOST_REORDERED = 16


def build_index(content: Content) -> VideoIndex:
    """Decodes the first frame, and all the others only where the container does not tell what they are."""
    with video_stream(content) as stream:
        _refuse_truncated(content, stream)
        survey = _Survey(content, stream)
        survey.walk(trusts_packets=True)
        if survey.is_decoded or survey.has_distinct_times():
            return survey.index()
    content.hole = range(0)
    with video_stream(content) as stream:
        survey = _Survey(content, stream)
        survey.walk(trusts_packets=False)
        return survey.index()


class _Survey:
    """One pass over a stream.

    Attributes:
        is_decoded: Whether every packet was decoded.
    """

    def __init__(self, content: Content, stream: Any) -> None:
        self._content, self._stream, self._decoder = content, stream, stream.codec_context
        self._format, self._codec = stream.container.format.name.split(",")[0], self._decoder.codec
        self._decoder.thread_count = 1
        self._rows = array.array("q")
        self._setups = [self._decoder.extradata or b""]
        self._shown: list[tuple[int, bool]] = []  # Each frame's packet, and whether it is a key frame.
        self._first: tuple[Picture, str, bool] | None = None
        self._prefix: int | None = None
        self.is_decoded = True

    def walk(self, trusts_packets: bool) -> None:
        trusts_packets &= self._format in _TIMED_FORMATS and self._codec.canonical_name in _FRAME_A_PACKET
        for number, packet in enumerate(packets_of(self._stream)):
            self._note(number, packet)
            if self.is_decoded:
                packet.pts = number  # It comes back on the frame.
                self._decode(packet)
                # The two fields of an interlaced frame may have a packet each.
                if trusts_packets and self._first is not None and not self._first[2]:
                    self.is_decoded = False
                    if self._content.is_mp4 and len(entries := self._stream.index_entries):
                        self._content.hole = range(entries[0].pos, entries[len(entries) - 1].pos)
        if self.is_decoded:
            self._decode(None)

    def has_distinct_times(self) -> bool:
        pts, is_hidden = self._columns()[[2, 5]]
        return bool((pts != _NO_TIME).all() and np.diff(np.sort(pts[is_hidden == 0])).all())

    def index(self) -> VideoIndex:
        if self._first is None:
            raise BadVideoError("none of its frames can be decoded")
        picture, pixel_format, is_interlaced = self._first
        places, sizes, pts, dts, is_key, is_hidden, setups = self._columns()
        packets = np.zeros(len(sizes), PACKET)
        if self.is_decoded:
            frames, is_whole = np.array(self._shown, np.int64).T
            if len(np.unique(frames)) < len(frames):
                raise BadVideoError("it has several frames in one packet, which is not supported")
            packets["rank"] = -1
            packets["rank"][frames], packets["is_key"][frames] = np.arange(len(frames)), is_whole
            packets["is_key"] &= is_key != 0
        else:
            order = np.argsort(pts, kind="stable")
            packets["rank"][order], packets["is_key"] = np.arange(len(order)), is_key
            # A stream that was cut may start with frames that refer to what is gone.
            is_lost = (pts < pts[self._shown[0][0]]) & (is_hidden == 0)
            packets["rank"][is_lost] = -1
            frames = order[~(is_lost | (is_hidden != 0))[order]]
        is_ranged = self._prefix is not None and (places >= 0).all()
        # Packets that share a block have no place of their own. Only an edit list takes a packet twice.
        is_ranged = is_ranged and (self._format == "mov" or (np.diff(places) >= sizes[:-1]).all())
        packets["start"] = places + (self._prefix or 0 if is_ranged else 0)
        packets["size"], packets["setup"] = sizes, setups
        lag = int((np.argsort(np.argsort(frames)) - np.arange(len(frames))).max())
        codec = Codec(
            self._codec.name,
            self._decoder.codec_tag,
            pixel_format,
            self._decoder.bits_per_coded_sample,
            min(lag, _MOST_REORDERED),
            not is_interlaced and self._codec.canonical_name in _MARKING_CODECS,
            tuple(self._setups),
        )
        stamps = np.empty(0, np.int64) if is_ranged else np.where(dts == _NO_TIME, pts, dts)
        return VideoIndex(codec, picture, packets, frames, self._times(pts[frames], dts[frames]), stamps)

    def _columns(self) -> Ints:
        return np.frombuffer(self._rows, np.int64).reshape(-1, 7).T

    def _note(self, number: int, packet: Any) -> None:
        place, pts, dts = packet.pos, packet.pts, packet.dts
        if packet.is_corrupt and self._format in _RANGED_FORMATS:
            raise BadVideoError("the video is truncated")
        if packet.has_sidedata("palette"):
            raise BadVideoError("its frames have a palette, which is not supported")
        if packet.has_sidedata("new_extradata"):
            self._setups.append(bytes(packet.get_sidedata("new_extradata")))
        if not number and place is not None and self._format in _RANGED_FORMATS:
            # A container may also store its packets compressed.
            found = self._content.read_at(place, packet.size + _MOST_PREFIX_BYTES).find(bytes(packet))
            self._prefix = None if found < 0 else found
        self._rows.extend(
            (
                -1 if place is None else place,
                packet.size,
                _NO_TIME if pts is None else pts,
                _NO_TIME if dts is None else dts,
                packet.is_keyframe,
                packet.is_discard,
                len(self._setups) - 1,
            )
        )

    def _decode(self, packet: Any) -> None:
        # A packet that is refused gives no frame. That fails only the clips which need it.
        with contextlib.suppress(pyav().FFmpegError):
            for frame in self._decoder.decode(packet):
                if frame.pts is not None:
                    self._first = self._first or (
                        _picture_of(frame),
                        frame.format.name,
                        frame.interlaced_frame,
                    )
                    self._shown.append((frame.pts, frame.key_frame))

    def _times(self, pts: Ints, dts: Ints) -> HostArray:
        period = 1 / float(self._stream.guessed_rate or self._stream.average_rate or 25)
        times = np.arange(len(pts)) * period
        for stamps in map(np.sort, (pts, dts)):
            if stamps[0] != _NO_TIME and np.diff(stamps).all():
                base = self._stream.time_base
                times = (stamps - stamps[0]).astype(np.float64) * base.numerator / base.denominator
                break
        return np.append(times, times[-1] + (np.median(np.diff(times)) if len(times) > 1 else period))


def _picture_of(frame: Any) -> Picture:
    form = frame.format
    if planar := _PLANAR.fullmatch(form.name):
        name, depth, shifts = form.name, form.components[0].bits, _CHROMA_SHIFTS.get(planar[1], (0, 0))
    else:
        name, depth, shifts = "gbrp", 8, (0, 0)
    matrix = 0 if name.startswith("gbrp") else frame.colorspace or 2
    if matrix not in MATRICES:
        raise BadVideoError(f"its colour matrix, number {matrix} of ITU-T H.273, is not supported")
    is_full_range = frame.color_range == 2 or name.startswith("yuvj")
    return Picture(frame.height, frame.width, name, depth, *shifts, matrix, is_full_range, *_turn_of(frame))


def _turn_of(frame: Any) -> tuple[bool, bool, bool]:
    # `frame.side_data` would put the frame in a cycle, which keeps its pixels until the next collection.
    found = pyav().sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
    if found is None:
        return False, False, False
    x_to_x, x_to_y, _, y_to_x, y_to_y = np.frombuffer(found, np.int32)[:5].tolist()
    return (True, x_to_y < 0, y_to_x < 0) if abs(x_to_y) > abs(x_to_x) else (False, y_to_y < 0, x_to_x < 0)


def _refuse_truncated(content: Content, stream: Any) -> None:
    """Demuxers take a missing end for the end. Files that were written as streams state no size."""
    head, entries, stated = content.head, stream.index_entries, 0
    if content.is_mp4 and len(entries):
        stated = entries[len(entries) - 1].pos + entries[len(entries) - 1].size
    elif head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
        stated = int.from_bytes(head[4:8], "little")
    elif head.startswith(b"\x1a\x45\xdf\xa3") and 0 < (at := head.find(b"\x18\x53\x80\x67") + 4) < 256:
        length = 9 - head[at].bit_length() if at < len(head) else 1
        size = int.from_bytes(head[at : at + length], "big") - (1 << 7 * length)
        stated = 0 if size == (1 << 7 * length) - 1 else at + length + size
    if stated > content.size:
        raise BadVideoError(f"the video is truncated: it has {content.size:,} of {stated:,} bytes")
