"""Finds out where a video's packets lie, and which frame each of them gives."""

import array
import contextlib
import re
from typing import Any, NamedTuple

import numpy as np

from raydali.batch import Ints
from raydali.cpu.video.colour import MATRICES
from raydali.cpu.video.decoder import colours_of
from raydali.cpu.video.library import pyav
from raydali.fusion.video import MAX_PIXELS, PACKET, BadVideoError, Codec, Picture, VideoIndex
from raydali.sources.video.demuxing import Content, packets_of, place_of, video_stream
from raydali.sources.video.timing import NO_TIME, frame_times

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
        _refuse_truncated(content, stream)  # Some fragments are found only on the way.
        if survey.is_decoded or survey.times_tell_the_order():
            return survey.index()
    content.hole = range(0)
    with video_stream(content) as stream:
        survey = _Survey(content, stream)
        survey.walk(trusts_packets=False)
        return survey.index()


class _First(NamedTuple):
    """What is kept of the first frame."""

    picture: Picture
    form: tuple[str, int, int]
    is_interlaced: bool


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
        self._first: _First | None = None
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
                if trusts_packets and self._first is not None and not self._first.is_interlaced:
                    self.is_decoded = False
                    if self._content.is_mp4 and len(entries := self._stream.index_entries):
                        self._content.hole = range(entries[0].pos, entries[len(entries) - 1].pos)
        if self.is_decoded:
            self._decode(None)

    def times_tell_the_order(self) -> bool:
        """Not where recordings were joined, nor in a copy from AVI or a bare stream, which has the times of
        decoding: the times then reorder the packets though the codec does not, or the reverse."""
        pts, is_hidden = self._columns()[[2, 5]]
        shown = pts[is_hidden == 0]
        if (pts == NO_TIME).any() or not np.diff(np.sort(shown)).all():
            return False
        lag = _lag(np.argsort(shown))
        return 0 < lag <= _MOST_REORDERED if self._decoder.has_b_frames else lag == 0

    def index(self) -> VideoIndex:
        if self._first is None:
            raise BadVideoError(f"its frames cannot be decoded, or have over {MAX_PIXELS:,} pixels")
        picture, form, is_interlaced = self._first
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
        codec = Codec(
            self._codec.name,
            self._decoder.codec_tag,
            *form,
            self._decoder.bits_per_coded_sample,
            min(_lag(frames), _MOST_REORDERED),
            not is_interlaced and self._codec.canonical_name in _MARKING_CODECS,
            tuple(self._setups),
        )
        stamps = np.empty(0, np.int64) if is_ranged else np.where(dts == NO_TIME, pts, dts)
        return VideoIndex(
            codec, picture, packets, frames, frame_times(self._stream, frames, pts, dts), stamps
        )

    def _columns(self) -> Ints:
        return np.frombuffer(self._rows, np.int64).reshape(-1, 7).T

    def _note(self, number: int, packet: Any) -> None:
        place, pts, dts = place_of(packet), packet.pts, packet.dts
        if packet.is_corrupt and self._format in _RANGED_FORMATS:
            raise BadVideoError("the video is truncated")
        if packet.has_sidedata("palette"):
            raise BadVideoError("its frames have a palette, which is not supported")
        if packet.has_sidedata("encryption_info"):
            raise BadVideoError("it is encrypted")
        if packet.has_sidedata("new_extradata"):
            self._setups.append(bytes(packet.get_sidedata("new_extradata")))
        if not number and place >= 0 and self._format in _RANGED_FORMATS:
            # A container may also store its packets compressed.
            found = self._content.read_at(place, packet.size + _MOST_PREFIX_BYTES).find(bytes(packet))
            self._prefix = None if found < 0 else found
        self._rows.extend(
            (
                place,
                packet.size,
                NO_TIME if pts is None else pts,
                NO_TIME if dts is None else dts,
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
                    if self._first is None:
                        form = frame.format.name, frame.colorspace, frame.color_range
                        self._first = _First(_picture_of(frame), form, frame.interlaced_frame)
                    self._shown.append((frame.pts, frame.key_frame))


def _lag(frames: Ints) -> int:
    """The most places by which a frame is shown before its packet's turn."""
    return int((np.argsort(np.argsort(frames)) - np.arange(len(frames))).max(initial=0))


def _picture_of(frame: Any) -> Picture:
    form, (matrix, is_full_range) = frame.format, colours_of(frame)
    if planar := _PLANAR.fullmatch(form.name):
        name, depth, shifts = form.name, form.components[0].bits, _CHROMA_SHIFTS.get(planar[1], (0, 0))
    else:
        name, depth, shifts, matrix, is_full_range = "gbrp", 8, (0, 0), 0, True
    if matrix not in MATRICES:
        raise BadVideoError(f"its colour matrix, number {matrix} of ITU-T H.273, is not supported")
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
    head, stated = content.head, 0
    if content.is_mp4:
        tables = (track.index_entries for track in stream.container.streams)
        lasts = (entries[len(entries) - 1] for entries in tables if len(entries))
        stated = max((last.pos + last.size for last in lasts), default=0)
    elif head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
        stated = int.from_bytes(head[4:8], "little")
    elif head.startswith(b"\x1a\x45\xdf\xa3") and 0 < (at := head.find(b"\x18\x53\x80\x67") + 4) < 256:
        length = 9 - head[at].bit_length() if at < len(head) else 1
        size = int.from_bytes(head[at : at + length], "big") - (1 << 7 * length)
        stated = 0 if size == (1 << 7 * length) - 1 else at + length + size
    if stated > content.size:
        raise BadVideoError(f"the video is truncated: it has {content.size:,} of {stated:,} bytes")
