"""Small sound files of every kind."""

import io

import av
import numpy as np
import soundfile

from support.oracle import feed
from support.running import run


def voice(length=8000, channels=1, seed=0):
    """Chirps and a little noise, in the shape (length, channels)."""
    rng, time = np.random.default_rng(seed), np.arange(length)[:, None]
    chirps = np.sin(time * rng.uniform(0.02, 0.1, channels) * (1 + time / (length + 1)))
    return (0.4 * chirps + rng.normal(0, 0.005, (length, channels))).astype(np.float32)


def encode(samples, form="FLAC", subtype=None, rate=16000, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=form, **options)
    return file.getvalue()


def by_ffmpeg(samples, form, codec, rate=16000, video=None, bit_rate=0, **options):
    """What FFmpeg writes, with a few frames in the codec `video`. Without `samples` it has only those."""
    with av.open(file := io.BytesIO(), "w", form, options=options) as container:
        packets = []
        if video:
            pictures = container.add_stream(video, 10, width=32, height=32)
            for _ in range(5):
                packets += pictures.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8)))
            packets += pictures.encode(None)
        if samples is not None:
            layout = {1: "mono", 2: "stereo", 8: "7.1"}[samples.shape[1]]
            track = container.add_stream(codec, rate, layout=layout)
            track.codec_context.bit_rate = bit_rate or track.codec_context.bit_rate or 0
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = rate, 0
            packets += track.encode(frame) + track.encode(None)
        container.mux(packets)
    return file.getvalue()


def decoding(files, **arguments):
    """The definition that decodes these files' bytes."""
    arrays = [np.frombuffer(file, np.uint8) for file in files]
    return lambda dali: tuple(dali.fn.decoders.audio(feed(dali, arrays), **arguments))


def decoded(file, **arguments):
    (samples,), (rate,) = run(decoding([file], **arguments), 1)
    return samples, rate
