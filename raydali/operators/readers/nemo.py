"""`fn.readers.nemo_asr`."""

import math
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from raydali.batch import Batch, HostArray
from raydali.cpu.audio.decode import Span, decode
from raydali.errors import ArgumentError
from raydali.graph.node import DataNode
from raydali.operators.audio.decoders import Audio, SoundFormat
from raydali.operators.base import Path
from raydali.operators.context import Context
from raydali.operators.readers.reader import Reader
from raydali.sources.files.manifest import ManifestSource
from raydali.sources.source import Source


class NemoAsr(SoundFormat, Reader, name="readers.nemo_asr"):
    """Reads the utterances of NeMo manifests, and returns their sound, rate, transcript and number.

    A manifest has a JSON object for each, with `audio_filepath`, and perhaps `text`, and `offset` and
    `duration` in seconds. Paths count from its folder. `bucket_by="duration"` groups by the stated durations.

    Args:
        manifest_filepaths: The manifests.
        min_duration: Leaves out the utterances whose stated duration is less.
        max_duration: Unless 0, leaves out those whose stated duration is more.
        read_sample_rate: Returns each rate, as a float32 scalar.
        read_text: Returns each transcript, as text.
        read_idxs: Returns each utterance's place among those that are kept, as int64 of shape (1,).
    """

    _: KW_ONLY
    manifest_filepaths: Path | Sequence[Path]
    sample_rate: float = -1.0
    downmix: bool = True
    min_duration: float = 0.0
    max_duration: float = 0.0
    read_sample_rate: bool = True
    read_text: bool = True
    read_idxs: bool = False

    tuning_hints = frozenset({"normalize_text"})

    @property
    def output_count(self) -> int:
        return 5

    def open(self) -> ManifestSource:
        longest = self.max_duration if self.max_duration > 0 else math.inf
        paths = [*map(os.fspath, self.constant("manifest_filepaths") or ())]
        return ManifestSource(paths, self.min_duration, longest)

    def field_values(self, name: str, source: Source) -> HostArray:
        if name != "duration" or not isinstance(source, ManifestSource):
            raise ArgumentError(
                f'{self} has only the field "duration". For others, give `bucket_by` an array.'
            )
        return source.spans[:, 1]


class _Utterances(Audio, name="_utterances"):
    """Decodes what the reader has read. As an operator of its own, it runs on the cores and not among I/O.

    Args:
        spans: Each utterance's offset and duration.
        paths: Its file, where that was left unread.
    """

    spans: DataNode
    paths: DataNode

    def run(self, context: Context) -> tuple[Batch, Batch]:
        files, paths = context.host(self.encoded), context.host(self.paths).texts()
        spans = [Span(*seconds) for seconds in context.host(self.spans).dense().tolist()]
        return self.decoded(
            context, lambda row, is_wide: decode(files.sample(row), spans[row], paths[row], is_wide)
        )


def decoded_outputs(reader: NemoAsr) -> Any:
    """The outputs that were asked for: a list, unless there is only the sound."""
    *encoded, text, index = (DataNode(reader, number) for number in range(reader.output_count))
    names = "sample_rate", "downmix", "dtype", "quality", "antialias"
    decoder = _Utterances.create(*encoded, **{name: getattr(reader, name) for name in names})
    optional = (
        (DataNode(decoder, 1), reader.read_sample_rate),
        (text, reader.read_text),
        (index, reader.read_idxs),
    )
    outputs = [DataNode(decoder, 0), *(node for node, is_wanted in optional if is_wanted)]
    return outputs if outputs[1:] else outputs[0]
