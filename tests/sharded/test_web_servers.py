"""Plain web servers, which need not name a file's version, nor say 404 of one that they lack."""

import pytest

from support import formats
from support.formats import FORMATS, _tar
from support.streams import of_shards, put_shards

SAMPLES = formats.samples(40)


def read(store, **arguments):
    shards = f"{store.root('http')}/set/{{0000..0001}}.tar"
    return formats.pairs(formats.read(lambda: FORMATS["tar"].read(shards, **arguments)))


def without_etags(store, modified):
    def edit(headers):
        del headers["ETag"], headers["Last-Modified"]
        headers.update({"Last-Modified": modified} if modified else {})

    store.edit = edit


@pytest.mark.parametrize("modified", [None, "Fri, 01 Jan 2999 00:00:00 GMT", "yesterday"])
def test_a_file_of_unknown_version_is_never_served_stale(modified, store, tmp_path, command):
    """A time that has not passed yet would be the same after another change."""
    without_etags(store, modified)
    for samples in SAMPLES, SAMPLES[:20][::-1] + SAMPLES[20:][::-1]:  # The sizes stay.
        put_shards(store, ".tar", _tar, samples, [20, 20])
        assert read(store, streaming=True) == read(store) == samples
    outcome = command("index", f"{store.root('http')}/set/0000.tar", "-o", tmp_path)
    assert outcome.status == 1 and "ETag" in outcome.err


def test_a_time_that_has_passed_is_a_version(store):
    without_etags(store, "Mon, 01 Jan 2001 00:00:00 GMT")
    put_shards(store, ".tar", _tar, SAMPLES, [20, 20])
    for _ in range(2):
        store.reset_counts()
        assert read(store, streaming=True) == SAMPLES
    assert {request.size for request in of_shards(store, ".tar")} == {1}


@pytest.mark.parametrize("status", [500, 503, 400])
def test_a_server_may_fail_on_files_that_it_lacks(status, store, caplog):
    put_shards(store, ".tar", _tar, SAMPLES, [20, 20])
    store.before = lambda method, key, query, headers: key not in store.objects and status
    assert read(store, streaming=True) == SAMPLES and not caplog.text


def test_an_outage_is_not_taken_for_a_missing_file(store, caplog):
    put_shards(store, ".tar", _tar, SAMPLES, [20, 20])
    failures = iter(range(30))

    def fail_from_the_first_guess(method, key, query, headers):
        is_down = key.endswith("info.json") or any(it.status == 503 for it in store.log)
        return is_down and next(failures, None) is not None and 503

    store.before = fail_from_the_first_guess
    assert read(store, streaming=True) == SAMPLES and "raydali index" not in caplog.text
