"""The noise of a camera's sensor, keyed by each sample's position."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch
from raydali.order.draws import Draws

_FILE = "colour/sensor_noise.cu"


def add_salt_and_pepper(out: Array, jobs: Ints, draws: Draws, limits: Ints, values: HostArray) -> None:
    tables = Tables(jobs, np.asarray(draws.positions, np.int64), limits, values)
    add = kernel(_FILE, "add_salt_and_pepper", IN=out.dtype)
    launch(add, jobs, out, np.uint64(draws.key), *tables.addresses)


def add_shot_noise(data: Array, out: Array, jobs: Ints, draws: Draws, factors: HostArray) -> None:
    tables = Tables(jobs, np.asarray(draws.positions, np.int64), factors)
    add = kernel(_FILE, "add_shot_noise", IN=out.dtype)
    launch(add, jobs, data, out, np.uint64(draws.key), *tables.addresses)
