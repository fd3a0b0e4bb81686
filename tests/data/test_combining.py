"""Selecting, filtering, splitting and mixing."""

import json
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from raydali import data, fn, pipeline_def
from raydali.data import samples
from raydali.data.dataset import insides
from raydali.errors import ArgumentError, DatasetError, SampleError, StateError
from raydali.sources.storage.sharing import is_shared
from support import formats
from support.clusters import shared_ray  # noqa: F401
from support.command import command  # noqa: F401
from support.datasets import Loop, as_folder, as_parquet, as_tar, epoch, rows

POOLS = []  # Arrow's threads may free a buffer late, so its pool must stay.


@pytest.fixture
def photos(tmp_path):
    return as_folder(tmp_path / "photos", rows("photo", 30))


@pytest.fixture
def web(tmp_path):
    return as_parquet(tmp_path / "web", rows("web", 40, classes="bd"))


def test_a_sample_keeps_its_side_when_others_are_added(tmp_path):
    def sides(count, **options):
        dataset = data.files([f"{n}.jpg" for n in range(count)], file_root=tmp_path)
        return [{*part.column("name")} for part in dataset.split([0.7, 0.2, 0.1], **options)]

    before, after = sides(3000), sides(4000)
    assert sum(map(len, before)) == len(set.union(*before)) == 3000
    assert np.allclose([len(side) / 3000 for side in before], [0.7, 0.2, 0.1], atol=0.03)
    assert all(old < new for old, new in zip(before, after, strict=True))
    assert sides(3000, seed=1) != before


def test_a_split_can_be_split_again_with_the_same_seed():
    rest = data.files([f"{n}.jpg" for n in range(2000)]).split([0.5, 0.5])[1]
    assert all(400 < len(part) < 600 for part in rest.filter(pc.field("name") != "").split([0.5, 0.5]))


def test_a_split_by_a_field_keeps_its_values_on_one_side_in_any_format(photos, web):
    as_text = photos.with_fields(score=[str(score) for score in photos.column("score")])
    found = [
        [{int(score) for score in part.column("score")} for part in dataset.split([0.5, 0.5], by="score")]
        for dataset in (photos, web, as_text, data.concat([web, photos]))
    ]
    assert found.count(found[0]) == 4
    assert sorted([*found[0][0], *found[0][1]]) == list(range(10))


def test_labels_are_merged_by_class_name(photos, web, tmp_path):
    both = data.concat([web, photos])
    assert (both.fields, both.class_names) == (["image", "score", "caption", "label"], ["a", "b", "c", "d"])
    expected = [sample["class"] for sample in rows("", 40, "bd") + rows("", 30)]
    assert ["abcd"[label] for label in epoch(both, "label")] == expected
    assert both.column("label").tolist() == epoch(both, "label")
    assert len(both.filter(pc.field("label") == 1)) == 30

    own_order = data.folder(tmp_path / "photos", class_names=["d", "c", "b", "a"])
    assert data.concat([web, own_order]).class_names == ["d", "c", "b", "a"]
    unnamed = as_tar(tmp_path, rows("tar", 6))
    assert data.concat([unnamed, photos]).class_names == ["a", "b", "c"]
    with pytest.raises(DatasetError, match="part 2 has no class names"):
        data.concat([web, photos, unnamed])


@pytest.mark.parametrize(
    "values",
    [[1.5, 2], [True, False], ["\u00e9", ""], [b"\0\xff", b""], [[1, 2], [3, 4]], [[], [[1.0, 2.0]]]],
    ids=repr,
)
def test_added_fields_keep_their_values(photos, values):
    def forms():
        yield from (values, np.array(values, object))
        yield pa.array(values) if not isinstance(values[0], list) else values

    for given in forms():
        dataset = photos.select([3, -1]).with_fields(new=given)
        assert epoch(dataset.select([1, 0, 1]), "new") == [values[1], values[0], values[1]]


def test_added_fields_may_have_gaps_as_pandas_writes_them(photos):
    pd = pytest.importorskip("pandas")
    dataset = photos.select([0, 1]).with_fields(
        id=pd.Series([None, 2**60 + 1], dtype="Int64"),
        text=pd.Series([np.nan, "a"], dtype=object),
        boxes=[None, [[1, 2]]],
        targets=pd.DataFrame({"a": [1, 2], "b": [3, 4]}),
    )
    assert [dataset[0][name] for name in ("id", "text", "boxes")] == [None] * 3
    assert (dataset[1]["id"], dataset[1]["text"], dataset[1]["boxes"].tolist()) == (2**60 + 1, "a", [[1, 2]])
    assert epoch(dataset, "targets") == [[1, 3], [2, 4]]
    assert data.files(pd.Series(["b.jpg", "a.jpg"])).column("name").tolist() == ["b.jpg", "a.jpg"]


def test_numbers_of_different_types_are_widened(photos):
    first = photos.select([0]).with_fields(score=np.array([3], np.int8))
    second = photos.select([0]).with_fields(score=np.array([0.5], np.float32))
    assert epoch(data.concat([first, second]), "score") == [3.0, 0.5]
    assert len(data.concat([first, second]).filter(pc.field("score") < 1)) == 1


def test_a_mix_is_filtered_and_split_part_by_part(photos, web):
    both = data.mix([photos.balanced(), web], [3, 1], length=400).filter(pc.field("score") > 1)
    train, val = both.split([0.6, 0.4])
    assert len(both) == 320
    assert repr(both).startswith("Dataset(320 samples an epoch, mixed from 56; image: bytes, ")
    seen = [epoch(part, "caption", random_shuffle=True) for part in (train, val)]
    assert not {*seen[0]} & {*seen[1]}
    for captions in seen:
        assert abs(sum(text.startswith("web") for text in captions) - len(captions) / 4) < 1
    assert epoch(both, "caption") == both.column("caption").tolist()
    assert [sample["caption"] for sample in both.select([7, 9])] == [both[7]["caption"], both[9]["caption"]]


def test_balancing_evens_out_any_field(photos):
    skewed = photos.with_fields(kind=["rare"] * 2 + ["common"] * 28).balanced("kind", length=56)
    counts = Counter(epoch(skewed, "name", random_shuffle=True))
    assert sorted(counts.values()) == [1] * 28 + [14] * 2


def test_dalis_iterators_keep_a_mix_in_proportion(photos, web):
    @pipeline_def(batch_size=8)
    def captions(shard):
        source = data.mix([photos, web], [3, 1], length=160)
        arguments = {"random_shuffle": True, "shard_id": shard, "num_shards": 2, "name": "reader"}
        return fn.readers.dataset(source=source, fields="caption", **arguments)

    for pipeline in map(captions, range(2)):
        assert pipeline.epoch_size("reader") == 160
        for _ in range(12):
            (batch,) = pipeline.run()
            assert sum(bytes(np.asarray(batch.at(row))).startswith(b"web") for row in range(8)) == 2


def test_a_mix_keeps_to_a_shuffle_window(photos, web):
    both = data.mix([web, photos], [1, 1], length=80)
    numbers = [int(text[5:]) for text in epoch(both, "caption", shuffle_window=10) if text.startswith("web")]
    assert sorted(numbers) == list(range(40)) != numbers
    groups = [(number // 16, number % 16 // 5) for number in numbers]
    assert max(len({*groups[start : start + 4]}) for start in range(37)) <= 4
    assert all(np.ptp(np.flatnonzero([group == it for it in groups])) < 10 for group in groups)


REFUSALS = {
    "has no field 'lable'.*Did you mean 'label'": lambda a, b: fn.readers.dataset(source=a, fields="lable"),
    "has no field 'jpg'": lambda a, b: a.rename(jpg="image"),
    "has no field 'size'": lambda a, b: fn.readers.dataset(source=a, bucket_by="size", bucket_size=4),
    "Two fields would be called 'image'": lambda a, b: a.rename(name="image"),
    "does not fit.*scor.*fields are: image": lambda a, b: b.filter(pc.field("scor") > 1),
    "does not fit.*no kernel": lambda a, b: b.filter(pc.field("caption") > 1),
    "does not fit.*bool": lambda a, b: b.filter(pc.field("score")),
    "leaves none of the 40": lambda a, b: b.filter(pc.field("score") > 10),
    "or 30 booleans, but got bool of shape": lambda a, b: a.filter([True]),
    "but got <function": lambda a, b: a.filter(lambda sample: True),
    "no sample 30 among 30": lambda a, b: a.select([0, 30]),
    "Booleans go to filter": lambda a, b: a.select([True, False]),
    "add up to 1": lambda a, b: a.split([90, 10]),
    "falls in the fraction 1e-06": lambda a, b: a.split([1 - 1e-6, 1e-6]),
    "needs ids": lambda a, b: a.with_fields(id=np.arange(30) / 2).split([0.5, 0.5], by="id"),
    "a/0000.jpg has no 'id'": lambda a, b: a.with_fields(id=[None] + [1] * 29).balanced("id"),
    "has 2 values for 30": lambda a, b: a.with_fields(id=[1, 2]),
    "must hold numbers": lambda a, b: a.with_fields(id=[{}] * 30),
    "has 1 values for 2 parts": lambda a, b: data.mix([a, b], [1]),
    "not negative": lambda a, b: data.mix([a, b], [2, -1]),
    "must be finite": lambda a, b: data.mix([a, b], [1, np.nan]),
    "`length` must be at least 1": lambda a, b: data.mix([a, b], [1, 1], length=0),
    "`parts` must be a list": lambda a, b: data.concat([a, [1, 2]]),
    "'score' is int64 in part 0, but text in part 1": lambda a, b: data.concat(
        [a, b.with_fields(score=["x"] * 40)]
    ),
    "'id' is uint64 in part 0, but int64 in part 1": lambda a, b: data.concat(
        [a.with_fields(id=np.full(30, 2**63 + 1, np.uint64)), b.with_fields(id=range(40))]
    ),
    "share no field": lambda a, b: data.concat([a, b.rename(**{name: f"{name}2" for name in b.fields})]),
    "Concatenate before mix": lambda a, b: data.concat([a.balanced(), b]),
    "Add fields before mix": lambda a, b: a.balanced().with_fields(id=range(30)),
    "mix's part 0 is left": lambda a, b: data.mix([a, b], [1, 1]).filter(pc.field("label") == 3),
    "weights of its own": lambda a, b: fn.readers.dataset(source=a.balanced(), weights=[1] * 30),
    "cannot keep to a `shuffle_window`": lambda a, b: epoch(a.balanced(), "label", shuffle_window=4),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_with_its_cause(message, photos, web):
    with pytest.raises((ArgumentError, DatasetError), match=message):
        REFUSALS[message](photos, web)


def test_a_bad_sample_is_named_or_replaced_from_its_own_part(photos, web, tmp_path):
    both = data.mix([web, photos.filter(pc.field("score") != 7).rename(name="file")], [1, 1])
    (tmp_path / "photos/b/0012.jpg").unlink()
    with pytest.raises(SampleError, match=r"photos/b/0012\.jpg.*no such file"):
        epoch(both, "image", random_shuffle=True)
    with Loop(both, ["image"], 67, {"random_shuffle": True}, on_error="replace") as batches:
        (batch,) = batches
    replaced = [image for image, valid in zip(batch["image"], batch["valid"], strict=True) if not valid]
    assert replaced and all(image.startswith(b"photo") for image in replaced)


def test_a_file_that_changes_between_measuring_and_reading_is_read_again(photos, tmp_path):
    (source,) = formats.open_program(
        lambda: fn.readers.dataset(source=photos, fields="image")
    ).sources.values()

    def allocate(size):
        (tmp_path / "photos/a/0000.jpg").write_bytes(b"longer than before")
        return np.empty(size, np.uint8)

    assert source.read(np.array([0]), allocate)[0].data.tobytes() == b"longer than before"


def test_only_the_used_fields_are_read_and_straight_to_their_places(photos, web, tmp_path):
    both, sizes = data.concat([photos, as_tar(tmp_path, rows("tar", 9)), web.rename(label="other")]), []

    def allocate(size):
        sizes.append(size)
        return np.empty(size, np.uint8)

    (source,) = formats.open_program(lambda: fn.readers.dataset(source=both)[0]).sources.values()
    images = source.read(np.array([40, 0, 31, 1, 78]), allocate)[0]
    assert [
        image.tobytes().rstrip(b"\xff") for image in images.samples()
    ] == b"web1 photo0 tar1 photo1 web39".split()
    assert sizes == [images.data.size]

    (tmp_path / "photos").rename(tmp_path / "gone")
    scores = formats.read(lambda: fn.readers.dataset(source=both, fields=["image", "score"])[1])[0]
    assert [score.item() for score in scores] == both.column("score").tolist()


def test_filtering_parquet_reads_no_image_and_keeps_a_few_bytes_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "SMALL_VALUES", 25_000)  # A fortieth of the rows, as it is of ten million.
    count, path = 1_000_000, tmp_path / "rows.parquet"
    table = pa.table({"image": pa.array([b"\xff" * 8] * count), "score": np.arange(count) % 10})
    pq.write_table(table, path, row_group_size=count // 4)
    footer, content = pq.read_metadata(path), bytearray(path.read_bytes())
    for chunk in (footer.row_group(group).column(0) for group in range(4)):
        start = chunk.dictionary_page_offset
        content[start : start + chunk.total_compressed_size] = b"\xee" * chunk.total_compressed_size
    path.write_bytes(content)

    def make():
        parts = data.parquet(path).filter(pc.field("score") > 0).rename(image="jpg").split([0.9, 0.1])
        insides(parts[0])[0].open(["jpg"]), insides(parts[0])[0].fingerprint()  # As a reader does.
        return parts

    make()  # This one imports and compiles.
    usual = pa.default_memory_pool()
    pa.set_memory_pool(pool := pa.proxy_memory_pool(usual))
    tracemalloc.start()
    try:
        parts = make()
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
        POOLS.append(pool)
    assert sum(map(len, parts)) == 900_000
    assert peak < 16 * count
    with pytest.raises(DatasetError, match="damaged"):
        parts[0][0]


def test_large_indexes_are_shared_and_travel_once(photos):
    many = photos.select(np.arange(2_000_000) % 30).with_fields(number=np.arange(2_000_000))
    program = formats.open_program(lambda: fn.readers.dataset(source=data.mix([many, many], [1, 2])))
    buffers = []
    assert len(pickle.dumps(program, 5, buffer_callback=buffers.append)) < 100_000
    assert [is_shared(memoryview(it)) for it in buffers if memoryview(it).nbytes > 100_000] == [True, True]


@pytest.mark.usefixtures("shared_ray")
def test_an_actor_gives_the_same_batches(photos, web, tmp_path):
    parts = [photos.balanced(), web.filter(pc.field("score") > 2), as_tar(tmp_path, rows("t", 9))]
    both = data.mix([part.rename(label=f"label{n}") for n, part in enumerate(parts)], [1, 2, 3])
    (tmp_path / "photos/b/0012.jpg").unlink()

    def run(actors):
        reader = {"random_shuffle": True, "bucket_by": "score", "bucket_size": 8}
        with Loop(both, both.fields, 8, reader, actors=actors, on_error="replace") as batches:
            return [batch for _ in range(3) for batch in batches]

    assert run(1) == run(0)


def test_a_state_refuses_any_other_composition(photos, web, tmp_path):
    def state(dataset, load=None, **reader):
        with Loop(dataset, ["image", "label"], 4, reader) as batches:
            batches.load_state_dict(load or batches.state_dict())
            return json.loads(json.dumps(batches.state_dict()))

    def mixes(weights=(1, 2), first=0, length=60):
        return data.mix([photos.select(range(first, first + 20)), web], weights, length)

    saved = state(mixes())
    state(mixes(weights=(0.5, 1)).rename(score="other"), saved)
    relabelled = photos.with_fields(label=np.arange(30) % 3).select(range(20))
    for other in (
        mixes(weights=(2, 1)),
        mixes(first=1),
        mixes(length=61),
        data.mix([web, photos.select(range(20))], [2, 1]),
        data.concat([photos.select(range(20)), web]),
        data.concat([photos.select(range(20)), web]).balanced(),
        data.mix([relabelled, web], [1, 2]),
    ):
        with pytest.raises(StateError, match="another dataset or order"):
            state(other, saved)
    saved = state(mixes(), bucket_by="score", bucket_size=8)
    for other in {}, {"bucket_by": "score", "bucket_size": 4}, {"bucket_by": "label", "bucket_size": 8}:
        with pytest.raises(StateError, match="bucket_"):
            state(mixes(), saved, **other)


def test_the_command_scans_and_previews_a_dataset(command, image_folder, tmp_path):  # noqa: F811
    (tmp_path / "broken/class").mkdir(parents=True)
    (tmp_path / "broken/class/bad.jpg").write_bytes(b"not an image")
    (tmp_path / "sets.py").write_text(
        "from raydali import data\n"
        f"good = data.folder({str(image_folder)!r}).select(range(10)).balanced()\n"
        f"def both(): return data.mix([good, data.folder({str(tmp_path / 'broken')!r})], [9, 1])\n"
    )
    report = command("scan", f"{tmp_path}/sets.py:both", "--json").json
    assert (report["samples"], [bad["name"] for bad in report["bad"]]) == (
        11,
        [f"{tmp_path}/broken/class/bad.jpg"],
    )
    sheet = "-o", tmp_path / "sheet.png", "-n", 4, "--no-augment", "--json"
    shown = command("preview", f"{tmp_path}/sets.py:good", *sheet).json["samples"]
    assert all(f"{image_folder}/{sample['label']}/" in sample["name"] for sample in shown)
    assert sorted(Counter(sample["label"] for sample in shown).values()) == [2, 2]
