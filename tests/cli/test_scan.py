"""`raydali scan`."""

import io
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.containers import datum, field, tar_bytes, write, write_lmdb
from support.images import encode, picture, write_files

GOOD = encode(picture(30, 40))


def test_it_describes_a_folder(command, tmp_path):
    files = [
        encode(picture(30, 40), "WEBP"),
        encode(picture(50, 20)),
        encode(picture(10, 60), progressive=True),
    ]
    write_files(tmp_path / "cats", files)
    write_files(tmp_path / "dogs", [png := encode(picture(30, 40), "PNG")])
    outcome = command("scan", tmp_path, "--json")
    report = outcome.json
    assert (outcome.status, report["ok"], report["bad"], report["on_cluster"]) == (0, True, [], False)
    assert (report["format"], report["samples"]) == ("image folder", 4)
    assert report["bytes"] == sum(map(len, [*files, png]))
    assert report["classes"] == [
        {"label": 0, "name": "cats", "count": 3},
        {"label": 1, "name": "dogs", "count": 1},
    ]
    assert report["kinds"] == {"baseline JPEG": 1, "progressive JPEG": 1, "PNG": 1, "WebP": 1}
    assert report["routes"] == {"gpu": 1, "gpu_progressive": 1, "gpu_png": 1, "cpu": 1}
    assert report["gpu_share"] == 0.75
    assert report["sizes"]["height"] == {"min": 10, "median": 30, "max": 50}
    text = command("scan", tmp_path).out
    assert all(part in text for part in ("0 cats: 3", "20 to 60, median 40", "75.0%", "Bad samples  none"))


def test_it_names_every_bad_sample(command, tmp_path):
    contents = [GOOD] * 70
    faults = {0: b"", 1: GOOD[:-150], 33: b"<html>", 34: encode(picture(30, 40), "PNG")[:200], 69: GOOD[:99]}
    for index, content in faults.items():
        contents[index] = content
    files = write_files(tmp_path / "images", contents)
    listing = tmp_path / "list.txt"
    listing.write_text("".join(f"{file} 0\n" for file in [*files, tmp_path / "gone.jpg"]))
    outcome = command("scan", listing, "--json")
    assert (outcome.status, outcome.json["good"]) == (1, 65)
    assert [sample["index"] for sample in outcome.json["bad"]] == [*faults, 70]
    status, text, _ = command("scan", listing)
    assert status == 1
    assert f"{files[1]} (sample 1): the JPEG file is truncated" in text
    assert all(files[index] in text for index in faults)


def test_it_counts_the_files_that_a_folders_reader_skips(command, tmp_path):
    write_files(tmp_path / "cats", [GOOD])
    assert "Skipped" not in command("scan", tmp_path).out
    for name in ("a.xml", "b.XML", "notes", ".DS_Store"):
        write(tmp_path / "cats" / name, b"<annotation/>")
    for name in ("c.gif", "download"):
        write(tmp_path / "cats" / name, encode(picture(30, 40), "GIF"))
    outcome = command("scan", tmp_path, "--json")
    assert (outcome.status, outcome.json["samples"], outcome.json["skipped"]) == (0, 3, {".xml": 2, "": 1})
    assert "2 .xml, 1 without a suffix" in command("scan", tmp_path).out


@pytest.mark.parametrize("path", ["list.txt", "images/*"])
def test_files_without_labels_have_no_classes(command, tmp_path, path):
    files = write_files(tmp_path / "images", [GOOD] * 3)
    (tmp_path / "list.txt").write_text("".join(f"{file}\n" for file in files))
    report = command("scan", tmp_path / path, "--json").json
    assert (report["good"], report["classes"]) == (3, [])
    shown = command("preview", tmp_path / path, "-o", tmp_path / "sheet.png", "--json").json
    assert [sample["label"] for sample in shown["samples"]] == [""] * 3


def test_it_survives_a_dataset_without_one_good_sample(command, tmp_path):
    write_files(tmp_path / "class", [b"junk"] * 3)
    status, text, _ = command("scan", tmp_path)
    assert status == 1
    assert text.count("it is not an image") == 3


def test_a_bad_record_is_named_by_its_database(command, tmp_path):
    write_lmdb(tmp_path / "db", [datum(GOOD, 7), datum(GOOD[:-150], 7), datum(GOOD, 2)])
    report = command("scan", tmp_path / "db", "--json").json
    assert report["format"] == "Caffe LMDB"
    assert [(entry["label"], entry["count"]) for entry in report["classes"]] == [(2, 1), (7, 2)]
    assert [(sample["index"], "db" in sample["name"]) for sample in report["bad"]] == [(1, True)]


def test_text_labels_are_counted_and_shown(command, tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        for key, label in enumerate([b"cat\n", b"12", b"cat"]):
            for suffix, content in (("jpg", GOOD), ("cls", label)):
                member = tarfile.TarInfo(f"{key}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    report = command("scan", tmp_path / "shard.tar", "--json").json
    assert [(entry["label"], entry["count"]) for entry in report["classes"]] == [(12, 1), ("cat", 2)]
    shown = command("preview", tmp_path / "shard.tar", "-o", tmp_path / "sheet.png", "--json").json
    assert sorted(sample["label"] for sample in shown["samples"]) == ["12", "cat", "cat"]


@pytest.mark.parametrize("stored", ["HWC", "CHW", "Datum"])
def test_images_stored_as_pixels(command, tmp_path, stored):
    images = [picture(12, 17, number) for number in range(3)]
    planes = [np.ascontiguousarray(image.transpose(2, 0, 1)) for image in images]
    if stored == "Datum":
        extents = field(1, 3) + field(2, 12) + field(3, 17)
        write_lmdb(tmp_path / "data", [extents + field(4, image.tobytes()) + field(5, 1) for image in planes])
    else:
        (tmp_path / "data").mkdir()
        for number, image in enumerate(images if stored == "HWC" else planes):
            np.save(tmp_path / f"data/{number}.npy", image)
    report = command("scan", tmp_path / "data", "--json").json
    assert (report["kinds"], report["sizes"]["width"]["max"]) == ({"raw pixels": 3}, 17)
    assert (
        len(command("preview", tmp_path / "data", "-o", tmp_path / "sheet.png", "--json").json["samples"])
        == 3
    )


@pytest.mark.parametrize(
    ("classes", "form"), [(["previews"], "WebDataset"), (["cat", "dog"], "image folder")]
)
def test_an_archive_beside_folders_of_images(command, tmp_path, classes, form):
    write(tmp_path / "original.tar", tar_bytes([("0.jpg", GOOD)]))
    for name in classes:
        write_files(tmp_path / name, [GOOD])
    outcome = command("scan", tmp_path, "--json")
    assert (outcome.json["format"], "holds both" in outcome.err) == (form, True)


def test_shards_may_hold_different_kinds_of_image(command, tmp_path):
    write(tmp_path / "0.tar", tar_bytes([("0.jpg", GOOD)]))
    write(tmp_path / "1.tar", tar_bytes([("1.png", encode(picture(30, 40), "PNG"))]))
    assert command("scan", tmp_path, "--json").json["kinds"] == {"baseline JPEG": 1, "PNG": 1}


@pytest.mark.parametrize("path", ["", "**/*", "**"])
def test_each_partition_of_a_table_is_read_once(command, tmp_path, path):
    for name in ("cat", "dog"):
        (folder := tmp_path / f"year=1/kind={name}").mkdir(parents=True)
        pq.write_table(pa.table({"image": [GOOD] * 2, "label": [name] * 2}), folder / "part.parquet")
    if not path:
        (tmp_path / "year=0").mkdir()
    report = command("scan", tmp_path / path, "--json").json
    assert [(entry["label"], entry["count"]) for entry in report["classes"]] == [("cat", 2), ("dog", 2)]


def test_a_glob_of_images_in_any_format(command, tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.bmp", encode(picture(30, 40), "BMP"))
    assert command("scan", tmp_path / "*.bmp", "--json").json["kinds"] == {"BMP": 2}


@pytest.mark.parametrize(
    ("path", "form", "samples"),
    [
        ("caffe2_lmdb/mivisionx_encoded", "Caffe2 LMDB", 5),
        ("coco/mivisionx_val2017", "COCO", 4),
        ("coco/datumaro", "COCO", 1),
        ("hf_arrow/lerobot_pusht_image", "Arrow", 161),
        ("recordio/mivisionx", "RecordIO", 10),
        ("tfrecord/tfx_cifar10", "TFRecord", 128),
        ("webdataset/webdataset/sample.tgz", "WebDataset", 90),
    ],
)
def test_public_datasets_scan_and_preview(command, real_data, tmp_path, path, form, samples):
    report = command("scan", real_data(f"formats/{path}"), "--json").json
    assert (report["format"], report["good"], report["ok"]) == (form, samples, True)
    shown = command("preview", real_data(f"formats/{path}"), "-n", 4, "-o", tmp_path / "sheet.png", "--json")
    assert len(shown.json["samples"]) == min(samples, 4)


def test_a_split_that_lacks_a_class_is_scanned(command, tmp_path):
    for folder in ("train/ant", "train/bee", "train/cat", "val/ant", "val/cat"):
        write(tmp_path / folder / "a.jpg", encode(picture(30, 40), "JPEG"))
    outcome = command("scan", tmp_path / "val", "--json")
    assert (outcome.status, [entry["name"] for entry in outcome.json["classes"]]) == (0, ["ant", "cat"])
    assert "lacks ['bee']" in outcome.err
