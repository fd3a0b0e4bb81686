"""`stats()`, and its sentence on the bottleneck."""

import json
import threading
import time
from collections import defaultdict

import pytest

from raydali import counters, fn, pipeline_def
from raydali.loading import producer
from raydali.loading.stats import Tally, bottleneck
from support.fake_device import FakeDevice, Script, doubled
from support.loading import Stream, augmented


def test_stats_count_what_was_delivered(image_folder, device):
    with Stream(augmented(image_folder, device), actors=0) as stream:
        assert "Too few" in stream.loader.stats()["bottleneck"]
        stream.digests(5)
        stats = stream.loader.stats()
    assert json.loads(json.dumps(stats)) == stats
    assert (stats["batches"], stats["samples"], stats["transport"]) == (5, 20, "in_process")
    assert stats["images"] == dict.fromkeys(["cpu", "gpu", "gpu_progressive", "gpu_png", "nvjpeg"], 0) | {
        device: 20
    }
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
        spin(0.1)
    tally = Tally()
    for _ in range(2):  # The first group is not timed, and only half of the second is delivered.
        tally.begin_group(totals, 2)
        tally.add(1, time.perf_counter(), False)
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
        (10, "user", True, 0, "your own Python"),
        (10, "search", False, 100, "num_attempts"),
    ],
)
def test_the_bottleneck_is_named(waiting, slowest, on_gpu, cpu_images, advice):
    report = {
        "batches": 100,
        "actors": 1,
        "trainer_seconds": {"working": 10, "waiting": waiting},
        "stage_awaited_seconds": {"read": 1, "other": 1, slowest: 9},
        "images": {"gpu": 100 - cpu_images, "nvjpeg": 0, "cpu": cpu_images},
    }
    assert advice in bottleneck(report, on_gpu)


class SlowDevice(FakeDevice):
    def wait(self):
        with counters.timed("gpu"):
            time.sleep(self._delay)


@pytest.mark.parametrize(
    ("slow", "advice"),
    [
        ("read", "reading samples"),
        ("user", "your own Python"),
        ("draw", "operators' Python code"),
        ("device", "the GPU's work"),
    ],
)
def test_the_slowest_stage_is_named_though_others_take_more_threads_time(slow, advice, monkeypatch):
    """Reading is always slow too, but its threads overlap, so it limits the rate only in its own case."""
    monkeypatch.setattr(producer, "open_device", lambda *_: SlowDevice(delay=0.03 * (slow == "device")))
    script = Script(delays={"read": 0.05, slow: 0.06})

    def graph():
        if slow != "user":
            return doubled(script)
        return fn.python_function(
            doubled(script), function=lambda x: time.sleep(0.03) or x, batch_processing=True
        )

    with Stream(pipeline_def(graph)(batch_size=2), actors=0, prefetch=7) as stream:
        stream.numbers(40)
        assert advice in stream.loader.stats()["bottleneck"]


@pytest.mark.parametrize("is_behind", [False, True])
def test_a_wait_is_work_while_the_trainers_gpu_is_behind(is_behind):
    tally = Tally()
    for _ in range(3):
        tally.add(1, time.perf_counter(), is_behind)
    assert (tally.report("ipc", 1, True)["trainer_seconds"]["waiting"] == 0) == is_behind
