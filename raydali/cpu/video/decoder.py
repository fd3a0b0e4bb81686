"""Decodes a clip's packets to planes, with FFmpeg's decoders."""

from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.video.colour import standard_matrix
from raydali.cpu.video.libavcodec import decode_sound
from raydali.cpu.video.library import pyav
from raydali.cpu.video.references import packets_for
from raydali.fusion.video import MAX_PIXELS, BadVideoError, Clip, Picture, Run, VideoIndex

_LIMITED, _FULL = 1, 2


def decode(
    clip: Clip, numbers: Ints, room_of: Callable[[int], HostArray] | None = None
) -> Iterator[tuple[int, HostArray]]:
    """Each of these frames of the clip as soon as it is decoded: its number, and its planes end to end.

    They fill the bytes that `room_of` gives for the number, or new ones. A frame may come a second time.
    """
    video = clip.video
    room_of = room_of or (lambda _: np.empty(video.picture.nbytes, np.uint8))
    pending = sorted(zip(video.frames[numbers].tolist(), numbers.tolist(), strict=True), reverse=True)
    for run in clip.runs:
        wanted, keys_back = dict[int, int](), 1
        while pending and pending[-1][0] < run.span.stop:
            wanted.update([pending.pop()])
        if wanted and (yield from decode_sound(video, run, packets_for(video, run, wanted), wanted, room_of)):
            continue
        while wanted and not (yield from _decode_run(video, run, wanted, room_of)):
            run, keys_back = clip.read(video.widened(run.span, keys_back)), 2 * keys_back


def _decode_run(
    video: VideoIndex, run: Run, wanted: dict[int, int], room_of: Callable[[int], HostArray]
) -> Generator[tuple[int, HostArray], None, bool]:
    """Takes each frame that it gives out of `wanted`, whose keys are packets.

    Returns False if decoding has to start earlier. Streams that refresh a strip at a time have key frames
    that are not whole, and some writers call every frame a key frame.
    """
    ranks, first = video.packets["rank"], run.span.start
    # What is shown before the key frame may refer to what has not been decoded.
    least_rank, sound_from = max(int(ranks[first]), 0), None
    for packet, frame in _frames(video, run, wanted):
        if ranks[packet] < least_rank:
            continue
        is_sound = frame is not None and not frame.is_corrupt
        # Only the H.264 decoder holds frames back until all that they refer to is there.
        if (
            first
            and sound_from is None
            and not (is_sound and (frame.key_frame or video.codec.name == "h264"))
        ):
            return False
        if not is_sound:
            raise _damage(video, packet)
        sound_from = ranks[packet] if sound_from is None else sound_from
        if packet in wanted:
            number = wanted.pop(packet)
            yield number, _packed(frame, video.picture, room_of(number))
    for packet in wanted:
        if not first or (sound_from is not None and ranks[packet] > sound_from):
            raise _damage(video, packet)
    return not wanted


def _frames(video: VideoIndex, run: Run, wanted: dict[int, int]) -> Iterator[tuple[int, Any]]:
    """The frames that come out, each with its packet, or None for a packet that the decoder refuses."""
    av, data, span = pyav(), memoryview(run.data), run.span
    decoder = _decoder(video, int(video.packets["setup"][span.start]))
    for at, start, size, is_key, may_skip in [
        *packets_for(video, run, wanted).tolist(),
        (len(span) - 1, 0, 0, 0, 0),
    ]:
        number = span[at]
        packet = None  # The last call drains the decoder.
        if size:
            packet = av.Packet(size)  # FFmpeg reads past a packet's end, and needs zeros there.
            packet.update(data[start : start + size])
            packet.pts = number  # It comes back on the frame.
            packet.is_keyframe = bool(is_key)  # The PNG decoder adds any other to the frame before.
        decoder.skip_frame = "NONREF" if may_skip else "DEFAULT"
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            yield number, None
            continue
        for frame in frames:
            if frame.pts in span:
                yield frame.pts, frame


def _decoder(video: VideoIndex, setup: int) -> Any:
    """A new decoder, so that nothing of an earlier clip can show in a damaged one."""
    codec, picture = video.codec, video.picture
    decoder = pyav().CodecContext.create(codec.name, "r")
    decoder.thread_count = 1  # Clips are decoded side by side.
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    decoder.colorspace, decoder.color_range = codec.colorspace, codec.color_range
    decoder.height, decoder.width, decoder.pix_fmt = picture.height, picture.width, codec.pixel_format
    decoder.codec_tag, decoder.bits_per_coded_sample = codec.tag, codec.coded_bits
    decoder.extradata, decoder.reorder_depth = codec.setups[setup] or None, codec.reorder_depth
    return decoder


def colours_of(frame: Any) -> tuple[int, bool]:
    """Its matrix, and whether its range is full."""
    if frame.format.is_rgb:
        return 0, True
    is_full_range = frame.color_range == _FULL or frame.format.name.startswith("yuvj")
    return standard_matrix(frame.colorspace), is_full_range


def _packed(frame: Any, picture: Picture, room: HostArray) -> HostArray:
    colours = picture.matrix, picture.is_full_range
    if (frame.height, frame.width, frame.format.name) != picture[:3] or colours_of(frame) != colours:
        # It is stored in another form than three planes, or the stream has changed, as calls and joins do.
        try:
            frame = frame.reformat(
                picture.width,
                picture.height,
                picture.pixel_format,
                dst_colorspace=picture.matrix or None,
                dst_color_range=_FULL if picture.is_full_range else _LIMITED,
                threads=1,
            )
        except pyav().FFmpegError:
            raise BadVideoError(f"its pixel format, {frame.format.name}, is not supported") from None
    planes = frame.planes[:3]
    if planes[0].line_size < 0:
        raise BadVideoError("it stores its rows from the bottom up, which is not supported")
    for target, plane in zip(picture.planes_in(room), planes, strict=True):
        target[:] = np.frombuffer(plane, picture.dtype).reshape(plane.height, -1)[:, : target.shape[1]]
    return room


def _damage(video: VideoIndex, packet: int) -> BadVideoError:
    frame = min(video.packets["rank"][video.frames].searchsorted(video.packets["rank"][packet]), len(video))
    return BadVideoError(f"the video is damaged at {video.times[frame]:.2f} s")
