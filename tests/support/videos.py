"""Writes small videos, and decodes them the plain way."""

import contextlib
import io
import os
from fractions import Fraction

import av
import numpy as np

import raydali
from raydali.cpu.demuxer import open_container
from raydali.fusion.video import Picture
from raydali.pipeline import program_of
from raydali.sources.video.indexing import _picture_of

os.environ["SVT_LOG"] = "1"
QUIET = {
    "libx265": {"x265-params": "log-level=none:pools=none:frame-threads=1"},
    "libvpx-vp9": {"cpu-used": "5"},
    "libsvtav1": {"preset": "12"},
}


def scene(number, height=48, width=64, seed=0):
    """A frame that is like its neighbours, so that they refer to one another, and equal to no other."""
    y, x = np.mgrid[:height, :width]
    phases = np.random.default_rng(seed).uniform(0, 6, 3)
    waves = [np.sin((x + 1.5 * number) / (5 + c) + phases[c]) * np.cos((y - number) / 7) for c in range(3)]
    return (128 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)


def write(
    path,
    codec="libx264",
    frames=40,
    *,
    size=(48, 64),
    pixels="yuv420p",
    options=None,
    ticks=None,
    rate=10,
    muxing=None,
    setup=lambda stream: None,
    draw=scene,
    **settings,
):
    """`ticks` are the frames' times in periods of `rate`, and `settings` go to the encoder's context."""
    with av.open(str(path), "w", options=muxing) as file:
        merged = {**QUIET.get(codec, {}), "g": "12", **(options or {})}
        if codec == "libx265" and options and "x265-params" in options:
            merged["x265-params"] += ":" + QUIET[codec]["x265-params"]
        stream = file.add_stream(codec, rate=rate, options=merged)
        encoder = stream.codec_context
        (encoder.height, encoder.width), encoder.pix_fmt, encoder.thread_count = size, pixels, 1
        for name, value in settings.items():
            setattr(encoder, name, value)
        setup(stream)
        for number in range(frames):
            frame = av.VideoFrame.from_ndarray(draw(number, *size), "rgb24")
            frame.pts, frame.time_base = number if ticks is None else ticks[number], Fraction(1, rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def remux(
    source,
    path,
    skipped=0,
    lost=None,
    shift=0,
    muxing=None,
    retime=lambda number, pts, dts: (pts, dts),
    setup=lambda stream: None,
):
    """The same packets, but for the first `skipped` and the one `lost`, and `shift` frames earlier.

    `retime` counts in frames.
    """
    with av.open(str(source)) as given, av.open(str(path), "w", options=muxing) as file:
        old = given.streams.video[0]
        stream, period = file.add_stream_from_template(old), round(1 / (old.average_rate * old.time_base))
        setup(stream)
        for number, packet in enumerate([packet for packet in given.demux(old) if packet.size][skipped:]):
            times = retime(number, packet.pts // period - shift, packet.dts // period - shift)
            packet.pts, packet.dts = (round(time * period) for time in times)
            packet.stream = stream
            file.mux([] if number == lost else packet)
    return path


def plain_frames(path):
    """What FFmpeg gives from the file's start."""
    frames = []
    with open_container(io.BytesIO(path.read_bytes())) as file:
        stream = file.streams.best("video")
        stream.codec_context.thread_count = 1
        for packet in file.demux(stream):
            with contextlib.suppress(av.FFmpegError):
                frames += packet.decode()
    return frames


def plain_pixels(path):
    """Those frames in RGB, by the standards' formulas in floats."""
    frames = plain_frames(path)
    return np.stack([_rgb(frame, _picture_of(frames[0])) for frame in frames])


def _rgb(frame, picture: Picture):
    frame = frame.reformat(picture.width, picture.height, picture.pixel_format)
    y, x = np.mgrid[: picture.height, : picture.width]
    luma, blue, red = (
        np.frombuffer(plane, picture.dtype).reshape(plane.height, -1).astype(float)
        for plane in frame.planes[:3]
    )
    chroma = y >> picture.chroma_shift_y, x >> picture.chroma_shift_x
    luma, blue, red, unit = luma[y, x], blue[chroma], red[chroma], 1 << picture.depth - 8
    if not picture.matrix:
        return np.stack([red, luma, blue], axis=-1) * 255 / (256 * unit - 1)
    black, *ranges = (
        (0, 256 * unit - 1, 256 * unit - 1) if picture.is_full_range else (16 * unit, 219 * unit, 224 * unit)
    )
    luma, blue, red = (
        (luma - black) / ranges[0],
        (blue - 128 * unit) / ranges[1],
        (red - 128 * unit) / ranges[1],
    )
    kr, kb = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}.get(picture.matrix, (0.299, 0.114))
    red, blue = luma + 2 * (1 - kr) * red, luma + 2 * (1 - kb) * blue
    green = (luma - kr * red - kb * blue) / (1 - kr - kb)
    return (255 * np.stack([red, green, blue], axis=-1)).clip(0, 255).astype(np.float32)


def assert_shows(clip, expected):
    """Rounding is the only difference."""
    assert clip.shape == expected.shape
    assert np.abs(clip - expected).max() <= 0.502


def counting(path, frames=10, codec="libvpx-vp9", **arguments):
    """A video whose grey tells each frame's number."""
    return write(
        path, codec, frames, draw=lambda n, *size: np.full((*size, 3), 20 + 6 * n, np.uint8), **arguments
    )


def numbers_in(clip):
    """The frames of a `counting` video, where a black one is -1."""
    return [max(round((int(frame.flat[0]) - 20) / 6), -1) for frame in clip]


def epoch_of(define, **settings):
    """Each sample of `define(raydali)`, as the list of its outputs."""
    pipeline = raydali.pipeline_def(lambda: define(raydali))(batch_size=1)
    names = [str(number) for number in range(len(program_of(pipeline).graph.outputs))]
    with raydali.DistributedIterator(pipeline, names, actors=0, device="cpu", **settings) as batches:
        return [[np.array(batch[name][0]) for name in names] for batch in batches]
