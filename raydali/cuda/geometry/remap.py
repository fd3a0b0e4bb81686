"""One sampler, and the ways in which each pixel of a target finds its point in the source."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.borders import BORDERS
from raydali.cpu.geometry.remap import Sampling
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch
from raydali.order.draws import Draws


def remap(
    data: Array, out: Array, jobs: Ints, sampling: Sampling, xs: Array, ys: Array, starts: Ints
) -> None:
    _launch("remap", data, out, jobs, sampling, [starts], xs, ys)


def project(data: Array, out: Array, jobs: Ints, sampling: Sampling, matrices: HostArray) -> None:
    _launch("project", data, out, jobs, sampling, [matrices])


def ripple(
    data: Array, out: Array, jobs: Ints, sampling: Sampling, across: HostArray, down: HostArray
) -> None:
    _launch("ripple", data, out, jobs, sampling, [across, down])


def bulge(data: Array, out: Array, jobs: Ints, sampling: Sampling) -> None:
    _launch("bulge", data, out, jobs, sampling, [])


def scatter(data: Array, out: Array, jobs: Ints, sampling: Sampling, draws: Draws, reach: int) -> None:
    positions = np.asarray(draws.positions, np.int64)
    _launch("scatter", data, out, jobs, sampling, [positions], np.uint64(draws.key), np.int32(reach))


def _launch(
    name: str, data: Array, out: Array, jobs: Ints, sampling: Sampling, own: Sequence[HostArray], *rest: Any
) -> None:
    apply = kernel("geometry/remap.cu", name, IN=data.dtype, TAPS=sampling.taps)
    how = np.array([sampling.centred, BORDERS.index(sampling.border), sampling.fills.shape[1]], np.int32)
    tables = Tables(jobs, how, sampling.fills, *own)
    launch(apply, jobs, data, out, *tables.addresses, *rest)
