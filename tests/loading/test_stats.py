"""`stats()`, and its sentence on the bottleneck."""

import contextlib
import json
import threading
import time
from collections import defaultdict

import pytest

from raydali import counters
from raydali.engine.driver import Driver
from raydali.loading.stats import Tally, bottleneck
from support.loading import Stream, augmented


def test_stats_count_what_was_delivered(image_folder, device):
    with Stream(augmented(image_folder, device), actors=0) as stream:
        assert "Too few" in stream.loader.stats()["bottleneck"]
        stream.digests(5)
        stats = stream.loader.stats()
    assert json.loads(json.dumps(stats)) == stats
    assert (stats["batches"], stats["samples"], stats["transport"]) == (5, 20, "in_process")
    assert stats["images"] == {"cpu": 0, "gpu": 0, "nvjpeg": 0, device: 20}
    assert stats["stage_seconds"]["read"] > 0
    assert min(stats["trainer_seconds"].values()) > 0
    assert stats["stage_working_seconds"].keys() == stats["stage_seconds"].keys()


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def test_a_stages_work_is_told_from_its_waiting():
    with counters.collecting() as totals, counters.timed("total"):
        with counters.timed("read"):
            time.sleep(0.2)
        with counters.timed("render"):
            spin(0.1)
        with contextlib.closing(Driver()) as driver:
            counters.count_all(driver.run(lambda: spin(0.1), 1)[1])
    tally = Tally()
    for rows in range(1), range(1, 2):  # The first batch is not timed.
        tally.add(counters.share_of(totals, rows, 2), time.perf_counter(), False)
    report = tally.report("ipc", 1, True)
    assert report["stage_seconds"]["read"] >= 0.1
    expected = {"read": 0, "render": 0.05, "other": 0.05}
    assert report["stage_working_seconds"] == pytest.approx(expected, abs=0.025)


def test_each_stage_is_a_range_that_its_own_thread_closes(image_folder, device, monkeypatch):
    open_ranges, closed = defaultdict(list), set()

    def push(name):
        open_ranges[threading.get_ident()].append(name)

    def pop():
        closed.add(open_ranges[threading.get_ident()].pop())

    with Stream(augmented(image_folder, device), actors=0) as stream:
        stream.digests(1)
        assert device == "cpu" or counters._profiler[0].__name__ == "RangePush"
        monkeypatch.setattr(counters, "_profiler", (push, pop))
        stream.digests(20)
    stages = ["total", "read", "parse", "gpu" if device == "gpu" else "render"]
    assert closed >= {f"raydali {stage}" for stage in stages}
    assert not any(open_ranges.values())


@pytest.mark.parametrize(
    ("waiting", "slowest", "on_gpu", "cpu_images", "advice"),
    [
        (0.1, "read", True, 0, "The trainer is the bottleneck"),
        (10, "read", True, 0, "50% of the time, mostly for reading"),
        (10, "receive", True, 0, "smaller dtype"),
        (10, "render", False, 100, "raise num_threads"),
        (10, "cpu_decode", True, 25, "the 25% of images that the CPU decodes"),
        (10, "gpu", True, 0, "the GPU's work"),
        (10, "gpu", True, 6, "the GPU's work"),
        (10, "other", True, 6, "raise actors"),
        (10, "render", True, 0, "resizing on the CPU"),
        (10, "search", False, 100, "num_attempts"),
    ],
)
def test_the_bottleneck_is_named(waiting, slowest, on_gpu, cpu_images, advice):
    report = {
        "batches": 100,
        "actors": 1,
        "trainer_seconds": {"working": 10, "waiting": waiting},
        "stage_seconds": {"read": 1, "other": 1, slowest: 9},
        "images": {"gpu": 100 - cpu_images, "nvjpeg": 0, "cpu": cpu_images},
    }
    assert advice in bottleneck(report, on_gpu)


@pytest.mark.parametrize(
    ("actors", "route", "advice"),
    [(1, "gpu", "the GPU's work"), (0, "nvjpeg", 'decoder="auto"'), (3, "gpu", "Python")],
)
def test_batches_that_queue_behind_a_busy_gpu_do_not_blame_python(actors, route, advice):
    report = {
        "batches": 100,
        "actors": actors,
        "trainer_seconds": {"working": 1, "waiting": 11},
        "stage_seconds": {"read": 20, "gpu": 28, "other": 42},
        "images": {"gpu": 0, "nvjpeg": 0, "cpu": 0, route: 100},
    }
    assert advice in bottleneck(report, True)


@pytest.mark.parametrize("is_behind", [False, True])
def test_a_wait_is_work_while_the_trainers_gpu_is_behind(is_behind):
    tally = Tally()
    for _ in range(3):
        tally.add({"seconds.read": 1}, time.perf_counter(), is_behind)
    assert (tally.report("ipc", 1, True)["trainer_seconds"]["waiting"] == 0) == is_behind
