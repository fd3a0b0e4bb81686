"""`raydali index`, and what readers fetch without streaming."""

import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raydali import data, fn
from raydali.cli.main import main
from raydali.errors import DatasetError
from support import formats
from support.containers import tar_bytes, write
from support.formats import FORMATS, _tar
from support.streams import of_shards, put_shards, run

SAMPLES = formats.samples(60)


def reader(name, root, **arguments):
    return lambda: FORMATS[name].read(root, **arguments)


@pytest.mark.parametrize("name", ["tar", "tar.gz", "tfrecord", "recordio"])
def test_no_node_walks_a_shard_that_has_an_index_beside_it(name, store, tmp_path, command):
    url = store.put_folder(root := formats.written(name, tmp_path, SAMPLES), "set")
    report = command("index", url, "--json").json
    assert (report["shards"], report["samples"], report["folders"]) == (3, 60, [f"{url}/.raydali-index"])
    store.reset_counts()
    program, local = formats.open_program(reader(name, url)), formats.open_program(reader(name, root))
    assert name == "tfrecord" or not [it for it in store.log if it.size and "/part-" in (it.key or "")]
    assert formats.pairs(formats.read_program(program)) == SAMPLES
    assert program.fingerprint(program.ordering()) == local.fingerprint(local.ordering())


def test_it_adds_only_what_is_new_and_never_serves_a_changed_shard(store, command):
    url, index = put_shards(store, ".tar", _tar, SAMPLES, [20, 20], counts=None), f"{store.url}/index"
    assert "2 of them new" in command("index", url, "--output", index).out
    put_shards(store, ".tar", _tar, SAMPLES[:20] + SAMPLES[:19:-1], [20, 20, 20], counts=None)
    with pytest.raises(DatasetError, match=r"does not cover .*0001.tar, or that has changed since"):
        formats.read(reader("tar", url, index=index))
    assert command("index", url, "--output", index, "--json").json["indexed"] == 2
    dataset = data.webdataset(url, index=index)
    assert [sample["jpg"] for sample in dataset] == [image for image, _ in SAMPLES[:20] + SAMPLES[:19:-1]]


def test_shards_of_one_name_size_and_time_are_told_apart(store, tmp_path, command):
    halves = [SAMPLES[:3], SAMPLES[3:7]]
    paths = [write(tmp_path / f"{n}/a.tar", _tar([(0, *it) for it in half])) for n, half in enumerate(halves)]
    for path in paths:
        os.utime(path, (0, 0))
    assert len({path.stat().st_size for path in paths}) == 1
    assert not command("index", *paths, "-o", tmp_path).status
    assert formats.pairs(formats.read(reader("tar", paths, index=tmp_path))) == SAMPLES[:7]


@pytest.mark.parametrize("streaming", [False, True])
def test_a_file_that_was_rewritten_with_its_size_and_time_is_not_read_by_its_index(
    streaming, tmp_path, command
):
    def put(samples):
        os.utime(path := write(tmp_path / "a.tar", _tar([(n, *it) for n, it in enumerate(samples)])), (0, 0))
        return path.stat().st_size

    size = put(SAMPLES[:30])
    assert not command("index", tmp_path).status
    assert put(SAMPLES[30:]) == size
    assert formats.pairs(formats.read(reader("tar", tmp_path, streaming=streaming))) == SAMPLES[30:]


def test_reports_hold_no_signature(store, tmp_path, command):
    put_shards(store, ".tar", _tar, SAMPLES, [3, 3], counts=None)
    store.before = lambda method, key, query, headers: query.get("sig") != "confidential" and 403
    url = f"{store.root('http')}/set/{{0000..0001}}.tar?sig=confidential"
    for outcome in command("index", url, "-o", tmp_path, "--json"), command("scan", url, "--json"):
        assert outcome.json["samples"] == 6 and "confidential" not in outcome.out + outcome.err


def test_a_split_takes_the_names_from_the_index(store, command):
    url = put_shards(store, ".tar", _tar, SAMPLES, [20, 20, 20], counts=None)
    assert not command("index", url).status
    dataset = data.webdataset(url)
    store.reset_counts()
    names = [name for part in dataset.split([0.5, 0.5]) for name in part.column("name")]
    assert sorted(map(int, names)) == list(range(60)) and not of_shards(store, ".tar")


def test_a_damaged_index_is_an_error_that_force_mends(store, tmp_path, command):
    root = formats.written("tar", tmp_path, SAMPLES)
    assert not command("index", root).status
    for path in (root / ".raydali-index").glob("*.records.npz"):
        content = bytearray(path.read_bytes())
        content[70] ^= 0xFF
        path.write_bytes(content)
    with pytest.raises(DatasetError, match=r"records.npz: it is missing or damaged.*--force"):
        formats.read(reader("tar", root))
    assert command("index", root, "--force", "--json").json["indexed"] == 3
    assert formats.pairs(formats.read(reader("tar", root))) == SAMPLES


def test_what_was_indexed_before_a_bad_shard_is_kept(store, tmp_path, command):
    root = formats.written("tar", tmp_path, SAMPLES)
    os.truncate(root / "part-002.tar", 3000)
    outcome = command("index", root)
    assert outcome.status == 1 and "part-002.tar: it is truncated" in outcome.err
    os.remove(root / "part-002.tar")
    assert command("index", root, "--json").json["indexed"] == 0


def test_the_manifest_keeps_up_with_the_work_in_case_it_is_killed(store, command, monkeypatch):
    monkeypatch.setattr("raydali.cli.index._SAVE_SECONDS", 0)
    url, saved = put_shards(store, ".tar", _tar, SAMPLES, [40, 20], counts=None), threading.Event()
    waits = []

    def hold_the_last_shard(method, key, query, headers):
        if key == "set/.raydali-index/manifest.json" and any(it.endswith(".npz") for it in [*store.objects]):
            saved.set()
        if method == "GET" and key == "set/0001.tar":
            waits.append(saved.wait(10))

    store.before = hold_the_last_shard
    assert command("index", url, "--json").json["samples"] == 60
    assert waits and all(waits)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "members", [["left.jpg"], ["left.jpg", "right.jpg"], ["left.jpg", "right.jpg", "cls"]]
)
def test_an_index_changes_no_reading_of_dotted_members(members, streaming, store, command):
    def encode(rows):
        return tar_bytes((f"{n}.{ext}", b"%d" % (n + len(ext))) for n, *_ in rows for ext in members)

    def read(ext):
        found = formats.read(lambda: fn.readers.webdataset(paths=url, ext=ext, streaming=streaming))
        return [[sample.tobytes() for sample in output] for output in found]

    url = put_shards(store, ".tar", encode, SAMPLES, [25, 35], counts=None)
    expected = read(["jpg"]), read(members), list(data.webdataset(url))
    assert not command("index", url).status
    assert (read(["jpg"]), read(members), list(data.webdataset(url))) == expected
    store.reset_counts()
    formats.open_program(lambda: fn.readers.webdataset(paths=url, ext=members, streaming=True))
    assert not of_shards(store, ".npz")  # The counts serve a reader that takes the members by their names.


def test_runs_that_overlap_and_force_keep_each_others_shards(store, command):
    urls = [put_shards(store, ".tar", _tar, SAMPLES, [20, 40], name, None) for name in ("train", "val")]
    index, is_held, has_ended = f"{store.url}/index", threading.Event(), threading.Event()

    def hold_the_first_manifest(method, key, query, headers):
        if (method, key) == ("PUT", "index/manifest.json") and not is_held.is_set() and has_parts():
            is_held.set()
            has_ended.wait(60)

    def has_parts():
        return sum(key.endswith(".npz") for key in [*store.objects]) == 4

    store.before = hold_the_first_manifest
    with ThreadPoolExecutor(1) as other:
        first = other.submit(main, ["index", urls[0], "-o", index])
        assert is_held.wait(60) and not main(["index", urls[1], "-o", index])
        has_ended.set()
        assert not first.result()
    for damage in (None, b"{"):
        assert [len(data.webdataset(url, index=index)) for url in urls] == [60, 60]
        if damage:
            store.put("index/manifest.json", damage)
        assert not command("index", urls[0], "-o", index, "--force").status
    assert [len(data.webdataset(url, index=index)) for url in urls] == [60, 60]


def test_a_glob_passes_over_the_index(store, command):
    url = put_shards(store, ".tar", _tar, SAMPLES, [25, 35], counts=None)
    assert not command("index", url).status
    assert formats.pairs(formats.read(reader("tar", f"{url}/**/*"))) == SAMPLES


def test_other_formats_need_no_index(tmp_path, command):
    outcome = command("index", formats.written("numpy", tmp_path, SAMPLES[:3]))
    assert outcome.status == 1 and "need no index" in outcome.err


@pytest.mark.usefixtures("shared_ray")
def test_the_cluster_indexes_and_an_actor_streams(store, tmp_path, command):
    report = command("index", formats.written("tfrecord", tmp_path, SAMPLES), "--json").json
    assert report["on_cluster"] and report["samples"] == 60
    define = reader("tar", put_shards(store, ".tar", _tar, SAMPLES, [25, 35]), streaming=True)
    assert run(define, actors=1) == run(define)


def test_a_samples_members_and_its_neighbours_come_by_one_request(store):
    samples = formats.samples(40, sizes=(30_000, 40_000))
    program = formats.open_program(reader("tar", put_shards(store, ".tar", _tar, samples, [40])))
    store.reset_counts()
    wanted = [31, 3, 4, 5, 20, 4]
    assert formats.pairs(formats.read_program(program, wanted)) == [samples[n] for n in wanted]
    assert store.requests == 3 and store.bytes_sent < 5 * 42_000


def test_parquet_fetches_only_the_columns_and_row_groups_of_a_batch(store):
    images = [np.random.default_rng(n).bytes(10_000) for n in range(400)]
    table = pa.table({"image": images, "other": images[::-1], "label": range(400)})
    pq.write_table(table, file := io.BytesIO(), row_group_size=20)
    url = store.put("set/a.parquet", file.getvalue())
    program = formats.open_program(lambda: fn.readers.parquet(path=url, columns=["image", "label"]))
    assert len(of_shards(store, ".parquet")) == 1
    store.reset_counts()
    assert formats.pairs(formats.read_program(program, [0, 399])) == [(images[0], 0), (images[399], 399)]
    assert store.bytes_sent < 1.1 * 2 * 20 * 10_000
