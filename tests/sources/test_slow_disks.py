"""Reads that block wait side by side, and reads that do not start few threads."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.programs import run_python

PRELUDE = """
import ctypes, os, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from raydali.sources.storage import posix
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import host_bytes
from raydali.sources.storage.stamps import Stamp
from raydali.sources.storage.store import LocalStore

most_waiting, numbers = ctypes.CDLL(os.environ["LD_PRELOAD"]).take_most_waiting, np.arange(512)
paths = [f"{sys.argv[1]}/{number}.{'slow' if number < 512 else 'quick'}" for number in range(1024)]
store = LocalStore(paths, [Stamp.of(os.stat(path)) for path in paths])

def files(numbers=numbers):
    batch = posix.read_files("/", Names.of(map(os.fsencode, paths)), numbers, host_bytes)
    assert batch.data.tobytes() == b"".join(b"%04d" % number for number in numbers)

def shards(numbers=numbers):
    batch = store.read(numbers, np.full(len(numbers), 1), np.full(len(numbers), 3))
    assert batch.data.tobytes() == b"".join(b"%03d" % number for number in numbers)

def threads():
    return len(os.listdir("/proc/self/task"))
"""


@pytest.fixture(scope="module")
def on_slow_disk(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("disk")
    library, source = folder / "disk.so", Path(__file__).with_name("slow_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    for number in range(1024):
        (folder / f"{number}.{'slow' if number < 512 else 'quick'}").write_text(f"{number:04}")

    def run(code, calls="open", first=""):
        variables = {"LD_PRELOAD": str(library), "SLOW_CALLS": calls, "SLOW_MICROSECONDS": "50000"}
        return list(map(int, run_python("-c", first + PRELUDE + code, folder, **variables).split()))

    return run


@pytest.mark.parametrize("call", ["open", "stat", "read"])
def test_blocked_calls_wait_side_by_side(on_slow_disk, call):
    most = on_slow_disk("for read in files, shards: read(); print(most_waiting())", call)
    assert len(most) == 2
    assert 64 <= min(most) <= max(most) <= 128


def test_so_do_the_ranges_of_one_container(on_slow_disk):
    assert on_slow_disk("shards(numbers * 0); print(most_waiting())", "read")[0] >= 64


def test_so_do_a_few_slow_files_among_cached_ones(on_slow_disk):
    code = "files(np.where(np.arange(2048) % 8, 600, np.arange(2048) // 8)); print(most_waiting())"
    assert on_slow_disk(code)[0] >= 16


def test_threads_are_started_only_for_reads_that_block_and_are_used_again(on_slow_disk):
    code = "for chosen in [numbers[:1] + 512] + [numbers + 512] * 5 + [numbers] * 3: "
    before, *counts = on_slow_disk(code + "files(chosen); print(threads())")
    assert counts[4] - before <= 16
    assert 64 <= counts[-1] - before < 128


def test_many_callers_stay_within_the_limit_on_open_files(on_slow_disk):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    code = "list(ThreadPoolExecutor(8).map(files, np.split(numbers, 8))); print(most_waiting())"
    assert 32 <= on_slow_disk(code, first=limit)[0] <= 64 + 8


def test_a_forked_child_starts_threads_of_its_own(on_slow_disk):
    code = """
import signal, warnings
warnings.simplefilter("ignore", DeprecationWarning)
files()
if not (child := os.fork()):
    signal.alarm(60)
    most_waiting(); files(); print(most_waiting(), flush=True); os._exit(0)
assert os.waitpid(child, 0)[1] == 0
files()
"""
    assert on_slow_disk(code)[0] >= 64
