"""How a decoder tells which images its kernels did not vouch for."""

from collections.abc import Callable

import numpy as np

from raydali.batch import Ints
from raydali.counters import count
from raydali.cuda.lane import current_lane
from raydali.fusion.plan import EncodedImages


def report(images: EncodedImages, counter: str, tried: int, find_refused: Callable[[], Ints]) -> Ints:
    """Waits for the lane and returns the refused rows, or leaves both to the images' `verdicts`.

    Either way, `counter` then counts the rest of the `tried` images.
    """

    def settle() -> Ints:
        refused = find_refused()
        count(counter, tried - len(refused))
        return refused

    if images.verdicts is None:
        current_lane().wait()
        return settle()
    positions = images.positions
    images.verdicts.defer(lambda: positions[settle()].tolist())
    return np.empty(0, np.int64)
