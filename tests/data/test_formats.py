"""Each format's fields."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pyarrow import feather

from raydali import data, fn, tfrecord
from raydali.errors import ArgumentError, DatasetError, SampleError
from support import containers as c
from support import formats
from support.clusters import shared_ray  # noqa: F401
from support.datasets import Loop, epoch
from support.folders import tree
from support.images import encode, picture

OPENERS = {
    "folder": data.folder,
    "file_list": lambda root: data.files(root / "list.txt"),
    "caffe": data.lmdb,
    "caffe2": data.lmdb,
    "tar": lambda root: data.webdataset(root).rename(jpg="image", cls="label"),
    "tar.gz": lambda root: data.webdataset(root).rename(jpg="image", cls="label"),
    "tfrecord": data.tfrecord,
    "tfrecord.gz": data.tfrecord,
    "recordio": data.recordio,
    "parquet": data.parquet,
    "arrow": data.arrow,
    "feather": data.arrow,
}


@pytest.mark.parametrize("name", OPENERS)
def test_every_format_gives_images_and_labels_that_combine_with_a_folders(name, tmp_path):
    own, other = formats.samples(30), formats.samples(9, seed=1)
    dataset = OPENERS[name](formats.written(name, tmp_path / "own", own))
    assert [(sample["image"], sample["label"]) for sample in dataset] == own
    assert type(dataset[-1]["label"]) is int

    kept = dataset.filter(pc.field("label") != 1)
    both = data.concat([kept, data.folder(formats.written("folder", tmp_path / "other", other))])
    expected = [sample for sample in own if sample[1] != 1] + other
    with Loop(both, ["image", "label"], 10, {"random_shuffle": True}) as batches:
        for batch in batches:
            assert list(zip(batch["image"], batch["label"], strict=True)) == [
                expected[i] for i in batch["index"]
            ]

    half = epoch(dataset.split([0.5, 0.5])[0], "image")
    moved = OPENERS[name]((tmp_path / "own").rename(tmp_path / "moved"))
    assert epoch(moved.split([0.5, 0.5])[0], "image") == half


def test_a_folder_describes_itself(tmp_path):
    dataset = data.folder(tree(tmp_path, "cat/1.jpg", "cat/2.jpg", "dog/3.png"))
    assert (len(dataset), dataset.fields, dataset.class_names) == (
        3,
        ["image", "label", "name"],
        ["cat", "dog"],
    )
    assert repr(dataset) == "Dataset(3 samples; image: bytes, label: int64 of 2 classes, name: text)"
    assert (
        epoch(dataset, "name") == dataset.column("name").tolist() == ["cat/1.jpg", "cat/2.jpg", "dog/3.png"]
    )
    assert data.folder(tmp_path, class_names=["dog", "cat"]).column("label").tolist() == [1, 1, 0]
    assert len(data.folder(tmp_path, file_filters="*.png")) == 1
    with pytest.raises(IndexError):
        dataset[3]
    with pytest.raises(DatasetError, match=r"no folder .*absent"):
        data.folder(tmp_path / "absent")


def test_a_csvs_columns_are_fields(tmp_path):
    for name in "a.jpg", "b.jpg", "a.png", "b.png":
        c.write(tmp_path / name, name.encode())
    (tmp_path / "list.csv").write_text(
        'file,class,patient,score,caption,mask\na.jpg,dog,7,0.5,"one, two",a.png\nb.jpg,cat,8,,\u00e9,b.png\n'
    )
    dataset = data.files(tmp_path / "list.csv")
    assert dataset[0] == {
        "image": b"a.jpg",
        "label": 1,
        "name": "a.jpg",
        "class": "dog",
        "patient": 7,
        "score": 0.5,
        "caption": "one, two",
        "mask": b"a.png",
    }
    assert dataset.class_names == ["cat", "dog"]
    assert epoch(dataset.filter(pc.field("score").is_null()), "caption") == ["\u00e9"]
    with pytest.raises(SampleError, match=r"b\.jpg.*it has no 'score'"):
        epoch(dataset, "score")
    assert data.files(["b.jpg", "a.jpg"], file_root=tmp_path)[0] == {"image": b"b.jpg", "name": "b.jpg"}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "7"], ["007", "7"]),
        (["0x10", "16"], ["0x10", "16"]),
        (["9" * 19, "9" * 18 + "8"], ["9" * 19, "9" * 18 + "8"]),
        (["1" * 22, "1" * 21 + "2"], ["1" * 22, "1" * 21 + "2"]),
        (["+3", "-0"], [3, 0]),
        (["NA", "1e-3"], [None, 0.001]),
        (["#N/A", "4"], [None, 4]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1,250", "980"], ["1,250", "980"]),
        (["TRUE", "false"], [True, False]),
        (["None", ""], ["None", ""]),
        (["NA", "EU"], ["NA", "EU"]),
    ],
    ids=repr,
)
def test_a_cell_is_a_number_only_where_that_loses_nothing(tmp_path, cells, values):
    rows = "".join(f"a.jpg;cat;{cell}\r\n" for cell in cells)
    (tree(tmp_path, "a.jpg") / "list.csv").write_text(f"file;label;value\r\n{rows}")
    assert repr([sample["value"] for sample in data.files(tmp_path / "list.csv")]) == repr(values)


def test_columns_with_one_heading_are_numbered(tmp_path):
    (tree(tmp_path, "a.jpg") / "list.csv").write_text("file,label,score,score,score\na.jpg,cat,1,2,3\n")
    sample = data.files(tmp_path / "list.csv")[0]
    assert [sample[name] for name in ("score", "score.1", "score.2")] == [1, 2, 3]


def test_a_csvs_files_may_come_in_any_column_and_be_absent(tmp_path):
    for name in "a.jpg", "b.jpg", "c.jpg", "m/a.png", "m/b.png", "m/c.png", "c.txt":
        c.write(tmp_path / name, name.encode())
    (tmp_path / "list.csv").write_text(
        "mask,image_path,note,depth\nm/a.png,a.jpg,,lost.png\nm/b.png,b.jpg,,\nm/c.png,c.jpg,c.txt,m\\a.png\n"
    )
    dataset = data.files(tmp_path / "list.csv")
    files = {"image": b"c.jpg", "mask": b"m/c.png", "note": "c.txt", "depth": b"m/a.png"}
    assert dataset[2] == {**files, "name": "c.jpg"}
    assert (dataset[1]["note"], dataset[1]["depth"]) == (None, None)
    assert epoch(dataset.filter(pc.field("note").is_valid()), "image") == [b"c.jpg"]
    with pytest.raises(SampleError, match="its 'note' cannot be read: the list names no file"):
        epoch(dataset, "note")
    with pytest.raises(SampleError, match=r"lost\.png.*no such file"):
        dataset[0]


def test_a_list_whose_label_is_in_doubt_still_gives_its_columns(tmp_path):
    (tree(tmp_path, "a.jpg") / "list.csv").write_text("file,width,height\na.jpg,4,3\n")
    dataset = data.files(tmp_path / "list.csv")
    assert dataset.fields == ["image", "name", "width", "height"]
    with pytest.raises(DatasetError, match="label_column"):
        fn.readers.dataset(source=dataset, fields="label")
    assert data.files(tmp_path / "list.csv", label_column="height")[0]["label"] == 3


def test_folders_are_paired_by_name(tmp_path):
    for name in "images/x/1.jpg", "images/x/10.jpg", "masks/x/10.png", "masks/x/1.png":
        c.write(tmp_path / name, name.encode())
    for name in "1", "10":
        c.write(tmp_path / f"images/x/{name}.txt", f"caption {name}".encode())
    dataset = data.paired(image=tmp_path / "images", mask=tmp_path / "masks", text=tmp_path / "images/*.txt")
    assert dataset[1] == {
        "image": b"images/x/10.jpg",
        "mask": b"masks/x/10.png",
        "text": "caption 10",
        "name": "x/10.jpg",
    }

    (tmp_path / "masks/x/1.png").unlink()
    with pytest.raises(SampleError, match=r"masks/x/1\.png.*its 'mask' cannot be read"):
        epoch(dataset, "mask")
    with pytest.raises(DatasetError, match=r"The image .*images/x/1\.jpg has no mask"):
        data.paired(image=tmp_path / "images", mask=tmp_path / "masks")


@pytest.fixture
def archive(tmp_path):
    documents = [
        {"score": 1, "size": {"w": 4}, "boxes": [[0, 1.5]], "alt": "a", "odd": 1},
        {"score": 2.5, "size": {"w": 5}, "boxes": [[2, 3], [4, 5]], "alt": None, "odd": "x"},
        {"size": {"w": 6}, "boxes": []},
    ]
    members = [("README.md", b"notes")]
    for n, document in enumerate(documents):
        members += [
            (f"{n}.{'png' if n else 'jpg'}", b"\xff%d" % n),
            (f"{n}.json", json.dumps(document).encode()),
        ]
        members += [(f"{n}.cls", b"x" if n == 2 else b"%d" % n), *[(f"{n}.txt", b"text")] * (n == 1)]
    return c.write(tmp_path / "a.tar.gz", gzip.compress(c.tar_bytes(members)))


def test_a_tars_members_are_typed_and_json_is_entered(archive):
    dataset = data.webdataset(archive, ext=["jpg;png", "json", "cls", "txt"])
    keys = ["json.score", "json.size.w", "json.boxes", "json.alt"]
    assert dataset.fields == ["jpg", "json", *keys, "cls", "txt", "name"]
    assert epoch(dataset, "jpg") == [b"\xff0", b"\xff1", b"\xff2"]
    assert epoch(dataset, "json.boxes") == [[[0, 1.5]], [[2, 3], [4, 5]], []]
    assert epoch(dataset.filter(pc.field("json.score") > 2), "json.size.w") == [5]
    assert epoch(dataset.filter(pc.field("txt").is_valid()), "txt") == ["text"]
    assert epoch(dataset.filter(pc.field("json.alt").is_valid()), "json.alt") == ["a"]
    for field, fault in ("txt", "'0'.*no 'txt'"), ("cls", "'2'.*not a whole"), ("json.score", "'2'.*null"):
        with pytest.raises(SampleError, match=f"a.tar.gz, sample {fault}"):
            epoch(dataset, field)
    assert set(data.webdataset(archive).fields) == {*dataset.fields, "png"}
    with pytest.raises(DatasetError, match="has a 'webp' member"):
        data.webdataset(archive, ext=["json", "webp"])


def test_json_of_another_type_names_its_sample(archive):
    dataset = data.webdataset(archive, json_types={"json.odd": int})
    with pytest.raises(SampleError, match=r"sample '1'.*'json.odd' is int64"):
        dataset.filter(pc.field("json.odd") > 0)
    with pytest.raises(ArgumentError, match="no JSON member"):
        data.webdataset(archive, json_types={"meta.odd": int})


def test_json_is_read_as_python_writes_it(tmp_path):
    documents = [
        {"score": 0.5, "width": 1, "caption": "NaN \U0001f600"},
        {"score": float("nan"), "width": 2, "caption": float("nan")},
        {"score": 2, "width": 3, "caption": "cut \ud83d"},
    ]
    members = [(f"{n}.json", json.dumps(it, indent=4).encode()) for n, it in enumerate(documents)]
    members += [(f"{n}.{ext}", b"\xff") for n, ext in enumerate(["jpg", "png", "jpg"])]
    dataset = data.webdataset(c.write(tmp_path / "a.tar", c.tar_bytes(sorted(members))))
    assert epoch(dataset, "json.width") == epoch(dataset, "json.width", batch_size=1) == [1, 2, 3]
    assert epoch(dataset.filter(pc.field("json.score") > 0), "json.caption") == ["NaN \U0001f600", "cut ?"]
    assert [dataset[1][name] for name in ("json.score", "json.caption", "jpg")] == [None] * 3


@pytest.mark.parametrize("opener", [data.parquet, data.arrow])
def test_hugging_faces_labels_are_merged_at_any_depth(opener, tmp_path):
    datasets = pytest.importorskip("datasets")
    c.write(tmp_path / "linked.jpg", b"linked")

    def part(*names):
        label = datasets.ClassLabel(names=list(names))
        features = {"tags": [label], "objects": [{"kind": label}], "label": label, "image": datasets.Image()}
        images = [{"bytes": b"own", "path": None}, None, {"bytes": None, "path": "linked.jpg"}]
        columns = {"tags": [[0, 1], [], None], "objects": [[{"kind": 1}]] * 3, "label": [0, None, -1]}
        table = pa.table({**columns, "image": images}).cast(datasets.Features(features).arrow_schema)
        (pq.write_table if opener is data.parquet else feather.write_feather)(table, tmp_path / names[0])
        return opener(tmp_path / names[0])

    both = data.concat([part("cat", "dog"), part("ant", "cat")])
    assert both.class_names == ["ant", "cat", "dog"]
    assert epoch(both, "objects.kind") == [[2]] * 3 + [[1]] * 3
    assert epoch(both.filter(pc.field("tags").is_valid()), "tags") == [[1, 2], [], [0, 1], []]
    assert epoch(both.filter(pc.field("label").is_valid()), "label") == [1, -1, 0, -1]
    images = [b"own", None, b"linked"] * 2
    assert both.column("image").tolist() == [sample["image"] for sample in both] == images
    others = data.concat([both.select([0, 1]), both.with_fields(image=images)])
    assert len(others.filter(pc.field("image").is_valid())) == 5


@pytest.mark.parametrize("form", ["Sequence", "list"])
def test_class_names_are_found_in_older_metadata(form, tmp_path):
    inner = {"kind": {"_type": "ClassLabel", "names": ["a", "b"]}}
    features = {"objects": [inner] if form == "list" else {"_type": form, "feature": inner}}
    table = pa.table({"objects": [[{"kind": 1}] if form == "list" else {"kind": [1]}]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "a.parquet")
    assert data.parquet(tmp_path).class_names == ["a", "b"]


def test_a_tables_structs_and_folders_give_fields(tmp_path):
    for side in "left", "right":
        table = pa.table(
            {
                "meta": [{"score": 1.0, "note": side}, {"score": None, "note": "b"}],
                "objects": [[{"box": [1, 2]}], []],
                "tags": [["x"], ["y", "z"]],
                "kind": pa.array(["u", "v"]).dictionary_encode(),
            }
        )
        (tmp_path / f"side={side}").mkdir()
        pq.write_table(table, tmp_path / f"side={side}/0.parquet")
    dataset = data.parquet(tmp_path)
    assert dataset.fields == ["meta.score", "meta.note", "objects.box", "kind", "side"]
    scored = dataset.filter(pc.field("meta.score").is_valid() & (pc.field("side") == "right"))
    assert [(it["meta.note"], it["objects.box"].tolist(), it["kind"]) for it in scored] == [
        ("right", [[1, 2]], "u")
    ]
    assert epoch(dataset.filter(pc.list_value_length(pc.field("tags")) > 1), "kind") == ["v", "v"]
    assert len(dataset.filter(pc.list_value_length(pc.field("objects.box")) == 0)) == 2
    assert dataset.select([3, 0, 2]).column("meta.note").tolist() == ["b", "left", "right"]
    with pytest.raises(DatasetError, match="'tags' has the type"):
        fn.readers.dataset(source=dataset, fields="tags")


def test_a_tfrecords_features_are_typed_by_what_they_hold(tmp_path):
    records = [c.example(raw=b"\xff", text=b"caf\xc3\xa9", one=n, many=[0.5] * (n + 1)) for n in range(3)]
    path = c.write(tmp_path / "a.tfrecord", c.tfrecord_bytes(records))
    sample = data.tfrecord(path)[1]
    assert sample | {"many": sample["many"].tolist()} == {
        "raw": b"\xff",
        "text": "caf\u00e9",
        "one": 1,
        "many": [0.5, 0.5],
    }
    assert epoch(data.tfrecord(path, features={"one": tfrecord.VarLenFeature(tfrecord.int64)}), "one") == [
        [0],
        [1],
        [2],
    ]


def test_an_lmdbs_kinds_of_key_are_fields(tmp_path):
    lmdb = pytest.importorskip("lmdb")
    with lmdb.open(str(tmp_path)) as database, database.begin(write=True) as transaction:
        for key, value in {b"image-1": b"\xff", b"label-1": b"word", b"num-samples": b"1"}.items():
            transaction.put(key, value)
    dataset = data.lmdb(tmp_path, keys={"image": "image-*", "text": "label-*"})
    assert list(dataset) == [{"image": b"\xff", "text": "word", "name": "image-1"}]
    plain = data.lmdb(formats.written("lmdb", tmp_path / "plain", formats.samples(3)))
    assert [sample["value"] for sample in plain] == [payload for payload, _ in formats.samples(3)]


def test_cocos_boxes_fit_the_image_as_it_is_decoded(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    c.write(tmp_path / "a.jpg", encode(picture(8, 16), exif=exif))
    images = [{"id": n, "file_name": "a.jpg", "width": 16, "height": 8} for n in (5, 6)]
    annotation = {"image_id": 5, "category_id": 9, "bbox": [0, 0, 4, 2], "segmentation": [[0, 0, 4, 0, 4, 2]]}
    document = {"images": images, "annotations": [annotation], "categories": [{"id": 9, "name": "cat"}]}
    (path := tmp_path / "instances.json").write_text(json.dumps(document))
    dataset = data.coco(path, tmp_path, masks="polygons")
    assert dataset.class_names == ["", "cat"]
    assert dataset.column("id").tolist() == [5, 6]
    assert dataset[0]["vertices"].shape == (3, 2)
    assert len(dataset.filter(pc.list_value_length(pc.field("labels")) > 0)) == 1

    def boxes(read, upright):
        def define():
            jpegs, found = read()[:2]
            return found, fn.decoders.image(jpegs, adjust_orientation=upright)

        return formats.read(define)[0][0].tolist()

    def ours():
        return fn.readers.dataset(source=dataset, fields=["image", "boxes"])

    def dalis():
        return fn.readers.coco(file_root=tmp_path, annotations_file=path)

    assert boxes(ours, True) == boxes(dalis, True) != boxes(ours, False) == boxes(dalis, False)


def test_cocos_masks_are_merged_as_its_labels_are(tmp_path):
    pytest.importorskip("pycocotools")
    c.write(tmp_path / "a.jpg", encode(picture(8, 8)))

    def part(name):
        document = {
            "images": [{"id": 1, "file_name": "a.jpg", "width": 8, "height": 8}],
            "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [[0, 0, 4, 0, 4, 4]]}],
            "categories": [{"id": 1, "name": name}],
        }
        (path := tmp_path / f"{name}.json").write_text(json.dumps(document))
        return data.coco(path, tmp_path, masks="pixels")

    both = data.concat([part("dog"), part("cat")])
    assert both.class_names == ["", "cat", "dog"]
    assert [(it["labels"].tolist(), np.unique(it["mask"]).tolist()) for it in both] == [
        ([2], [0, 2]),
        ([1], [0, 1]),
    ]


@pytest.mark.usefixtures("shared_ray")
def test_a_ray_dataset_is_kept_once_and_in_order(tmp_path):
    import ray.data

    def make():
        items = [{"id": n, "text": f"row {n}", "pixels": np.full((2, n % 2 + 1), n)} for n in range(300)]
        return ray.data.from_items(items, override_num_blocks=4).map(
            lambda row: {**row, "twice": 2 * row["id"]}
        )

    rays = make()
    dataset = data.from_ray(rays, tmp_path)
    assert not rays.context.execution_options.preserve_order
    assert dataset.column("twice").tolist() == list(range(0, 600, 2))
    assert (dataset[299]["text"], dataset[299]["pixels"].tolist()) == ("row 299", [[299, 299]] * 2)
    assert len(data.from_ray(make(), tmp_path)) == 300
    assert len(list(tmp_path.iterdir())) == 1
    blocks = [pa.table({"note": [None] * 256, "score": [1] * 256}), pa.table({"score": [0.5], "note": ["a"]})]
    sparse = data.from_ray(ray.data.from_arrow(blocks))
    assert (sparse[0], sparse[256]) == ({"note": None, "score": 1.0}, {"note": "a", "score": 0.5})
    with pytest.raises(DatasetError, match="one schema"):
        data.from_ray(ray.data.from_arrow([blocks[0], pa.table({"note": ["a"], "score": ["high"]})]))
    with pytest.raises(ArgumentError, match=r"ray\.data\.Dataset"):
        data.from_ray([1, 2])


def test_a_tars_labels_are_whole_numbers_and_nothing_else(tmp_path):
    good = [b"0", b"007", b" -12\r\n", b"9" * 18, b"-" + b"9" * 18]
    bad = [b" ", b"-", b"1.0", b"1 2", b"+1", b"--1", b"1-", b"9" * 19, b"\xff", b"1\0"]
    (tmp_path / "a.tar").write_bytes(c.tar_bytes((f"{n}.cls", it) for n, it in enumerate(good + bad)))
    dataset = data.webdataset(tmp_path)
    assert [dataset[n]["cls"] for n in range(len(good))] == list(map(int, good))
    for n in range(len(good), len(dataset)):
        with pytest.raises(SampleError, match="not a whole number"):
            dataset[n]
