"""`fn.decoders.audio`."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.batch import Batch, HostArray, offsets_of
from raydali.counters import timed
from raydali.cpu.audio.containers import BadSoundError
from raydali.cpu.audio.decode import Sound, Wanted, converted, decode
from raydali.cpu.threads import for_each_row
from raydali.errors import ArgumentError, BadRowsError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.audio.signals import Resampling
from raydali.operators.base import FloatArgument
from raydali.operators.context import Context
from raydali.operators.decoders import encoded_files
from raydali.sources.files.media import Media

_HIGHEST_RATE = 1e7


class SoundFormat(Resampling):
    """The arguments that say what sound is decoded to.

    Args:
        sample_rate: The rate in hertz to resample to. By default each file keeps its own.
        downmix: Gives the channels' mean, of the shape (time,). Otherwise the shape is (time, channels).
        dtype: `FLOAT`, in which full scale is 1, or `INT16` or `INT32`, whose range it fills.
    """

    _: KW_ONLY
    sample_rate: FloatArgument = 0.0
    downmix: bool = False
    dtype: DALIDataType = DALIDataType.FLOAT

    def check(self) -> None:
        super().check()
        self.require_within("sample_rate", -1, _HIGHEST_RATE)
        if self.dtype not in (DALIDataType.INT16, DALIDataType.INT32, DALIDataType.FLOAT):
            raise ArgumentError("`dtype` must be types.INT16, types.INT32 or types.FLOAT.")


class Audio(SoundFormat, name="decoders.audio"):
    """Decodes sound files, and returns their samples and their rates, as float32 scalars.

    It takes WAV, FLAC, Ogg Vorbis, Opus, MP3, AAC, AIFF and NIST SPHERE, and a video's first sound track. The
    format is told from the content. A file that is truncated or holds no sound is a bad sample.

    Args:
        encoded: The files' bytes, as 1-D uint8.
        device: Sound is decoded on the host. Call `.gpu()` on the result.
    """

    encoded: DataNode
    _: KW_ONLY
    device: Literal["cpu"] = "cpu"

    takes = Media.SOUNDS

    @property
    def output_count(self) -> int:
        return 2

    def run(self, context: Context) -> tuple[Batch, Batch]:
        files = encoded_files(context, self.encoded)
        return self.decoded(context, lambda row, is_wide: decode(files.sample(row), is_wide=is_wide))

    @timed("audio")
    def decoded(self, context: Context, sound_of: Callable[[int, bool], Sound]) -> tuple[Batch, Batch]:
        rates = context.scalars_within("sample_rate", -1, _HIGHEST_RATE).copy()
        wanted = Wanted(self.dtype.numpy, self.downmix, self.quality, self.antialias)
        signals: dict[int, HostArray] = {}

        def decode_row(row: int) -> None:
            try:
                sound = sound_of(row, self.dtype is DALIDataType.INT32)
                rate = float(rates[row]) if rates[row] > 0 else sound.rate
                signals[row], rates[row] = converted(sound, rate, wanted), rate
            except BadSoundError as error:
                raise BadRowsError({row: str(error)}) from None

        rows = range(len(rates))
        for_each_row(decode_row, rows)
        shapes = np.array([signals[row].shape for row in rows], np.int64)
        size = int(offsets_of(shapes)[-1]) * wanted.dtype.itemsize
        out = Batch(context.allocate(size).view(wanted.dtype), shapes)
        for_each_row(lambda row: np.copyto(out.sample(row), signals.pop(row)), rows)
        return out, Batch.from_dense(rates)
