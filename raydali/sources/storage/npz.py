"""Reads NumPy's files from any thread."""

from typing import BinaryIO

import numpy as np
import tenacity

from raydali.batch import HostArray

despite_other_threads = tenacity.retry(
    retry=tenacity.retry_if_exception_type(SystemError), stop=tenacity.stop_after_attempt(10), reraise=True
)
"""NumPy parses headers with `ast`. In Python 3.11.7, that can fail if another thread parses too."""


@despite_other_threads
def arrays_in(file: BinaryIO) -> dict[str, HostArray]:
    file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        return dict(arrays)
