"""Decodes sound files: with libsndfile, and with FFmpeg where that cannot, but most FLAC by ourselves.

All three let go of the GIL.
"""

import functools
import importlib
import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from raydali.batch import HostArray, saturate
from raydali.cpu.audio import flac
from raydali.cpu.audio.containers import BadSoundError, Container, examine
from raydali.cpu.audio.resample import filter_for, resample_one
from raydali.cpu.demuxer import open_container
from raydali.cpu.memory_files import memory_file
from raydali.errors import OperatorError

INSTALL = "In raydali's checkout, run: pip install '.[audio]'"
_BLOCK = 1 << 22
"""The numbers that are read at a time, so that a header's claim alone never takes more memory."""
_UNRECOGNISED, _UNIMPLEMENTED, _UNSUPPORTED = 1, 18, 4
# Not playlists, which would have FFmpeg open the files and URLs that they name.
_DEMUXERS = "aac,ac3,aiff,amr,ape,asf,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav,wv"
_WITH_CHECKSUMS = ("ape", "flac", "wavpack")
_MOST_GROWTH = 1000
"""How much longer resampling may make a sound. A damaged header could ask for all memory."""


class Span(NamedTuple):
    """A part of a file, in seconds. Without a duration it runs to the end."""

    offset: float = 0.0
    duration: float = math.nan

    def frames(self, rate: int) -> range:
        start = int(min(self.offset * rate, 2**61))
        return range(start, start + int(np.fmin(self.duration * rate, 2**61)))


class Sound(NamedTuple):
    """A decoded file.

    Attributes:
        samples: Floats in which full scale is 1, of the shape (time, channels).
        rate: In hertz.
        kind: The format or the codec, for people.
    """

    samples: HostArray
    rate: float
    kind: str


class Wanted(NamedTuple):
    """The arguments of `fn.decoders.audio` that are the same for all samples."""

    dtype: np.dtype[Any]
    downmix: bool
    quality: float
    antialias: bool


WHOLE = Span()


def decode(file: HostArray, span: Span = WHOLE, path: str = "", is_wide: bool = False) -> Sound:
    """Decodes a file's bytes, or what the span needs of the file at `path`, to float64 if `is_wide`."""
    if path:
        try:
            with open(path, "rb") as opened:
                file = np.memmap(opened, mode="r") if opened.read(1) else file[:0]
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise BadSoundError(str(error.strerror).lower()) from None
    container, dtype = examine(file), np.dtype(np.float64 if is_wide else np.float32)
    sound = None if path or span.offset else _as_flac(file[container.start :], span, dtype)
    if sound is None and container.suits_libsndfile:
        sound = _by_libsndfile(file, container, span, path, dtype)
    if sound is None:
        is_in_place = path and not container.start
        with open(path, "rb") if is_in_place else io.BytesIO(file[container.start :].data) as stream:
            sound = _by_ffmpeg(stream, span, dtype)
    if not sound.samples.size:
        raise BadSoundError("it holds no sound" + (f" at {span.offset:g} s" if span.offset else ""))
    return sound


def converted(sound: Sound, rate: float, wanted: Wanted) -> HostArray:
    """Its samples at another rate, in the channels and the type that are wanted."""
    samples = sound.samples
    if wanted.downmix and (channels := samples.shape[1]) > 1:
        samples = (functools.reduce(np.add, samples.T) / channels)[:, None]
    if rate != sound.rate:
        if rate > sound.rate * _MOST_GROWTH:
            raise BadSoundError(f"its stated rate, {sound.rate:g} Hz, is too low to resample to {rate:g} Hz")
        out = np.empty((math.ceil(len(samples) * rate / sound.rate), samples.shape[1]), np.float32)
        weights = filter_for(sound.rate / rate, len(samples), wanted.quality, wanted.antialias)
        resample_one(np.ascontiguousarray(samples, np.float32), out, sound.rate / rate, weights)
        samples = out
    if wanted.dtype.kind == "i":
        samples = saturate(samples * -float(np.iinfo(wanted.dtype).min), wanted.dtype)
    return samples[:, 0] if wanted.downmix else samples


@functools.cache
def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise OperatorError(f"Decoding this sound needs the package {name}. {INSTALL}") from None


def _as_flac(file: HostArray, span: Span, dtype: np.dtype[Any]) -> Sound | None:
    if file[:4].tobytes() != b"fLaC":
        return None
    rate = flac.stated(file)[0]
    samples = flac.first_samples(file, len(span.frames(rate)))
    return None if samples is None else Sound(samples.astype(dtype, copy=False), rate, "FLAC")


@functools.cache
def _forward_reader() -> Any:
    """soundfile seeks after every read, which costs a search, and in an MP3 drops the decoder's state."""
    return type("ForwardReader", (library("soundfile").SoundFile,), {"seekable": lambda _: False})


def _by_libsndfile(
    file: HostArray, container: Container, span: Span, path: str, dtype: np.dtype[Any]
) -> Sound | None:
    """None if it does not know the format or the codec."""
    try:
        with _descriptor(file, container, path) as descriptor, _forward_reader()(descriptor) as reader:
            wanted = span.frames(reader.samplerate)
            count = max(min(wanted.stop, reader.frames) - wanted.start, 0)
            if count and wanted.start:
                reader.seek(wanted.start)
            blocks: list[HostArray] = []
            left = count
            while not blocks or (left and len(blocks[-1])):
                blocks.append(reader.read(min(left, _BLOCK // reader.channels), dtype.name, always_2d=True))
                left -= len(blocks[-1])
            if reader.format != "FLAC" or flac.stated(file[container.start :])[3]:  # A pipe leaves a 0 there.
                _require_samples(count, count - left)
            kind = reader.subtype.title() if reader.format == "OGG" else reader.format.removesuffix("EX")
            return Sound(blocks[0] if len(blocks) == 1 else np.concatenate(blocks), reader.samplerate, kind)
    except library("soundfile").LibsndfileError as error:
        if error.code in (_UNRECOGNISED, _UNIMPLEMENTED, _UNSUPPORTED):
            return None
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        raise BadSoundError(f"it is truncated or damaged ({reason})") from None


def _require_samples(stated: int, found: int) -> None:
    if found < stated:
        raise BadSoundError(f"it is truncated or damaged: it holds {found:,} of {stated:,} samples")


@contextmanager
def _descriptor(file: HostArray, container: Container, path: str) -> Iterator[int]:
    """A descriptor for libsndfile to close. Given a Python object, it would take the GIL for every read."""
    if path and not container.start and container.mend is None:
        yield os.open(path, os.O_RDONLY)
        return
    with memory_file("raydali-sound") as copy:
        copy.write(file[container.start :].data)
        if container.mend is not None:
            copy.seek(container.mend[0])
            copy.write(container.mend[1])
        copy.flush()
        os.lseek(copy.fileno(), 0, os.SEEK_SET)
        yield os.dup(copy.fileno())


def _by_ffmpeg(stream: BinaryIO, span: Span, dtype: np.dtype[Any]) -> Sound:
    av, options = library("av"), {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none"}
    try:
        container = open_container(stream, container_options=options)
    except (av.FFmpegError, OSError):
        stream.seek(0)
        raise BadSoundError(
            f"it is no sound file, or is damaged (it starts with {stream.read(16)!r})"
        ) from None
    with container:
        if not container.streams.audio:
            raise BadSoundError("it has no sound track")
        track = container.streams.audio[0]
        if track.codec_context is None:
            raise BadSoundError("its sound is in a codec that FFmpeg cannot decode")
        track.codec_context.thread_count = 1
        if track.codec_context.name in _WITH_CHECKSUMS:
            track.codec_context.options = {"err_detect": "crccheck+explode"}
        try:
            return _decode_track(container, track, span, dtype)
        except av.FFmpegError as error:
            raise BadSoundError(f"it is truncated or damaged ({error.strerror})") from None


def _frames(container: Any, track: Any) -> Iterator[Any]:
    """What follows an MP3's last frame, such as lyrics or padding, is no damage."""
    fault = None
    for packet in container.demux(track):
        try:
            frames = packet.decode()
        except library("av").InvalidDataError as error:
            if container.format.name != "mp3":
                raise
            fault = error.errno, error.strerror  # The error itself would keep the decoder alive.
            continue
        if frames and fault:
            raise library("av").InvalidDataError(*fault)
        yield from frames


def _decode_track(container: Any, track: Any, span: Span, dtype: np.dtype[Any]) -> Sound:
    av, codec = library("av"), track.codec_context.codec.canonical_name
    # Frames are gathered in C, since turning each into an array would hold the GIL for longer.
    queue, interleave = av.AudioFifo(), av.AudioResampler("dbl" if dtype == np.float64 else "flt")
    wanted, passed, forms = None, 0, set()
    for frame in _frames(container, track):
        forms.add((frame.sample_rate, frame.layout.name, frame.format.name))
        if len(forms) > 1:  # PyAV 17's queue would crash.
            raise BadSoundError("its rate or its channels change along the way")
        frame.pts = None
        queue.write(frame)
        wanted = wanted or span.frames(frame.sample_rate)
        if unwanted := min(wanted.start - passed, queue.samples):
            passed += queue.read(unwanted).samples
        if queue.samples >= len(wanted):
            break
    count = min(queue.samples, len(wanted or ()))
    if wanted and container.format.name in ("ape", "wv"):  # Their durations count samples.
        _require_samples(min(track.duration or 0, wanted.stop), passed + queue.samples)
    if count and "mov" in container.format.name.split(",") and track.duration:
        # The encoder fills up the last frame, and only the track's duration tells by how much.
        stated = round(track.duration * track.time_base * frame.sample_rate) - passed
        count = min(count, stated) if 0 < queue.samples - stated < frame.samples else count
    if count <= 0:
        return Sound(np.empty((0, 1), dtype), 0, codec)
    whole = queue.read(count)
    whole.pts = None
    parts = [part.to_ndarray() for part in (*interleave.resample(whole), *interleave.resample(None))]
    samples = np.concatenate(parts, axis=None).reshape(-1, whole.layout.nb_channels)
    return Sound(samples, whole.sample_rate, codec.title() if codec in ("vorbis", "opus") else codec.upper())
