"""streaming=True: the right samples in every format, and what is fetched for them."""

import gzip
import io
import json
import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import raydali
from raydali import data, fn
from raydali.errors import ArgumentError, DatasetError, StateError
from raydali.order.schedule import Step, rank_schedule
from raydali.sources.storage import segments
from raydali.sources.storage.cache import Cache
from raydali.sources.storage.patience import Patience, StoppedError
from raydali.sources.storage.ragged import host_bytes
from support import containers as c
from support import formats
from support.formats import CONTAINERS, FORMATS, _arrow, _parquet, _recordio, _tar, _tfrecord
from support.mds import write_mds
from support.streams import assert_whole, of_shards, put_counts, put_shards, run

SHARDED = [name for name in CONTAINERS if name not in ("caffe", "caffe2", "lmdb")]
SAMPLES = formats.samples(500)
SIZES = [130, 70, 1, 200, 99]


def streamed(name, root, **arguments):
    return lambda: FORMATS[name].read(root, streaming=True, **arguments)


def fields_of(dataset, names=("image", "label"), **arguments):
    return lambda: fn.readers.dataset(source=dataset, fields=names, **{"streaming": True} | arguments)


def in_groups(rows):
    pq.write_table(formats._table(rows), file := io.BytesIO(), row_group_size=50, use_dictionary=False)
    return file.getvalue()


@pytest.fixture(scope="module")
def large():
    """Of the size of small photographs, and 100 MB in all."""
    noise = np.random.default_rng(0).bytes(200_000)
    return [(noise[n : n + 20_000 + n * 7919 % 40_000], n) for n in range(2560)]


@pytest.mark.parametrize("name", [name for name in FORMATS if FORMATS[name].has_labels])
def test_every_reader_streams(name, tmp_path):
    define = streamed(name, formats.written(name, tmp_path, SAMPLES[:200]))
    found = [row for rank in range(2) for row in run(define, rank, 2, 50)[0]]
    assert_whole(found, SAMPLES[:200])
    assert found != sorted(found)


@pytest.mark.parametrize("name", SHARDED)
def test_an_index_changes_neither_order_nor_state(name, store, tmp_path, command):
    root = formats.written(name, tmp_path / "set", SAMPLES)
    url = store.put_folder(root, "set")
    head, state = run(streamed(name, url), batch_size=100, steps=2)
    assert command("index", url, "-o", tmp_path / "index", "--json").json["samples"] == 500
    indexed = streamed(name, url, index=tmp_path / "index")
    assert run(indexed, batch_size=100, steps=2) == (head, state)
    assert_whole(head + [row for rank in range(2) for row in run(indexed, rank, 2, 70, state)[0]], SAMPLES)
    assert run(streamed(name, root), batch_size=100, steps=2) == (head, state)


COUNTS = {
    "_info.json": lambda names: {"splits": {"train": {"filenames": names, "shard_lengths": SIZES}}},
    "info.json": lambda names: {"splits": {"val": {"filenames": names, "shard_lengths": SIZES}}},
    "sizes.json": lambda names: dict(zip(names, SIZES, strict=True)),
    "index.json": lambda names: {
        "shardlist": [{"url": name, "nsamples": size} for name, size in zip(names, SIZES, strict=True)]
    },
}


@pytest.mark.parametrize("counts", [*COUNTS, "*_stats.json"])
def test_tars_are_opened_by_the_counts_beside_them(counts, store, caplog):
    url = put_shards(store, ".tar", _tar, SAMPLES, SIZES, counts=None)
    store.put("set/index.json", b'{"of": "something else"}')
    if counts in COUNTS:
        store.put(f"set/{counts}", json.dumps(COUNTS[counts]([f"{n:04}.tar" for n in range(5)])).encode())
    for number, size in enumerate(() if counts in COUNTS else SIZES):
        store.put(f"set/{number:04}_stats.json", json.dumps({"count": 1000, "successes": size}).encode())
    program = formats.open_program(streamed("tar", url))
    program.fingerprint(program.ordering())
    assert program.length == 500 and not of_shards(store, ".tar") and not caplog.text
    assert formats.pairs(formats.read_program(pickle.loads(pickle.dumps(program)))) == SAMPLES


@pytest.mark.parametrize("name", ["tfrecord", "arrow"])
def test_dataset_info_gives_counts(name, store):
    firsts = np.cumsum([0, *SIZES])
    for n in range(5):
        rows = [(0, *sample) for sample in SAMPLES[firsts[n] : firsts[n + 1]]]
        if name == "tfrecord":
            store.put(f"set/photos-train.tfrecord-{n:05}-of-00005", _tfrecord(rows))
            splits = [{"name": "train", "shardLengths": list(map(str, SIZES))}]
        else:
            store.put(f"set/photos-train-{n:05}-of-00005.arrow", _arrow(rows))
            splits = {"train": {"name": "train", "shard_lengths": SIZES}}
    store.put("set/dataset_info.json", json.dumps({"splits": splits}).encode())
    program = formats.open_program(streamed(name, f"{store.url}/set"))
    assert not [it for it in store.log if it.size and "-of-" in (it.key or "") and "00000-of" not in it.key]
    assert formats.pairs(formats.read_program(program)) == SAMPLES


def test_dalis_indexes_spare_the_walk(store, large, tmp_path):
    url = put_shards(store, ".tfrecord", _tfrecord, large, [100] * 3, counts=None)
    for shard in range(3):
        sizes = [len(_tfrecord([(0, *sample)])) for sample in large[100 * shard :][:100]]
        lines = (f"{end - size} {size}\n" for end, size in zip(np.cumsum(sizes), sizes, strict=True))
        (tmp_path / f"{shard}.idx").write_text("".join(lines))
    program = formats.open_program(streamed("tfrecord", url, index_path=tmp_path))
    assert sum(it.size for it in store.log if it.key != "set/0000.tfrecord") < 100_000
    assert formats.pairs(formats.read_program(program)) == large[:300]


@pytest.mark.parametrize("scheme", ["gs", "az", "hf", "http"])
def test_every_kind_of_store_streams(scheme, store, tmp_path, command, caplog):
    put_shards(store, ".tar", _tar, SAMPLES, SIZES)
    shards = f"{store.root(scheme)}/set/{{0000..0004}}.tar"
    assert formats.pairs(formats.read(streamed("tar", shards))) == SAMPLES and not caplog.text
    assert not command("index", shards, "-o", tmp_path).status
    assert formats.pairs(formats.read(streamed("tar", shards, index=tmp_path))) == SAMPLES


def test_shards_without_counts_are_counted_with_a_warning(store, caplog):
    url = put_shards(store, ".tar", _tar, SAMPLES, SIZES, counts=None)
    assert_whole(run(streamed("tar", url), batch_size=100)[0], SAMPLES)
    assert "raydali index" in caplog.text


@pytest.mark.parametrize("stated", [1, 128, 199, 201, 5000])
@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("tar", _tar),
        ("tar.gz", lambda rows: gzip.compress(_tar(rows), 1)),
        ("tfrecord", _tfrecord),
        ("arrow", _arrow),
    ],
)
def test_a_wrong_count_is_an_error(name, encode, stated, store):
    url = put_shards(store, f".{name}", encode, SAMPLES, [100, 200])
    put_counts(store, [f"0000.{name}", f"0001.{name}"], [100, stated])
    with pytest.raises(
        DatasetError, match=rf"0001.{name}: it holds 200 samples, but .*_info.json says {stated:,}"
    ):
        formats.read(streamed(name, url))


def test_a_wrong_count_is_an_error_for_a_dataset_that_is_not_streamed(store):
    url = put_shards(store, ".tar", _tar, SAMPLES, [100, 200])
    put_counts(store, ["0000.tar", "0001.tar"], [100, 150])
    with pytest.raises(DatasetError, match="it holds 200 samples, but a file beside it says 150"):
        formats.read(fields_of(data.webdataset(url), ["jpg", "cls"], streaming=False))


@pytest.mark.parametrize("stated", [50, 150])
def test_a_wrong_count_is_an_error_when_a_column_is_read_alone(stated, store):
    """The filter leaves nothing of that shard, so no reader would come to its end."""
    url = put_shards(store, ".arrow", _arrow, SAMPLES, [100, 200])
    put_counts(store, ["0000.arrow", "0001.arrow"], [stated, 200])
    with pytest.raises(DatasetError, match=rf"0000.arrow: it holds 100 samples, but .* says {stated}"):
        data.arrow(url).filter(pc.field("label") > 0)


@pytest.mark.parametrize("scheme", ["s3", "hf", "http"])
def test_counts_that_were_mended_are_not_taken_from_the_cache(scheme, store):
    put_shards(store, ".tar", _tar, SAMPLES, SIZES, counts=None)
    define = streamed("tar", f"{store.root(scheme)}/set/{{0000..0004}}.tar")
    for sizes in [7] * 5, SIZES:
        for number, size in enumerate(sizes):
            store.put(f"set/{number:04}_stats.json", json.dumps({"successes": size}).encode())
        assert formats.open_program(define).length == sum(sizes)
    store.reset_counts()
    assert formats.open_program(define).length == 500
    assert scheme == "http" or len(of_shards(store, "_stats.json")) == 1


def odd_archives(rows):
    members = [it for n, image, label in rows for it in ((f"{n}.jpg", image), (f"{n}.cls", b"%d" % label))]
    return {
        "images first": members[::2] + members[1::2],
        "one label last": members[:201] + members[202:] + members[201:202],
        "notes": [("README.md", b"-"), *members[:300], ("._1.jpg", b"-"), ("LICENSE", b"-"), *members[300:]],
        "one name": [(f"a.{name[-3:]}", content) for name, content in members],
    }


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("kind", odd_archives([]))
def test_members_may_lie_anywhere(kind, is_indexed, store, tmp_path, command):
    url = put_shards(store, ".tar", lambda rows: c.tar_bytes(odd_archives(rows)[kind]), SAMPLES, [250, 250])
    index = {"index": tmp_path} if is_indexed and not command("index", url, "-o", tmp_path).status else {}
    assert bool(index) == is_indexed
    assert_whole(run(streamed("tar", url, **index), batch_size=100)[0], SAMPLES)


def test_a_missing_member_is_an_error_unless_the_reader_allows_it(store):
    def lacking(rows):
        members = [it for n, image, _ in rows for it in ((f"{n}.jpg", image), (f"{n}.cls", b"0"))]
        return c.tar_bytes(member for member in members if member[0] != "170.cls")

    url = put_shards(store, ".tar", lacking, SAMPLES, [100, 100])
    with pytest.raises(DatasetError, match=r"0001.tar: the sample '170' has no 'cls' member"):
        formats.read(streamed("tar", url))
    assert len(formats.read(streamed("tar", url, missing_component_behavior="skip"))[0]) == 199
    labels = formats.read(streamed("tar", url, missing_component_behavior="empty"))[1]
    assert [n for n, label in enumerate(labels) if not len(label)] == [170]


@pytest.mark.parametrize(("name", "encode"), [("tar", _tar), ("tfrecord", _tfrecord)])
def test_a_truncated_shard_is_named(name, encode, store):
    url = put_shards(store, f".{name}", encode, SAMPLES, [100, 200])
    store.put(f"set/0001.{name}", store.objects[f"set/0001.{name}"].data[:30_001])
    with pytest.raises(DatasetError, match=f"0001.{name}: it is truncated"):
        formats.read(streamed(name, url))


@pytest.mark.parametrize(("name", "encode"), [("tar", _tar), ("parquet", in_groups)])
def test_four_ranks_fetch_each_byte_about_once_in_large_requests(name, encode, store, large):
    url = put_shards(store, f".{name}", encode, large, [330, 310] * 4)
    size = sum(len(stored.data) for stored in store.objects.values())
    found = [row for rank in range(4) for row in run(streamed(name, url), rank, 4, 64)[0]]
    assert_whole(found, large)
    assert store.bytes_sent < 1.2 * size
    assert store.bytes_sent > 1e6 * len(of_shards(store, name))


@pytest.mark.parametrize(
    ("name", "encode"), [("tar.gz", lambda rows: gzip.compress(_tar(rows), 0)), ("arrow", _arrow)]
)
def test_shards_that_are_unpacked_whole_come_once_in_large_requests(name, encode, store, large):
    url = put_shards(store, f".{name}", encode, large, [300, 300])
    assert formats.pairs(formats.read(streamed(name, url))) == large[:600]
    assert (
        1e6 * len(of_shards(store, name))
        < store.bytes_sent
        < 1.01 * sum(len(it.data) for it in store.objects.values())
    )


def test_with_an_index_ranks_enter_one_archive_anywhere(store, large, tmp_path, command):
    url = put_shards(store, ".tar", _tar, large, [2560], counts=None)
    assert not command("index", url, "-o", tmp_path).status
    store.reset_counts()
    found = [row for rank in range(4) for row in run(streamed("tar", url, index=tmp_path), rank, 4, 64)[0]]
    assert_whole(found, large)
    assert store.bytes_sent < 1.2 * len(store.objects["set/0000.tar"].data)


def test_the_first_batch_fetches_only_the_fronts_of_shards(store, large):
    url = put_shards(store, ".tar", _tar, large, [640] * 4)
    program = formats.open_program(streamed("tar", url, tracks=4))
    formats.read_program(program, program.ordering().indices(0, 0, np.arange(8)))
    assert store.bytes_sent <= 4 * (4 << 20)


@pytest.mark.parametrize(("name", "encode"), [("tar", _tar), ("parquet", _parquet)])
def test_a_resume_on_other_ranks_fetches_no_finished_shard(name, encode, store, tmp_path, command):
    url = put_shards(store, f".{name}", encode, SAMPLES, [10] * 50)
    command("index", url, "-o", tmp_path)
    define = streamed(name, url, index=tmp_path)
    before = [run(define, rank, 4, 15, steps=5) for rank in range(4)]
    found = [row for rows, _ in before for row in rows]
    counts = np.bincount([index // 10 for index, _ in found], minlength=50)
    finished = {f"set/{n:04}.{name}" for n in np.flatnonzero(counts == 10)}
    assert len(finished) > 5
    store.reset_counts()
    found += [row for rank in range(5) for row in run(define, rank, 5, 8, before[0][1])[0]]
    assert_whole(found, SAMPLES)
    assert finished & {request.key for request in of_shards(store, name)} <= {
        "set/0000.parquet"
    }  # Its schema.


@pytest.mark.parametrize(("name", "encode"), [("tar", _tar), ("tfrecord", _tfrecord)])
def test_a_node_resumes_in_a_large_shard_by_the_marks_that_it_kept(name, encode, store, large, caplog):
    """The cache has long lost the pages."""
    url = put_shards(store, f".{name}", encode, large, [2560])
    size = len(store.objects[f"set/0000.{name}"].data)

    def fetched_for(indices):
        shutil.rmtree(Cache("blocks").folder())
        store.reset_counts()
        assert formats.pairs(formats.read(streamed(name, url), indices)) == [large[n] for n in indices]
        return store.bytes_sent

    assert fetched_for([2200]) > 0.8 * size and "raydali index" in caplog.text
    assert fetched_for([700, 1400, 2201]) < 0.25 * size
    for path in Path(Cache("marks").folder()).glob("*" + "[0-9a-f]" * 8):
        path.write_bytes(path.read_bytes()[:-300] + bytes(300))
    assert fetched_for([1400]) > 0.5 * size


@pytest.mark.parametrize(("name", "encode"), [("tar", _tar), ("tfrecord", _tfrecord)])
def test_large_samples_are_stepped_over(name, encode, store):
    clip = np.random.default_rng(0).bytes(3 << 20)
    samples = [(clip[n:], n) for n in range(20)]
    program = formats.open_program(streamed(name, put_shards(store, f".{name}", encode, samples, [20])))
    program = pickle.loads(pickle.dumps(program))  # It forgets what opening has walked.
    shutil.rmtree(Cache("blocks").folder())
    store.reset_counts()
    assert formats.pairs(formats.read_program(program, [18])) == samples[18:19]
    assert store.bytes_sent < 7 << 20 and store.requests < 30


def test_closing_does_not_wait_for_a_long_walk(store, large):
    url = put_shards(store, ".tar", _tar, large, [2560])
    (source,) = formats.open_program(streamed("tar", url)).sources.values()
    store.before = lambda *request: patience.end()
    with (patience := Patience()).in_use(), pytest.raises(StoppedError):
        source.read(np.array([2559]), host_bytes)
    assert store.bytes_sent < 20 << 20


def test_a_state_is_refused_under_other_tracks_or_data(store):
    url = put_shards(store, ".tar", _tar, SAMPLES, SIZES)
    state = run(streamed("tar", url), steps=1)[1]
    with pytest.raises(StateError, match="tracks was 12 and is now 8"):
        run(streamed("tar", url, tracks=8), state=state)
    put_shards(store, ".tar", _tar, formats.samples(500, sizes=(600, 700)), SIZES)
    with pytest.raises(StateError, match="contents"):
        run(streamed("tar", url), state=state)


def test_a_ranks_memory_does_not_grow_with_the_samples(store):
    """Only the fronts of shards are reached, so the counts can claim a billion samples."""
    shard, names = _tar([(n, b"x", 0) for n in range(200)]), [f"{n:05}.tar" for n in range(400)]
    for name in names:
        store.put(f"set/{name}", shard)

    def peak(count):
        put_counts(store, names, [count] * 400)
        tracemalloc.start()
        try:
            program = formats.open_program(streamed("tar", f"{store.url}/set", tracks=400))
            request = rank_schedule(program.ordering(), 7, 400, 16).request(Step(0, 0))
            assert len(formats.read_program(program, request.indices)[0]) == 16
            return len(pickle.dumps(program)), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(200)
    small, huge = peak(200), peak(2_500_000)
    assert huge[0] < 1.1 * small[0] and huge[1] < 2 * small[1]


def test_what_is_forgotten_is_found_again(store, monkeypatch):
    monkeypatch.setattr(segments, "_KEPT_SAMPLES", 1024)
    monkeypatch.setattr(segments, "_KEPT_SHARDS", 2)
    samples = formats.samples(3000)
    program = formats.open_program(
        streamed("tfrecord", put_shards(store, ".tfrecord", _tfrecord, samples, [1000] * 3))
    )
    (source,) = program.sources.values()
    for indices in np.random.default_rng(0).integers(0, 3000, (10, 30)):
        images = source.read(indices, host_bytes)[0]
        assert [image.tobytes() for image in images.samples()] == [samples[n][0] for n in indices]
    assert source._segments._memory._samples <= 1024


@pytest.mark.parametrize(("name", "encode"), [("tar", _tar), ("recordio", _recordio), ("parquet", in_groups)])
def test_samples_of_any_size_survive_threads_faults_and_a_small_cache(
    name, encode, store, tmp_path, command, monkeypatch
):
    rng = np.random.default_rng(0)
    sizes = rng.choice([1, 500, 70_000, 3_000_000], 300, p=[0.3, 0.5, 0.19, 0.01])
    samples = [(rng.bytes(size + 20), n) for n, size in enumerate(sizes)]
    url = put_shards(
        store, ".rec" if name == "recordio" else f".{name}", encode, samples, [200, 0, 100], counts=None
    )
    assert not command("index", url, "-o", tmp_path).status
    monkeypatch.setenv("RAYDALI_CACHE_LIMIT", "9M")
    (source,) = formats.open_program(streamed(name, url, index=tmp_path)).sources.values()
    store.error_rate = store.cut_rate = 0.05

    def check(indices):
        assert [it.tobytes() for it in source.read(indices, host_bytes)[0].samples()] == [
            samples[n][0] for n in indices
        ]

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, rng.permutation(300).reshape(4, -1)))


def test_a_stand_in_costs_no_other_shard(store):
    samples = [(image, "bad" if n % 50 == 7 else label) for n, (image, label) in enumerate(SAMPLES)]

    def encode(rows):
        return c.tar_bytes(it for n, x, y in rows for it in ((f"{n}.jpg", x), (f"{n}.cls", str(y).encode())))

    dataset = data.webdataset(put_shards(store, ".tar", encode, samples, [25] * 20))
    store.reset_counts()
    found = run(fields_of(dataset, ["jpg", "cls"]), 1, 4, 25, on_error="replace")[0]
    assert 100 < len(found) < 125 and all(sample in SAMPLES for _, sample in found)
    assert len({request.key for request in of_shards(store, ".tar")} | {"set/0000.tar"}) == 5


def test_filters_splits_and_mixes_stream(store, tmp_path):
    tars = data.webdataset(put_shards(store, ".tar", _tar, SAMPLES, SIZES)).rename(jpg="image", cls="label")
    assert {request.key for request in of_shards(store, ".tar")} == {"set/0000.tar"}
    assert tars[333] == {"image": SAMPLES[333][0], "label": SAMPLES[333][1], "name": "333"}
    others = formats.samples(300, seed=1)
    tables = data.parquet(put_shards(store, ".parquet", _parquet, others, [100] * 3, "other", None))
    kept = tables.filter(pc.field("label") > 0)
    assert_whole(run(fields_of(kept), batch_size=100)[0], others[75:])
    train, rest = tars.split([0.8, 0.2])
    local = data.webdataset(formats.written("tar", tmp_path, SAMPLES)).split([0.8, 0.2])[1]
    assert list(rest.column("name")) == list(local.column("name"))
    numbers = list(map(int, train.column("name")))
    assert_whole(run(fields_of(train), batch_size=100)[0], [SAMPLES[n] for n in numbers])
    found = run(fields_of(data.mix([train, kept], [1, 1], length=360)), batch_size=90)[0]
    both = [SAMPLES[n] for n in numbers] + others[75:]
    assert len(dict(found)) == 360 and all(both[index] == sample for index, sample in found)
    assert abs(sum(index < len(train) for index, _ in found) - 180) <= 12


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_mds_streams(compression, store, tmp_path):
    rows = [{"image": image, "label": label} for image, label in SAMPLES]
    write_mds(tmp_path, {"image": "bytes", "label": "int"}, rows, 50, compression)
    dataset = data.mds(store.put_folder(tmp_path, "set"))
    found = [row for rank in range(2) for row in run(fields_of(dataset), rank, 2, 50)[0]]
    assert_whole(found, SAMPLES)
    shards = [key for key in store.objects if ".mds" in key]
    assert len([it for it in store.log if it.size and it.key in shards]) <= len(shards) + 1


def test_buckets_and_dalis_shards_stream(store):
    url = put_shards(store, ".parquet", _parquet, SAMPLES, SIZES, counts=None)
    found = run(streamed("parquet", url, bucket_by=np.arange(500) % 2, bucket_size=24), batch_size=24)[0]
    assert_whole(found, SAMPLES)
    assert sum(len({n % 2 for n, _ in found[at : at + 24]}) == 1 for at in range(0, 480, 24)) >= 15
    images = []
    for shard in range(2):
        pipeline = formats.pipeline_of(streamed("parquet", url, shard_id=shard, num_shards=2), 250)
        batch = pipeline.run()[0]
        images += [batch.at(row).tobytes() for row in range(250)]
    assert sorted(images) == sorted(image for image, _ in SAMPLES)


def test_tables_that_differ_from_the_first_are_refused(store):
    url = put_shards(store, ".parquet", _parquet, SAMPLES, [100], counts=None)
    pq.write_table(pa.table({"image": [b"x"], "label": [0.5]}), file := io.BytesIO())
    store.put("set/0001.parquet", file.getvalue())
    with pytest.raises(
        DatasetError, match=r"0001.parquet.*'label' is 0-D float64, and the first file's is 0-D int64"
    ):
        formats.read(streamed("parquet", url))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tracks": 8}, "`tracks` needs streaming=True"),
        ({"streaming": True, "tracks": 0}, "`tracks`"),
        ({"streaming": True, "weights": [1]}, "cannot be streamed"),
        ({"index": "somewhere"}, "serve streaming=True alone"),
    ],
)
def test_arguments_that_do_not_go_together(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        raydali.pipeline_def(lambda: FORMATS["parquet"].read("nowhere", **arguments))(batch_size=1).build()
