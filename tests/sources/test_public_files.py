"""Containers that other people's tools wrote, against each format's own library or DALI."""

import gzip
import json
import tarfile

import lmdb
import numpy as np
import pyarrow as pa
import pytest

import raydali
from raydali import fn, tfrecord
from raydali.operators.readers.detect import detect
from support.formats import open_program, pairs, read, read_program
from support.running import assert_same, run, run_dali


@pytest.fixture
def formats(real_data):
    return real_data("formats")


def same_as_dali(define, count):
    assert open_program(lambda: define(raydali)).length == count
    assert_same(run(define, count), run_dali(define, count))


def test_recordio(formats):
    path, index = (str(formats / f"recordio/mivisionx/train.{suffix}") for suffix in ("rec", "idx"))
    same_as_dali(lambda dali: tuple(dali.fn.readers.mxnet(path=path, index_path=index)), 10)
    assert_same(
        read(lambda: fn.readers.mxnet(path=path)), read(lambda: fn.readers.mxnet(path=path, index_path=index))
    )


def test_caffe(formats, tmp_path):
    (tmp_path / "data.mdb").symlink_to(formats / "caffe_lmdb/mivisionx_encoded/data.mdb")
    same_as_dali(lambda dali: tuple(dali.fn.readers.caffe(path=str(tmp_path))), 5)


def test_caffe2_with_jpegs_described_as_pixels(formats):
    path = formats / "caffe2_lmdb/mivisionx_encoded"
    found = pairs(read(lambda: fn.readers.caffe2(path=path)))
    assert [label for _, label in found] == [330, 788, 506, 827, 345]
    with lmdb.open(str(path), readonly=True, lock=False) as env, env.begin() as transaction:
        for (image, _), (_, record) in zip(found, transaction.cursor(), strict=True):
            assert image == record[record.index(b"\xff\xd8") : record.rindex(b"\xff\xd9") + 2]


@pytest.mark.parametrize(
    "name", ["tfx_cifar10/cifar10_test", "datumaro/train", "datumaro/val", "datumaro/test"]
)
def test_tfrecord(formats, name):
    library = pytest.importorskip("tfrecord.reader")
    path = formats / f"tfrecord/{name}.tfrecord"
    examples = [
        library.example_pb2.Example.FromString(bytes(r)).features.feature
        for r in library.tfrecord_iterator(str(path))
    ]
    kinds = {
        "bytes_list": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "float_list": tfrecord.VarLenFeature(tfrecord.float32),
        "int64_list": tfrecord.VarLenFeature(tfrecord.int64),
    }
    lists = {key: feature.WhichOneof("kind") for key, feature in examples[0].items()}
    lists = {key: kind for key, kind in lists.items() if kind and len(examples[0][key].bytes_list.value) < 2}
    outputs = read(
        lambda: fn.readers.tfrecord(path=path, features={key: kinds[kind] for key, kind in lists.items()})
    )
    assert len(outputs) >= 3
    for (key, kind), found in zip(lists.items(), outputs, strict=True):
        values = [getattr(example[key], kind).value for example in examples]
        assert [sample.tolist() for sample in found] == [
            list(b"".join(v) if kind == "bytes_list" else v) for v in values
        ]


def test_webdataset(formats, tmp_path):
    path = formats / "webdataset/webdataset/sample.tgz"
    with tarfile.open(path) as archive:
        contents = [archive.extractfile(member).read() for member in archive]
    labels, images = read(lambda: fn.readers.webdataset(paths=path, ext=["cls", "png"]))
    assert (pairs([labels]), pairs([images])) == (contents[::2], contents[1::2])
    (plain := tmp_path / "sample.tar").write_bytes(gzip.decompress(path.read_bytes()))
    same_as_dali(lambda dali: tuple(dali.fn.readers.webdataset(paths=str(plain), ext=["png", "cls"])), 90)


def test_arrow(formats):
    path = formats / "hf_arrow/lerobot_pusht_image"
    table = pa.ipc.open_stream(path / "data-00000-of-00001.arrow").read_all()
    for name, found in zip(
        table.column_names, read(lambda: fn.readers.arrow(path=path, columns=table.column_names)), strict=True
    ):
        expected = [
            list(cell["bytes"]) if isinstance(cell, dict) else cell for cell in table[name].to_pylist()
        ]
        assert [sample.tolist() for sample in found] == expected


def test_array_record(formats):
    module = pytest.importorskip("array_record.python.array_record_data_source")
    source = module.ArrayRecordDataSource(sorted(map(str, (formats / "array_record/grain").iterdir())))
    assert pairs(read(lambda: fn.readers.dataset(source=source), [9, 0, 5])) == [b"9", b"0", b"5"]


@pytest.mark.filterwarnings("ignore:Use `polygon_masks`")
@pytest.mark.parametrize(
    "arguments",
    [
        {"image_ids": True},
        {"ltrb": True, "ratio": True, "polygon_masks": True},
        {"masks": True, "avoid_class_remapping": True, "include_iscrowd": False},
        {"size_threshold": 150, "skip_empty": True, "polygon_masks": True},
        {"pixelwise_masks": True, "include_iscrowd": False, "image_ids": True},
        {"images": ["000000448263.jpg", "000000061471.jpg"] * 2},
    ],
    ids=str,
)
def test_coco(formats, arguments):
    if "pixelwise_masks" in arguments:
        pytest.importorskip("pycocotools")
    root = formats / "coco/mivisionx_val2017"
    paths = {
        "file_root": str(root / "val_2017_small"),
        "annotations_file": str(root / "instances_val2017_small.json"),
    }

    def define(dali):
        return tuple(dali.fn.readers.coco(**paths, **arguments))

    assert_same(run(define, 5), run_dali(define, 5))


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize("compressed", [False, True])
def test_coco_crowds_are_drawn_as_pycocotools_draws_them(formats, tmp_path, compressed):
    library = pytest.importorskip("pycocotools.mask")
    root = formats / "coco/mivisionx_val2017"
    document = json.loads((root / "instances_val2017_small.json").read_text())
    document["annotations"] = crowds = [item for item in document["annotations"] if item["iscrowd"]]
    expected = []
    for item in sorted(crowds, key=lambda item: item["image_id"]):
        encoded = library.frPyObjects(item["segmentation"], *item["segmentation"]["size"])
        expected.append(library.decode(encoded)[..., None].astype(np.int32) * item["category_id"])
        if compressed:
            item["segmentation"]["counts"] = encoded["counts"].decode()
    (path := tmp_path / "crowds.json").write_text(json.dumps(document))
    options = {"pixelwise_masks": True, "skip_empty": True, "avoid_class_remapping": True}
    program = open_program(
        lambda: fn.readers.coco(file_root=root / "val_2017_small", annotations_file=path, **options)
    )
    assert_same(read_program(program)[3:], [expected])
    assert program.class_names()[:3] == ["", "person", "bicycle"]


@pytest.mark.parametrize("name", ["instances_train", "instances_val", "person_keypoints_val"])
def test_small_coco(formats, name):
    root = formats / "coco/datumaro"
    paths = {
        "file_root": f"{root}/images/{name.rpartition('_')[2]}",
        "annotations_file": f"{root}/annotations/{name}.json",
    }
    same_as_dali(lambda dali: tuple(dali.fn.readers.coco(**paths, image_ids=True)), 1)


@pytest.mark.parametrize(
    ("path", "form", "count"),
    [
        ("recordio/mivisionx", "RecordIO", 10),
        ("caffe_lmdb/mivisionx_encoded", "Caffe LMDB", 5),
        ("caffe2_lmdb/mivisionx_encoded/data.mdb", "Caffe2 LMDB", 5),
        ("tfrecord/tfx_cifar10", "TFRecord", 128),
        ("tfrecord/datumaro/*.tfrecord", "TFRecord", 3),
        ("webdataset/webdataset", "WebDataset", 90),
        ("hf_arrow/lerobot_pusht_image", "Arrow", 161),
        ("coco/mivisionx_val2017", "COCO", 4),
        ("coco/datumaro/annotations/instances_val.json", "COCO", 1),
        ("images/libjpeg_turbo", "image folder", 3),
    ],
)
def test_each_is_recognised_and_its_images_decode(formats, path, form, count):
    found = detect(formats / path)
    (images,) = read(lambda: fn.decoders.image(found.image))
    assert (found.format, len(images), {image.shape[2] for image in images}) == (form, count, {3})
