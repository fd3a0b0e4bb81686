"""One dataset in every format, and ways to read a reader's outputs."""

import gzip
import io
import json
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raydali
from raydali import fn, tfrecord
from raydali.order.schedule import Request
from raydali.pipeline import program_of
from support import containers as c
from support.running import compute

FEATURES = {
    "image": tfrecord.FixedLenFeature((), tfrecord.string),
    "label": tfrecord.FixedLenFeature([1], tfrecord.int64),
}


def samples(count, classes=4, sizes=(20, 300), seed=0):
    """(payload, label) pairs, sorted by class."""
    rng = np.random.default_rng([seed, count])
    return [(rng.bytes(rng.integers(*sizes)), number * classes // count) for number in range(count)]


def pipeline_of(define, batch_size=1):
    def outputs():
        nodes = define()
        return list(nodes.values()) if isinstance(nodes, dict) else nodes

    return raydali.pipeline_def(outputs)(batch_size=batch_size)


def open_program(define):
    return program_of(pipeline_of(define))


def read_program(program, indices=None):
    """For each output, the samples at `indices`, by default all."""
    indices = np.array(range(program.length) if indices is None else indices, np.int64)
    result = compute(program, Request(0, 0, np.arange(len(indices)), indices, np.ones(len(indices), bool)))
    return [[batch.sample(row) for row in range(len(batch))] for batch in result.outputs]


def read(define, indices=None):
    return read_program(open_program(define), indices)


def pairs(outputs):
    """What `read` returned, in the form of `samples`. Without labels, only the payloads."""
    payloads = [payload.tobytes() for payload in outputs[0]]
    if len(outputs) == 1:
        return payloads
    labels = [int(label.tobytes() if label.dtype == np.uint8 else label.item()) for label in outputs[1]]
    return list(zip(payloads, labels, strict=True))


class Format(NamedTuple):
    write: Callable
    read: Callable
    has_labels: bool = True

    def expected(self, data):
        return list(data) if self.has_labels else [payload for payload, _ in data]


def _shards(suffix, encode):
    def write(root, data):
        for shard, numbers in enumerate(np.array_split(np.arange(len(data)), 3)):
            c.write(root / f"part-{shard:03}{suffix}", encode([(n, *data[n]) for n in numbers.tolist()]))

    return write


def _tar(rows):
    return c.tar_bytes(
        m for n, data, label in rows for m in ((f"{n}.jpg", data), (f"{n}.cls", b"%d" % label))
    )


def _tfrecord(rows):
    return c.tfrecord_bytes([c.example(image=data, label=label) for _, data, label in rows])


def _recordio(rows):
    return b"".join(c.recordio_record(data, label) for _, data, label in rows)


def _table(rows):
    return pa.table(
        {"image": [{"bytes": row[1], "path": None} for row in rows], "label": [row[2] for row in rows]}
    )


def _parquet(rows):
    pq.write_table(
        _table(rows), file := io.BytesIO(), row_group_size=max(len(rows) // 2, 1), write_page_checksum=True
    )
    return file.getvalue()


def _arrow(rows, new=pa.ipc.new_stream, compression=None):
    table, file = _table(rows), io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=7)
    return file.getvalue()


def _names(data):
    return [f"{label:02}/{number:04}.jpg" for number, (_, label) in enumerate(data)]


def _folder(root, data):
    for name, (payload, _) in zip(_names(data), data, strict=True):
        c.write(root / name, payload)


def _file_list(root, data):
    _folder(root, data)
    (root / "list.txt").write_text("".join(f"{name} {int(name[:2])}\n" for name in _names(data)))


def _coco(root, data):
    _folder(root, data)
    document = {
        "images": [
            {"id": n, "file_name": name, "width": 8, "height": 8} for n, name in enumerate(_names(data))
        ],
        "annotations": [
            {"image_id": n, "category_id": row[1], "bbox": [0, 0, 4, 4]} for n, row in enumerate(data)
        ],
        "categories": [{"id": label, "name": str(label)} for label in range(data[-1][1] + 1)],
    }
    (root / "instances.json").write_text(json.dumps(document))


def _read_coco(root, **arguments):
    path = f"{root}/instances.json"
    return fn.readers.coco(file_root=root, annotations_file=path, avoid_class_remapping=True, **arguments)[
        ::2
    ]


def _numpy(root, data):
    for number, (payload, _) in enumerate(data):
        np.save(root / f"{number:04}.npy", np.frombuffer(payload, np.uint8))


def _lmdb(encode):
    return lambda root, data: c.write_lmdb(root, [encode(*row) for row in data], lock=False, sync=False)


def _read_list(root, **arguments):
    data = [
        (bytes.fromhex(payload), label) for payload, label in json.loads((root / "items.json").read_text())
    ]
    return fn.readers.dataset(source=data, fields=[0, 1], **arguments)


def _reader(function, keyword="path", **fixed):
    def read(root, **arguments):
        nodes = function(
            **{keyword: root if isinstance(root, list) else os.fspath(root)}, **fixed, **arguments
        )
        return list(nodes.values()) if isinstance(nodes, dict) else nodes

    return read


_read_tar = _reader(fn.readers.webdataset, "paths", ext=["jpg", "cls"])
_read_tfrecord = _reader(fn.readers.tfrecord, features=FEATURES)
_read_arrow = _reader(fn.readers.arrow, columns=["image", "label"])

CONTAINERS = {
    "caffe": Format(_lmdb(c.datum), _reader(fn.readers.caffe)),
    "caffe2": Format(_lmdb(lambda data, label: c.tensor_protos(data, [label])), _reader(fn.readers.caffe2)),
    "lmdb": Format(_lmdb(lambda data, label: data), _reader(fn.readers.lmdb), has_labels=False),
    "tar": Format(_shards(".tar", _tar), _read_tar),
    "tar.gz": Format(_shards(".tar.gz", lambda rows: gzip.compress(_tar(rows), 1, mtime=0)), _read_tar),
    "tfrecord": Format(_shards(".tfrecord", _tfrecord), _read_tfrecord),
    "tfrecord.gz": Format(
        _shards(".gz", lambda rows: gzip.compress(_tfrecord(rows), 1, mtime=0)), _read_tfrecord
    ),
    "recordio": Format(_shards(".rec", _recordio), _reader(fn.readers.mxnet)),
    "parquet": Format(_shards(".parquet", _parquet), _reader(fn.readers.parquet, columns=["image", "label"])),
    "arrow": Format(_shards(".arrow", _arrow), _read_arrow),
    "feather": Format(_shards(".feather", lambda rows: _arrow(rows, pa.ipc.new_file, "zstd")), _read_arrow),
}
ON_DISK = {
    **CONTAINERS,
    "folder": Format(_folder, _reader(fn.readers.file, "file_root")),
    "file_list": Format(
        _file_list, lambda root, **more: fn.readers.file(file_list=f"{root}/list.txt", **more)
    ),
    "coco": Format(_coco, _read_coco),
    "numpy": Format(_numpy, _reader(fn.readers.numpy, "file_root"), has_labels=False),
}
FORMATS = {
    **ON_DISK,
    "dataset": Format(
        lambda root, data: (root / "items.json").write_text(json.dumps([(p.hex(), n) for p, n in data])),
        _read_list,
    ),
}


def written(name, root, data):
    root.mkdir(parents=True, exist_ok=True)
    FORMATS[name].write(root, data)
    return root
