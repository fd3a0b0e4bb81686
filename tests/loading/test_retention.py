"""Batches leave the object store, in whichever order Ray's messages about them arrive."""

import functools
import time
import weakref
from types import SimpleNamespace

from raydali.actors import retention
from support.clusters import loopback_cluster
from support.loading import Stream, by_step, bytes_left_in_store, numbered, store


class Future:
    pass


def test_a_node_that_is_slow_to_pin_batches_keeps_none(monkeypatch):
    monkeypatch.setenv(
        "RAY_testing_asio_delay_us", "NodeManagerService.grpc_server.PinObjectIDs=200000:200000"
    )
    monkeypatch.setenv("RAY_free_objects_period_milliseconds", "0")  # Then every late pin is too late.
    monkeypatch.setattr(retention, "_SECONDS", 60)
    with loopback_cluster([{"num_cpus": 1}]):
        with Stream(by_step(functools.partial(numbered, width=50_000))) as stream:
            assert stream.numbers(30) == list(range(30))
            time.sleep(0.5)  # The pins arrive while the actor still holds their batches.
        assert bytes_left_in_store() == 0


def test_a_fast_stream_does_not_fill_a_small_store(monkeypatch):
    monkeypatch.setattr(retention, "_SECONDS", 60)  # As if all these 480 MB came within the hold.
    with loopback_cluster([{"num_cpus": 1, "object_store_memory": 200 << 20}]):
        with Stream(by_step(functools.partial(numbered, width=1_000_000)), prefetch=2) as stream:
            assert stream.numbers(60) == list(range(60))
        assert store().spilled_bytes_total == 0


def test_the_latest_two_are_kept_however_large(monkeypatch):
    monkeypatch.setattr(retention, "_SECONDS", 60)
    kept, references = retention.Retention(), []
    for _ in range(4):
        references.append(weakref.ref(future := Future()))
        kept.keep(future, 1 << 30)
    assert [reference() is not None for reference in references] == [False, False, True, True]


def test_futures_are_released_by_age(monkeypatch):
    now, kept, references = 0.0, retention.Retention(), []
    monkeypatch.setattr(retention, "time", SimpleNamespace(monotonic=lambda: now))
    for _ in range(10):
        now += 0.03
        references.append(weakref.ref(future := Future()))
        kept.keep(future, 1)
        del future
        kept.release_old()
        assert all(reference() for reference in references[-4:])
        assert not any(reference() for reference in references[:-4])
    kept.clear()
    assert not any(reference() for reference in references)
