"""A loader's totals reach Prometheus, by either of Ray's exporters."""

import contextlib
import time
import urllib.request

import pytest
import ray
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

from raydali.actors import cluster
from support.clusters import loopback_cluster
from support.loading import Stream, augmented

pytest.importorskip("opencensus", reason="Ray is installed without its metrics agent")


def assert_published(image_folder):
    with Stream(augmented(image_folder)) as stream:
        for _ in range(8):
            next(stream)
        stages = stream.loader.stats()["stage_seconds"]
    address, deadline = f"http://127.0.0.1:{ray.nodes()[0]['MetricsExportPort']}", time.monotonic() + 60
    request = urllib.request.Request(address, headers=get_auth_headers_if_auth_enabled({}))
    opener, page = urllib.request.build_opener(urllib.request.ProxyHandler({})), ""
    names = ("samples", "images", "stage_seconds", "stage_working_seconds", "trainer_seconds")
    wanted = [f"ray_raydali_{name}_total" for name in names]
    wanted += ['route="cpu"', *(f'stage="{stage}"' for stage in stages)]
    # The first batch is published without its times, so an early page lacks those.
    while not all(text in page for text in wanted) and time.monotonic() < deadline:
        time.sleep(0.2)
        with contextlib.suppress(OSError):
            page = opener.open(request).read().decode()
    assert [text for text in wanted if text not in page] == []


def test_on_the_embedded_cluster_when_it_is_joined_again(image_folder, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with cluster.connect():
        assert get_auth_headers_if_auth_enabled({}), "The embedded cluster uses token authentication."
    with cluster.connect():
        assert_published(image_folder)


def test_on_a_users_own_cluster(image_folder):
    with loopback_cluster([{"num_cpus": 2}], open_telemetry=True):
        assert_published(image_folder)
