"""Compiled functions load Numba when they first run, and cost no Python afterwards."""

import sys
from concurrent.futures import ThreadPoolExecutor

from raydali.jit import c_function, compiled
from support.programs import run_python

_absolute = c_function("labs", "int64(int64)")


@compiled
def _distance(first, second):
    return _absolute(first - second)


@compiled
def _path_length(start, middle, end):
    return _distance(start, middle) + _distance(middle, end)


def test_threads_may_all_make_the_first_call():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(_path_length, range(4), [9] * 4, [7] * 4)) == [11, 10, 9, 8]


def test_later_calls_run_no_python():
    _distance(1, 5)
    events = []
    sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_name)))
    try:
        _distance(1, 5)
    finally:
        sys.setprofile(None)
    # Numba reports the compiled function itself to profilers.
    assert {name for event, name in events if event == "call"} <= {"_distance"}


def test_a_second_process_compiles_nothing():
    program = """
import numpy as np
from numba.core import event
from raydali.sources.storage.crc32c import masked_checksums
from raydali.sources.storage.ragged import gather

data = np.arange(9, dtype=np.uint8)
addresses, sizes = np.array([data.ctypes.data]), np.array([9])
with event.install_recorder("numba:compile") as recorder:
    gather(addresses, sizes), masked_checksums(addresses, sizes)
print(len(recorder.buffer))
"""
    run_python("-c", program)
    assert run_python("-c", program).split() == ["0"]
