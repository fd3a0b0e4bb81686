"""The disk cache, the indexes in it, and the order for data that does not fit."""

import errno
import fcntl
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydali import fn
from raydali.errors import DatasetError
from raydali.order.blocks import Blocks
from raydali.order.ordering import Ordering
from raydali.order.schedule import Step
from raydali.order.shards import Shards
from raydali.order.windows import Windows
from raydali.pipeline import program_of
from raydali.sources.storage import cache as caching
from raydali.sources.storage import overflow
from raydali.sources.storage.cache import Cache
from raydali.sources.storage.remote import overlapped
from raydali.sources.storage.sharing import is_shared, share_arrays
from raydali.sources.tables.files import Rows
from support import containers as c
from support.formats import CONTAINERS, open_program, pairs, pipeline_of, read, read_program, samples, written

DATA = samples(12)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def entries(folder):
    return {path: path.stat().st_ino for path in folder.iterdir() if path.is_file()}


def test_processes_that_start_together_make_an_entry_once(tmp_path):
    context = multiprocessing.get_context("fork")
    start = context.Barrier(4)

    def write(out, limit):
        (tmp_path / str(os.getpid())).touch()
        out.write(b"half")
        out.flush()
        time.sleep(0.2)
        out.write(b" and half")

    def rank():
        start.wait()
        with Cache("blocks").open("key", write) as file:
            assert file.read() == b"half and half"

    ranks = [context.Process(target=rank) for _ in range(4)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0] * 4
    assert len(list(tmp_path.iterdir())) == 1


def test_a_writer_that_is_killed_leaves_neither_a_lock_nor_half_an_entry():
    def die(out, limit):
        out.write(b"half")
        out.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    writer = multiprocessing.get_context("fork").Process(target=Cache("blocks").open, args=("key", die))
    writer.start()
    writer.join()
    with Cache("blocks").open("key", lambda out, limit: out.write(b"whole")) as file:
        assert (writer.exitcode, file.read()) == (-signal.SIGKILL, b"whole")


def test_a_killed_writers_draft_is_cleared_away_but_not_one_that_another_node_is_writing(cache):
    drafts, lock = Path(Cache("blocks").folder(), "drafts"), Cache.name("key")[:3]
    dead, busy, old = (drafts / f"{lock}.{node}.0" for node in (caching._node(), "busy", "gone"))
    for draft in (dead, busy, old):
        draft.touch()
    os.utime(old, (0, 0))
    Cache("blocks").open("key", lambda out, limit: out.write(b"whole")).close()
    assert list(drafts.iterdir()) == [busy]


@pytest.mark.parametrize("error", [None, errno.ENOLCK, errno.ENOSYS])
def test_writers_whose_locks_do_not_meet_each_get_a_whole_entry(error, monkeypatch):
    def flock(descriptor, operation):
        if error:
            raise OSError(error, os.strerror(error))

    monkeypatch.setattr(fcntl, "flock", flock)
    meeting = threading.Barrier(3)

    def entry(letter):
        def write(out, limit):
            for _ in range(3):
                out.write(letter * 5)
                out.flush()
                meeting.wait(30)

        with Cache("blocks").open("key", write) as file:
            return file.read()

    found = overlapped(entry, [b"a", b"b", b"c"])
    assert found == [letter * 15 for letter in (b"a", b"b", b"c")]
    with Cache("blocks").open("key", None) as file:
        assert file.read() in found


@pytest.mark.parametrize("name", ["tar.gz", "parquet"])
@pytest.mark.parametrize("lacking", ["room for data", "room for folders"])
def test_a_full_disk_gives_the_same_bytes(name, lacking, store, tmp_path, cache, monkeypatch, caplog):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    url = store.put_folder(written(name, tmp_path, DATA), name)
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=0))
        if lacking == "room for data":
            patch.setattr(caching, "_new_draft", lambda *place: (os.open("/dev/full", os.O_RDWR), ""))
        else:
            patch.setattr(os, "makedirs", full)
        program = open_program(lambda: CONTAINERS[name].read(url))
        assert pairs(read_program(program)) == DATA
        store.reset_counts()
        assert pairs(read_program(program)) == DATA and not store.requests
    assert caplog.text.count("is full") == 1
    assert not [path for section in cache.iterdir() for path in entries(section)]


def test_what_overflows_into_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(overflow, "limit", lambda: 250)
    files = [overflow.add(f"entry {n}", lambda out, n=n: out.write(bytes([n]) * 100)) for n in range(3)]
    assert [overflow.find(f"entry {n}") is not None for n in range(3)] == [False, True, True]
    assert [file.read() for file in files] == [bytes([n]) * 100 for n in range(3)]


def test_an_index_is_built_once_and_again_when_its_file_changes_or_it_is_damaged(tmp_path, cache):
    def define():
        return CONTAINERS["tar"].read(tmp_path)

    written("tar", tmp_path, DATA)
    open_program(define)
    before = entries(cache / "indexes")
    assert pairs(read(define)) == DATA
    assert entries(cache / "indexes") == before and len(before) == 3
    for path, size in zip(before, (0, 10, 300), strict=True):
        os.truncate(path, size)
    assert pairs(read(define)) == DATA
    written("tar", tmp_path, DATA[::-1])
    assert pairs(read(define)) == DATA[::-1]


def test_without_a_writable_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("RAYDALI_CACHE", str(c.write(tmp_path / "file", b"") / "cache"))
    assert pairs(read(lambda: CONTAINERS["tar"].read(written("tar", tmp_path / "a", DATA)))) == DATA
    assert "indexed at every start" in caplog.text
    with pytest.raises(DatasetError, match=r"Cannot write to the cache .* Set RAYDALI_CACHE"):
        read(lambda: CONTAINERS["tar.gz"].read(written("tar.gz", tmp_path / "b", DATA)))


@pytest.mark.parametrize("name", ["tar.gz", "parquet"])
def test_blocks_that_are_removed_or_cut_are_unpacked_again(name, tmp_path, cache):
    program = open_program(lambda: CONTAINERS[name].read(written(name, tmp_path, DATA)))
    read_program(program)
    first, second, *_ = entries(cache / "blocks")
    first.unlink()
    os.truncate(second, 70)
    assert pairs(read_program(program)) == DATA


@pytest.mark.parametrize("name", ["tar.gz", "parquet", "feather"])
def test_damage_in_the_cache_is_never_served(name, tmp_path, cache):
    data, rng = samples(9, sizes=(1, 9000)), np.random.default_rng(0)
    written(name, tmp_path, data)
    program = open_program(lambda: CONTAINERS[name].read(tmp_path))
    for turn in range(30):
        read_program(program)
        sound = {path: path.read_bytes() for section in cache.iterdir() for path in entries(section)}
        sound = {path: content for path, content in sound.items() if content}
        for path, content in sound.items():
            damaged = bytearray(content)
            damaged[rng.integers(len(content) * (turn % 2) * 99 // 100, len(content))] ^= 1 << turn % 8
            another = list(sound.values())[rng.integers(len(sound))] if "blocks" in path.parts else b""
            path.write_bytes({0: bytes(len(content)), 1: another}.get(turn % 10, damaged))
        if turn % 3 == 0:
            program = open_program(lambda: CONTAINERS[name].read(tmp_path))
        assert pairs(read_program(program)) == data


def test_sound_blocks_are_not_unpacked_again(tmp_path, cache):
    data = samples(9, sizes=(1, 2_500_000))
    program = open_program(lambda: CONTAINERS["tar.gz"].read(written("tar.gz", tmp_path, data)))
    for shard in tmp_path.iterdir():
        shard.unlink()
    assert pairs(read_program(program)) == data


def test_a_damaged_mapped_index_is_written_again(cache):
    holders = [SimpleNamespace(index=np.arange(1 << 20)) for _ in range(2)]
    share_arrays(holders[0])
    with min(entries(cache / "mapped")).open("r+b") as file:
        file.write(b"damage")
    share_arrays(holders[1])
    assert is_shared(holders[1].index) and (holders[1].index == np.arange(1 << 20)).all()


@pytest.mark.parametrize(
    ("value", "message"), [("1k", "more than the cache's limit of 1,024"), ("lots", "a size such as")]
)
def test_limits_that_cannot_work(tmp_path, monkeypatch, value, message):
    monkeypatch.setenv("RAYDALI_CACHE_LIMIT", value)
    with pytest.raises(DatasetError, match=message):
        read(lambda: CONTAINERS["tar.gz"].read(written("tar.gz", tmp_path, DATA)))


@pytest.fixture
def too_large(tmp_path, monkeypatch):
    """Twenty row groups of 100 kB, and a cache for six."""
    rows = np.arange(10_000).repeat(25).reshape(-1, 25)
    pq.write_table(
        pa.table({"x": rows.tolist()}), tmp_path / "a.parquet", row_group_size=500, use_dictionary=False
    )
    monkeypatch.setenv("RAYDALI_CACHE_LIMIT", "700k")
    return lambda **order: pipeline_of(lambda: fn.readers.parquet(path=tmp_path, columns="x", **order), 20)


def test_a_cache_that_thrashes_says_so_and_keeps_to_its_limit(too_large, cache, caplog):
    program = program_of(too_large(random_shuffle=True))
    assert "will thrash" in caplog.text and "shuffle_window" in caplog.text
    # An iterator reads as many steps at once as its load allows, and so wastes more or less.
    for indices in program.ordering().indices(0, 0, np.arange(60)).reshape(-1, 1):
        assert read_program(program, indices)[0][0][0] == indices[0]
    assert "is thrashing" in caplog.text
    assert 0 < sum(path.stat().st_size for path in entries(cache / "blocks")) <= 700 << 10


def test_a_window_that_fits_unpacks_each_block_once(too_large, caplog, monkeypatch):
    unpacked, unpack = [], Rows.unpack
    monkeypatch.setattr(
        Rows, "unpack", lambda rows, *rest: unpacked.append(rows.groups[0]) or unpack(rows, *rest)
    )
    program = program_of(too_large(shuffle_window=1000))
    order = program.ordering().indices(0, 0, np.arange(10_000))
    for indices in order.reshape(-1, 250):
        assert [row[0] for row in read_program(program, indices)[0]] == indices.tolist()
    assert sorted(unpacked) == list(range(20))
    assert not caplog.text


@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.integers(1, 200), st.integers(0, 3))
def test_windows_are_a_permutation_that_keeps_to_a_few_blocks(sizes, window, epoch):
    blocks, length = np.cumsum([0, *sizes]), sum(sizes)
    ordering = Ordering(length, True, windows=(windows := Windows(window, Blocks(blocks))))
    order = ordering.indices(1, epoch, np.arange(length))
    assert sorted(order) == list(range(length))
    for position in (0, length // 2, length - 1):
        assert ordering.indices(1, epoch, np.array([position + length])) == order[position]
        inside = order[windows.span(1, epoch, position)]
        assert len(set(blocks.searchsorted(inside, "right"))) <= windows.blocks_each
        assert ordering.substitute(1, epoch, position, 1) in inside


def test_dalis_shards_keep_to_the_window():
    ordering = Ordering(1000, True, windows=Windows(100, Blocks(np.arange(0, 1001, 50))))
    indices = Shards(ordering, first=1, count=2).request(Step(3, 0), 100, 0).indices
    assert len(set(indices // 50)) == 2


def test_the_windowed_order_is_a_stored_format():
    ordering = Ordering(12, True, windows=Windows.over(5, 12, np.array([0, 2, 5, 9, 12])))
    assert [ordering.indices(7, epoch, np.arange(12)).tolist() for epoch in (0, 1)] == [
        [10, 1, 9, 0, 11, 4, 2, 6, 8, 5, 7, 3],
        [4, 2, 3, 1, 0, 7, 11, 9, 8, 5, 10, 6],
    ]
    assert ordering.description == {
        "length": 12,
        "shuffle": True,
        "weights": None,
        "shuffle_window": 5,
        "blocks": "913e087596d52cc3c7b4cc1c8f06c55a",
    }


def test_fingerprints_are_a_stored_format(tmp_path):
    data = [(bytes(size), size) for size in range(1, 7)]
    programs = {
        name: open_program(lambda n=name: CONTAINERS[n].read(written(n, tmp_path / n, data)))
        for name in ("caffe", "tar", "tfrecord", "recordio", "parquet")
    }
    assert {name: program.fingerprint(program.ordering())["names"] for name, program in programs.items()} == {
        "caffe": "fe7e11d649fd572b7105be1de133821e",
        "tar": "0aef0cc88118c53884b39c75b36ecf39",
        "tfrecord": "3a7c06cc2b0de17ec16d1319469e3e78",
        "recordio": "f577b841d6ed61bbe0390242f733cbf2",
        "parquet": "2e30faa713d0847e238a30a6c185a9b5",
    }
