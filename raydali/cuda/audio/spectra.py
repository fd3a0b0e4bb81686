"""The power spectra of frames."""

import cupy
import numpy as np

from raydali.batch import Array, Ints, offsets_of
from raydali.cpu.audio.fourier import Fourier
from raydali.cpu.audio.spectra import Framing
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables

_THREADS, _MOST_BLOCKS = 128, 1 << 13
_SHARED_BYTES, _SCRATCH_BYTES = 48 << 10, 64 << 20


def spectra(data: Array, out: Array, jobs: Ints, fourier: Fourier, framing: Framing) -> None:
    firsts = offsets_of(jobs[:, [2, 4, 5]])
    if not firsts[-1]:
        return
    blocks, needed, scratch = min(int(firsts[-1]), _MOST_BLOCKS), 2 * fourier.twiddles.nbytes, np.int64(0)
    if needed > _SHARED_BYTES:
        blocks = min(blocks, max(_SCRATCH_BYTES // needed, 1))
        needed, scratch = 0, cupy.empty(blocks * needed, np.uint8)
    tables = Tables(jobs, firsts, fourier.weights, fourier.radices, fourier.twiddles, fourier.factors)
    sizes = len(jobs), len(fourier.twiddles), len(fourier.radices), fourier.bins, fourier.is_paired
    numbers = (
        *map(np.int32, (*sizes, fourier.span)),
        *map(np.int64, (framing.step, framing.lead)),
        *map(np.int32, (framing.reflects, framing.is_time_major, framing.takes_root)),
    )
    launch = kernel("audio/spectra.cu", "spectra")
    launch((blocks,), (_THREADS,), (data, out, *tables.addresses, scratch, *numbers), shared_mem=needed)
