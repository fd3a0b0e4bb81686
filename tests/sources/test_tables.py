import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from raydali import SampleError, fn
from raydali.errors import DatasetError
from support.formats import open_program, pairs, read, samples, written


@pytest.fixture(params=["parquet", "arrow", "lz4"])
def store(request, tmp_path):
    """Writes columns to a file, and returns a function that defines a reader of some of them."""

    def write(**columns):
        table, path = pa.table(columns), tmp_path / "table"
        if request.param == "parquet":
            pq.write_table(table, path, row_group_size=2)
        else:
            options = pa.ipc.IpcWriteOptions(compression=None if request.param == "arrow" else "lz4")
            with pa.ipc.new_file(path, table.schema, options=options) as writer:
                writer.write_table(table, max_chunksize=2)
        reader = fn.readers.parquet if request.param == "parquet" else fn.readers.arrow
        return lambda *names: lambda: reader(path=path, columns=names)

    return write


def test_each_type_of_column(store):
    grid = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
    words = ["a", "", "ünï"]
    encoded = [np.frombuffer(word.encode(), np.uint8) for word in words]
    cases = {
        "small": (pa.array([1, -2, 3], pa.int8()), np.array([1, -2, 3], np.int8)),
        "wide": (pa.array([0.5, 1, 2]), np.array([0.5, 1, 2])),
        "flag": (pa.array([True, False, True]), np.array([True, False, True])),
        "a.b": (pa.array([1, 2, 3], pa.timestamp("ms")), np.array([1, 2, 3])),
        "text": (pa.array(words), encoded),
        "long": (pa.array(words, pa.large_binary()), encoded),
        "coded": (pa.array(words).dictionary_encode(), encoded),
        "hash": (pa.array([b"ab"] * 3, pa.binary(2)), np.array([[97, 98]] * 3, np.uint8)),
        "ragged": (pa.array([[1], [], [2, 3]]), [np.array(row, np.int64) for row in ([1], [], [2, 3])]),
        "nested": (pa.array(grid.tolist(), pa.list_(pa.list_(pa.float32(), 3))), grid),
        "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(grid), grid),
    }
    objects = [{"box": [[1, 2], [3, 4]]}, {"box": []}, {"box": [[5, 6]]}]
    define = store(**{name: column for name, (column, _) in cases.items()}, objects=objects)
    *outputs, boxes = read(define(*cases, "objects.box"), [2, 0, 1])
    for (name, (_, expected)), found in zip(cases.items(), outputs, strict=True):
        for row, sample in zip([2, 0, 1], found, strict=True):
            np.testing.assert_array_equal(sample, expected[row], name, strict=True)
    assert [box.tolist() for box in boxes] == [[[5, 6]], [[1, 2], [3, 4]], []]


def test_bad_cells_are_bad_samples(store):
    define = store(
        null=[1, None, 3],
        inner=[[1], [2, None], [3]],
        uneven=[[[1]], [[1, 2], [3]], [[3]]],
        image=[
            {"bytes": b"\1", "path": None},
            {"bytes": None, "path": "a.jpg"},
            {"bytes": b"\3", "path": "b"},
        ],
    )
    for name, reason in {"null": "null", "inner": "null", "uneven": "unequal", "image": "no bytes"}.items():
        assert [sample.item() for sample in read(define(name), [0, 2])[0]] == [1, 3]
        with pytest.raises(SampleError, match=f"table, row 1 .*'{name}' .*{reason}"):
            read(define(name))


def test_fields_of_lists_of_structs_and_rows_without_any(store):
    one, other = ({"bbox": [n, 2, 3, 4], "more": {"class": n}} for n in (1, 5))
    define = store(objects=[[], [], [], [one, other], [other], [one, None], None])
    boxes, classes = read(define("objects.bbox", "objects.more.class"), [0, 3, 4])
    assert [sample.shape for sample in boxes] == [(0, 4), (2, 4), (1, 4)]
    assert boxes[1].tolist() == [one["bbox"], other["bbox"]]
    assert [sample.tolist() for sample in classes] == [[], [1, 5], [5]]
    assert read(define("objects.bbox"), [1])[0][0].shape == (0, 4)
    for row in (5, 6):
        with pytest.raises(SampleError, match=f"row {row} .*null"):
            read(define("objects.bbox"), [row])


def test_a_column_without_any_box_takes_its_shape_from_its_type(store):
    define = store(boxes=pa.array([[]], pa.list_(pa.list_(pa.float32(), 4))))
    assert read(define("boxes"))[0][0].shape == (0, 4)


def test_images_that_are_only_paths(store, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"first")
    (tmp_path / "b.jpg").write_bytes(b"second")
    cells = [(None, "a.jpg"), (b"embedded", "a.jpg"), (None, str(tmp_path / "b.jpg")), (None, None)]
    define = store(image=[{"bytes": data, "path": path} for data, path in cells])
    assert pairs(read(define("image"), [2, 1, 0])) == [b"second", b"embedded", b"first"]
    with pytest.raises(SampleError, match=r"row 3 .*null"):
        read(define("image"))


@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_columns_that_are_only_in_the_names_of_folders(tmp_path, form):
    keys = {"label": [10, -3, 10, None], "kind": ["a/é b", "7", "7", "7"], "ok": [True] * 4, "f": [0.5] * 4}
    table = pa.table({"row": range(4), **keys})
    ds.write_dataset(table, tmp_path, format=form, partitioning=list(keys), partitioning_flavor="hive")

    def define(*names):
        return lambda: getattr(fn.readers, form)(path=tmp_path, columns=names)

    rows = [row.item() for row in read(define("row"))[0]]
    label, row, kind, ok, f = read(
        define("label", "row", "kind", "ok", "f"), [rows.index(n) for n in range(3)]
    )
    assert [sample.tolist() for sample in label + row + f] == [10, -3, 10, 0, 1, 2, 0.5, 0.5, 0.5]
    assert (pairs([kind]), ok[0].dtype, ok[0]) == (["a/é b".encode(), b"7", b"7"], np.bool_, True)
    with pytest.raises(SampleError, match="'label' is null"):
        read(define("label"))


def test_files_that_number_their_classes_differently(tmp_path):
    for name, names in (("a", ["ant", "bee"]), ("b", ["bee"])):
        features = {"info": {"features": {"y": {"_type": "ClassLabel", "names": names}}}}
        table = pa.table({"y": [0]}, metadata={"huggingface": json.dumps(features)})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(DatasetError, match=r"label 0 is 'bee' in .*b.parquet, but 'ant'"):
        open_program(lambda: fn.readers.parquet(path=tmp_path, columns="y"))


def test_missing_and_unreadable_columns(store):
    define = store(label=[1], objects=[{"area": 1}])
    with pytest.raises(
        DatasetError, match=r"table: it has no column 'labels'. Its columns are: label, objects"
    ):
        open_program(define("labels"))
    with pytest.raises(DatasetError, match=r"such as 'objects.area'"):
        open_program(define("objects"))


def test_files_of_different_schemas(tmp_path):
    for name, value in (("a", 1), ("b", 1.5)):
        pq.write_table(pa.table({"x": [value]}), tmp_path / f"{name}.parquet")
    with pytest.raises(DatasetError, match=r"float64 in .*b.parquet, but 0-D int64 in .*a.parquet"):
        open_program(lambda: fn.readers.parquet(path=tmp_path, columns="x"))


def test_plain_arrow_is_read_where_it_lies(tmp_path, cache):
    written("arrow", tmp_path, samples(9))
    assert len(read(lambda: fn.readers.arrow(path=tmp_path, columns=["image", "label"]))[0]) == 9
    assert not (cache / "blocks").exists()


def test_a_huge_row_group_is_unpacked_in_bounded_memory(tmp_path):
    images = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(1 << 18), 1024, [None, pa.py_buffer(bytes(1 << 28))]
    )
    options = {
        "compression": "lz4",
        "use_dictionary": False,
        "write_batch_size": 4,
        "write_statistics": False,
    }
    pq.write_table(pa.table({"image": images.cast(pa.binary())}), tmp_path / "a.parquet", **options)
    script = f"""
import numpy as np, pyarrow as pa
from raydali.sources.storage.ragged import host_bytes
from raydali.sources.tables.table import TableSource, locate_tables
source = TableSource("Parquet", locate_tables("Parquet", [{str(tmp_path)!r}]), ["image"])
(batch,) = source.read(np.array([1023]), host_bytes)
print(len(batch.data), pa.default_memory_pool().max_memory())
"""
    size, peak = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert size == 1 << 18
    assert peak < 100 << 20  # The row group is 256 MiB.


def test_tensors_with_permuted_axes_are_refused(store):
    turned = np.arange(12).reshape(3, 2, 2).transpose(0, 2, 1)
    with pytest.raises(DatasetError, match=r"'x' .* order \[1, 0\].*ascontiguousarray"):
        read(store(x=pa.FixedShapeTensorArray.from_numpy_ndarray(turned))("x"))
