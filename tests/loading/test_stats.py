"""`stats()`, and its sentence on the bottleneck."""

import json

import pytest

from raydali.actors.stats import bottleneck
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
        "trainer_seconds": {"working": 10, "waiting": waiting},
        "stage_seconds": {"read": 1, "other": 1, slowest: 9},
        "images": {"gpu": 100 - cpu_images, "nvjpeg": 0, "cpu": cpu_images},
    }
    assert advice in bottleneck(report, on_gpu)
