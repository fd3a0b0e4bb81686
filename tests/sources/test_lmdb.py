import re

import lmdb
import numpy as np
import pytest

from raydali import SampleError, fn
from raydali.errors import ArgumentError, DatasetError
from raydali.operators.readers.detect import detect
from support import containers as c
from support.formats import open_program, pairs, read, samples
from support.running import assert_same, run, run_dali

# lmdb 3 can also write LMDB 1.0, whose pages are laid out differently.
VERSIONS = [{}, {"lib_version": 1}] if int(lmdb.__version__.partition(".")[0]) >= 3 else [{}]


@pytest.mark.parametrize("options", VERSIONS, ids=str)
def test_a_deep_tree_that_has_been_edited_reads_as_the_library_reads_it(tmp_path, options):
    rng = np.random.default_rng(0)
    with lmdb.open(str(tmp_path), map_size=1 << 30, sync=False, **options) as env:
        keys = [rng.bytes(rng.integers(1, 200)) for _ in range(4000)]
        for turn in range(3):
            with env.begin(write=True) as transaction:
                for key in keys[turn::3]:
                    transaction.put(key, rng.bytes(rng.choice([0, 1, 70, 2100, 9000])))
                for key in keys[turn::7]:
                    transaction.delete(key)
        assert env.stat()["depth"] >= 3
        with env.begin() as transaction:  # It is still open, which the library would not allow twice.
            assert pairs(read(lambda: fn.readers.lmdb(path=tmp_path))) == [v for _, v in transaction.cursor()]


@pytest.mark.parametrize("options", VERSIONS, ids=str)
def test_sub_databases(tmp_path, options):
    with lmdb.open(str(tmp_path / "one.lmdb"), subdir=False, max_dbs=3, **options) as env:
        for name in (b"images", b"label", b"many"):
            database = env.open_db(name, dupsort=name == b"many")
            with env.begin(database, write=True) as transaction:
                for key in (b"b", b"a"):
                    transaction.put(key, name + key)
    path = tmp_path / "one.lmdb"
    outputs = read(lambda: [fn.readers.lmdb(path=path, database=name) for name in ("images", "label")])
    assert [pairs([output]) for output in outputs] == [[b"imagesa", b"imagesb"], [b"labela", b"labelb"]]
    for database, message in (
        (None, "sub-databases 'images', 'label'"),
        ("x", "It has: 'images'"),
        ("many", "dupsort"),
    ):
        with pytest.raises(DatasetError, match=message):
            open_program(lambda database=database: fn.readers.lmdb(path=path, database=database))


def write_keys(path, items):
    with lmdb.open(str(path)) as env, env.begin(write=True) as transaction:
        for key, value in items.items():
            transaction.put(key.encode(), value)


@pytest.mark.parametrize("patterns", [["image-*", "label-*"], ["*.jpg", "*_cls"], ["p*", "q*"]], ids=str)
def test_samples_under_several_keys(tmp_path, patterns):
    data = {n: (b"\xff\xd8\xff image %d" % n, b"%d" % n) for n in range(300)}
    items = {
        key.replace("*", str(n)): part for n in data for key, part in zip(patterns, data[n], strict=True)
    }
    write_keys(tmp_path, {**items, "num-samples": b"300"})
    with pytest.raises(DatasetError, match=re.escape(f"kinds of key. Pass keys={patterns}")):
        open_program(lambda: fn.readers.lmdb(path=tmp_path))
    found = pairs(read(lambda: fn.readers.lmdb(path=tmp_path, keys=patterns)))
    assert sorted(found) == sorted((image, n) for n, (image, _) in data.items())
    assert pairs(read(lambda: detect(tmp_path).image)) == [image for image, _ in found]
    assert open_program(lambda: fn.readers.lmdb(path=tmp_path, keys="*")).length == 601
    write_keys(tmp_path, {patterns[0].replace("*", "777"): b"alone"})
    with pytest.raises(DatasetError, match=r"it has the key '\S*777\S*', but not"):
        open_program(lambda: fn.readers.lmdb(path=tmp_path, keys=patterns))
    with pytest.raises(DatasetError, match=r"none of its keys matches 'x\*'"):
        open_program(lambda: fn.readers.lmdb(path=tmp_path, keys="x*"))


@pytest.mark.parametrize(
    ("kept", "notes"),
    [
        (["0", "1"], ["__keys__", "__len__"]),
        (["cat_1", "cat_2", "dog_1", "dog_2"], ["length"]),
        (["apple", "length", "size"], []),
    ],
)
def test_a_databases_notes_on_itself_are_no_samples(tmp_path, kept, notes):
    write_keys(tmp_path, {key: key.encode() for key in kept + notes})
    assert pairs(read(lambda: fn.readers.lmdb(path=tmp_path))) == [key.encode() for key in kept]


@pytest.mark.parametrize("keys", ["image-", "*-*", []])
def test_a_pattern_has_one_star(keys):
    with pytest.raises(ArgumentError, match=r"needs one \*"):
        fn.readers.lmdb(path="db", keys=keys)


def test_a_read_only_folder_gets_no_lock_file(tmp_path):
    path = c.write_lmdb(tmp_path / "db", [b"a"], lock=False)
    path.chmod(0o555)
    assert pairs(read(lambda: fn.readers.lmdb(path=[path, path]))) == [b"a", b"a"]
    assert [file.name for file in path.iterdir()] == ["data.mdb"]


def test_a_database_of_something_else_names_the_readers(tmp_path):
    records = {
        "pickles": b"\x80\x04K\x01.",
        "caffe": c.datum(b"jpeg", 1),
        "caffe2": c.tensor_protos(b"jpeg", [1]),
    }
    for name, record in records.items():
        path = c.write_lmdb(tmp_path / name, [record])
        for reader in {"caffe", "caffe2"} - {name}:
            with pytest.raises(DatasetError, match=r"key '000000000': it is not a Caffe.*fn.readers.lmdb"):
                open_program(lambda reader=reader, path=path: getattr(fn.readers, reader)(path=path))


@pytest.mark.parametrize("arguments", [{}, {"image_available": False}, {"label_available": False}], ids=str)
def test_caffe_equals_dalis(tmp_path, arguments):
    raw = c.field(1, 1) + c.field(2, 2) + c.field(3, 4) + c.field(4, bytes(range(8)))
    path = str(c.write_lmdb(tmp_path, [c.datum(*samples(1)[0]), c.datum(b"x", -7), raw]))

    def define(dali):
        nodes = dali.fn.readers.caffe(path=path, **arguments)
        return nodes if arguments else tuple(nodes)

    assert_same(run(define, 3), run_dali(define, 3))


def test_a_datum_of_floats(tmp_path):
    c.write_lmdb(tmp_path, [c.field(5, 3) + c.field(6, 0.5) + c.field(6, -2.0)])
    ((values,), (label,)) = read(lambda: fn.readers.caffe(path=tmp_path))
    assert (values.dtype, values.tolist(), label.tolist()) == (np.float32, [0.5, -2.0], [3])


PIXELS = np.arange(24, dtype=np.uint8)


@pytest.mark.parametrize(
    ("tensors", "arguments"),
    [
        ((b"jpeg", [-3]), {}),
        ((PIXELS.reshape(4, 6), [1]), {}),
        ((PIXELS.reshape(2, 4, 3), [0.5]), {}),
        ((b"jpeg", [0.5, 2.0, 3.0]), {"label_type": 2, "num_labels": 3}),
        ((b"jpeg", [1], [7, 8], [0.25]), {"additional_inputs": 2}),
        ((b"jpeg", [1], [1, 2, 3, 4]), {"bbox": True}),
    ],
)
def test_caffe2_equals_dalis(tmp_path, tensors, arguments):
    path = str(c.write_lmdb(tmp_path, [c.tensor_protos(*tensors)] * 2))

    def define(dali):
        return tuple(dali.fn.readers.caffe2(path=path, **arguments))

    assert_same(run(define, 2), run_dali(define, 2))


def test_caffe2_sparse_labels_and_records_that_do_not_fit(tmp_path):
    labels = [([1, 3], [0.5, 2.0]), ([9], [1.0]), ([1, 2], [1.0])]
    c.write_lmdb(tmp_path, [c.tensor_protos(*label) for label in labels])

    def define():
        return fn.readers.caffe2(path=tmp_path, image_available=False, label_type=3, num_labels=4)

    assert read(define, [0])[0][0].tolist() == [0, 0.5, 0, 2]
    ((sparse,),) = read(
        lambda: fn.readers.caffe2(path=tmp_path, image_available=False, label_type=1, num_labels=4), [0]
    )
    assert (sparse.dtype, sparse.tolist()) == (np.int32, [0, 1, 0, 1])
    for index, message in ((1, r"not in \[0, 4\)"), (2, "one weight for each label")):
        with pytest.raises(SampleError, match=f"key '00000000{index}'.*{message}"):
            read(define, [0, index])
    with pytest.raises(DatasetError, match=r"holds 2 tensor.*`image_available`"):
        open_program(lambda: fn.readers.caffe2(path=tmp_path))
