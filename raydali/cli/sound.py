"""What the commands do with sound."""

import importlib.metadata
import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

import raydali
from raydali import fn
from raydali.batch import Batch, HostArray
from raydali.cli.text import byte_size
from raydali.cpu.audio.containers import BadSoundError, is_sound
from raydali.cpu.audio.decode import Span, decode, library
from raydali.errors import BadRowsError
from raydali.graph.graph import Graph
from raydali.graph.node import DataNode
from raydali.operators.audio.decoders import Audio
from raydali.operators.readers.detect import IMAGE_FOLDER, Detected
from raydali.operators.readers.file import File
from raydali.operators.readers.nemo import NemoAsr, decoded_outputs
from raydali.sources.files.manifest import ManifestSource
from raydali.sources.files.media import Media, is_sound_name
from raydali.sources.source import Source

_RATE, _WINDOW, _STEP, _BANDS = 16000, 400, 160, 80
_SHORTEST_WAVEFORM, _MOST_CHANNELS = 256, 8
_SHADES = {"black": "#000004", "mid": "#b63679", "white": "#fcfdbf", "midpoint": 150}


class Recording(NamedTuple):
    """What `scan` notes of a good file."""

    kind: str
    seconds: float
    rate: int
    channels: int
    size: int


def holds_sound(dataset: Detected) -> bool:
    """A container or a list goes by its first samples."""
    if isinstance(reader := dataset.reader, NemoAsr):
        return True
    if isinstance(reader, File) and dataset.format == IMAGE_FOLDER:
        return reader.media is Media.SOUNDS
    return dataset.mostly_starts(is_sound)


def recording_in(source: Source, index: int, file: HostArray) -> Recording | None:
    """Decodes a sample, if its bytes or its name say that it is sound."""
    span, path = Span(), ""
    if isinstance(source, ManifestSource):
        span, path = Span(*source.spans[index].tolist()), source.unread_path(index)
    elif (
        file.ndim != 1
        or file.dtype != np.uint8
        or not (is_sound(file[:16].tobytes()) or is_sound_name(os.fsencode(source.describe(index))))
    ):
        return None
    try:
        samples, rate, kind = decode(file, span, path)
    except BadSoundError as error:
        raise BadRowsError({0: str(error)}) from None
    return Recording(kind, len(samples) / rate, int(rate), samples.shape[1], file.nbytes)


def report_on(recordings: Sequence[Recording]) -> dict[str, Any] | None:
    if not recordings:
        return None
    kinds, seconds, rates, channels, sizes = zip(*recordings, strict=True)
    return {
        "kinds": dict(Counter(kinds).most_common()),
        "bytes": sum(sizes),
        "seconds": {
            "total": sum(seconds),
            "min": min(seconds),
            "median": np.median(seconds),
            "max": max(seconds),
        },
        "rates": dict(Counter(map(str, rates)).most_common()),
        "channels": dict(Counter(map(str, channels)).most_common()),
    }


def rows_of(report: dict[str, Any] | None) -> Iterator[tuple[str, str]]:
    if report is None:
        return
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in report["kinds"].items())
    yield "Sounds", kinds + (f" ({byte_size(report['bytes'])})" if report["bytes"] else "")
    total, low, middle, high = report["seconds"].values()
    whole = f"{total / 3600:,.1f} h" if total >= 3600 else f"{total:,.1f} s"
    yield "Duration", f"{low:.2f} to {high:.2f} s, median {middle:.2f} s; {whole} in all"
    yield "Sample rate", ", ".join(f"{count:,} at {rate} Hz" for rate, count in report["rates"].items())
    yield "Channels", ", ".join(f"{count:,} with {number}" for number, count in report["channels"].items())


def log_mels(dataset: Detected, on_gpu: bool) -> list[DataNode]:
    """The usual features for speech, and the label or the transcript."""
    if isinstance(reader := dataset.reader, NemoAsr):
        reader.sample_rate = _RATE
        outputs = decoded_outputs(reader)
        signal, label = outputs[0], outputs[2]
    else:
        signal, label = fn.decoders.audio(dataset.image, sample_rate=_RATE, downmix=True)[0], dataset.label
    return [_log_mels(signal.gpu() if on_gpu else signal), *([] if label is None else [label])]


def _log_mels(signal: DataNode) -> DataNode:
    powers = fn.spectrogram(signal, window_length=_WINDOW, window_step=_STEP)
    return fn.to_decibels(fn.mel_filter_bank(powers, nfilter=_BANDS, sample_rate=_RATE), cutoff_db=-80)


def pictured(batch: Batch, graph: Graph, side: int) -> Batch:
    """Spectrograms and waveforms as pictures, and any other output as it is."""
    if batch.layout in ("ft", "tf"):
        pictures = [_heat_map(sample if batch.layout == "ft" else sample.T) for sample in batch.samples()]
    elif (
        any(isinstance(operator, Audio) for operator in graph.operators)
        and batch.ndim in (1, 2)
        and batch.dtype.name in ("float32", "int16", "int32")
        and batch.shapes[:, 0].max() >= _SHORTEST_WAVEFORM
        and (batch.shapes[:, 1:] <= _MOST_CHANNELS).all()
    ):
        pictures = [_waveform(sample, side) for sample in batch.samples()]
    else:
        return batch
    shaded = (ImageOps.colorize(Image.fromarray(levels), **_SHADES) for levels in pictures)  # type: ignore[arg-type]
    return Batch.from_samples([np.asarray(picture.resize((side, side // 2))) for picture in shaded], "HWC")


def _heat_map(values: HostArray) -> HostArray:
    """Low frequencies lie at the bottom."""
    values = (
        np.nan_to_num(values[::-1].astype(float), posinf=0, neginf=0) if values.size else np.zeros((1, 1))
    )
    return np.asarray((values - values.min()) * (255 / max(np.ptp(values), 1e-30))).astype(np.uint8)


def _waveform(samples: HostArray, width: int) -> HostArray:
    """Each column spans the levels of its stretch of time, and the loudest reaches the edge."""
    values = np.nan_to_num(samples.ravel().astype(float), posinf=0, neginf=0) if samples.size else np.zeros(1)
    levels = (values / max(abs(values).max(), 1e-30) * (width // 4)).round()
    starts, rows = (
        np.arange(width) * len(levels) // width,
        np.arange(width // 4, -(width // 4) - 1, -1)[:, None],
    )
    is_inked = (rows >= np.minimum.reduceat(levels, starts)) & (rows <= np.maximum.reduceat(levels, starts))
    return np.asarray(is_inked * np.uint8(220))


def try_a_tone() -> str:
    """The check of `doctor`: a FLAC file's tone must come out at its pitch."""
    library("av")
    file, hertz = io.BytesIO(), 1000
    library("soundfile").write(
        file, np.sin(np.arange(8000) * (np.pi * hertz / 4000)) / 2, 8000, format="FLAC"
    )

    @raydali.pipeline_def(batch_size=1)
    def pipeline() -> DataNode:
        encoded = raydali.types.Constant(np.frombuffer(file.getvalue(), np.uint8))
        return fn.power_spectrum(fn.decoders.audio(encoded, sample_rate=_RATE, downmix=True)[0])

    if np.argmax(pipeline().run()[0].as_cpu().at(0)) != hertz:
        raise RuntimeError("a test tone came out at the wrong pitch")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("soundfile", "av"))
    return f"decodes, resamples and transforms sound; {versions}"
