"""What a store's outages and errors do to a run. None may change a byte."""

import os
import socket
import threading
import time

import pytest

from raydali import DistributedIterator
from raydali.errors import DatasetError
from raydali.sources.storage import cache as caching
from raydali.sources.storage import patience
from raydali.sources.storage.locations import locate_one
from raydali.sources.storage.remote import Remote, overlapped
from support.formats import ON_DISK, open_program, pairs, pipeline_of, read_program, samples, written
from support.programs import run_python
from support.store_server import SCHEMES
from support.streams import run

DATA = samples(24, classes=3)


def loader(url, **options):
    pipeline = pipeline_of(lambda: ON_DISK["folder"].read(url))
    return DistributedIterator(pipeline, ["data", "label"], ragged="data", **{"actors": 0, **options})


@pytest.fixture
def folder(store, tmp_path):
    return store.put_folder(written("folder", tmp_path, DATA), "folder")


@pytest.mark.parametrize(
    ("scheme", "name"), [*((scheme, "tar") for scheme in SCHEMES), ("s3", "folder"), ("s3", "parquet")]
)
def test_errors_and_cut_connections_give_the_same_bytes(scheme, name, store, tmp_path):
    store.put_folder(written(name, tmp_path, DATA), name)
    store.error_rate = store.cut_rate = 0.15
    store.before = lambda *request: not store.refused and 500  # Few requests may all be lucky.
    url = f"{store.root(scheme)}/{name}" + "/part-{000..002}.tar" * (scheme == "http")
    program = open_program(lambda: ON_DISK[name].read(url))
    assert pairs(read_program(program)) == DATA
    assert store.refused


@pytest.mark.parametrize(
    ("scheme", "name"),
    [("s3", "tar"), ("s3", "tar.gz"), ("az", "parquet"), ("hf", "tfrecord"), ("http", "tar")],
)
def test_a_stream_is_the_same_under_errors_and_on_a_full_disk(scheme, name, store, tmp_path, monkeypatch):
    store.put_folder(written(name, tmp_path, DATA), name)
    url = f"{store.root(scheme)}/{name}" + "/part-{000..002}.tar?sig=signed" * (scheme == "http")
    if scheme == "http":
        store.before = lambda method, key, query, headers: "sig" not in query and 403

    def define():
        return ON_DISK[name].read(url, streaming=True, random_shuffle=True)

    undisturbed = run(define)
    store.error_rate = store.cut_rate = 0.15
    monkeypatch.setattr(caching, "_new_draft", lambda *place: (os.open("/dev/full", os.O_RDWR), ""))
    assert run(define) == undisturbed and sorted(sample for _, sample in undisturbed[0]) == sorted(DATA)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_whole_file_that_is_cut_short_is_fetched_again(scheme, store):
    store.put("a", b"content")

    def cut_twice(*request):
        store.cut_rate = float(sum(request.size > 0 for request in store.log) < 2)

    store.before = cut_twice
    assert Remote().read_whole(f"{store.root(scheme)}/a").tobytes() == b"content"
    assert sum(request.size > 0 for request in store.log) == 3


@pytest.mark.parametrize(("scheme", "status"), [("s3", 503), ("az", None), ("hf", 429), ("http", None)])
def test_an_outage_is_waited_out_with_a_notice(scheme, status, store, monkeypatch, caplog):
    monkeypatch.setattr(patience, "_NOTICE_AFTER", 0)
    monkeypatch.setattr(patience, "_noticed_at", float("-inf"))
    store.put("a", b"content")
    file = locate_one(f"{store.root(scheme)}/a", "file")
    store.outage(600, status=status)
    threading.Thread(target=end_once_noticed, args=[store, caplog], daemon=True).start()
    assert file.head() == b"content"
    assert f"Waiting for {file.path}: the " in caplog.text and "for up to 300 s" in caplog.text


def end_once_noticed(store, caplog):
    while "Waiting" not in caplog.text:
        time.sleep(0.02)
    store.outage(0)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (503, "503 SlowDown, for .* s.*raise the iterator's `timeout`"),
        (403, "403.*credentials"),
        (400, "400"),
    ],
)
def test_lasting_errors_are_raised_and_never_replaced(status, message, store, folder):
    with loader(folder, on_error="replace", timeout=0.5 if status == 503 else 300) as batches:
        store.reset_counts()
        store.before = lambda *request: status
        with pytest.raises(DatasetError, match=f"s3://data/folder/00/000.*{message}"):
            next(iter(batches))
    assert (sum(request.key.endswith("0000.jpg") for request in store.log) > 1) == (status == 503)


@pytest.mark.parametrize("scheme", ["s3", "http"])
@pytest.mark.parametrize("fault", ["is silent", "is refused"])
def test_a_server_that_does_not_answer(scheme, fault, store, monkeypatch):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if fault == "is silent":
            port.listen()
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://127.0.0.1:{port.getsockname()[1]}")
        with patience.Patience(0.2).in_use(), pytest.raises(DatasetError, match=fault):
            locate_one("s3://data/a" if scheme == "s3" else f"{endpoint}/a", "file")


def test_closing_and_other_errors_do_not_sit_out_an_outage(store, folder):
    file, asked = locate_one(f"{folder}/00/0000.jpg", "file"), threading.Event()
    with loader(folder, timeout=3600, prefetch=4) as batches:
        store.before = lambda method, key, query, headers: key >= "folder/00/0001" and (asked.set() or 503)
        next(iter(batches))
        assert asked.wait(30)
    store.outage(3600)
    with patience.Patience(3600).in_use(), pytest.raises(ZeroDivisionError):
        overlapped(lambda work: work(), [file.head, lambda: 1 / 0])
    assert patience.longest_wait() is None


def test_a_process_exits_during_an_outage(store):
    store.outage(3600)
    program = """
import concurrent.futures, time
from raydali.sources.storage import locations, patience
def read():
    with patience.Patience(3600).in_use():
        locations.look_up("s3://data/a")
concurrent.futures.ThreadPoolExecutor().submit(read)
while not (wait := patience.longest_wait()) or "503" not in wait[1]:
    time.sleep(0.01)
print(wait[1])
"""
    assert "Waiting for s3://data/a" in run_python("-c", program)
