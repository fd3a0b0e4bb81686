"""Writes datasets in the formats that the readers take."""

import io
import re
import struct
import tarfile

import numpy as np
import pytest


def varint(value):
    value &= 2**64 - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def field(number, value):
    """One protobuf field: an integer, a float or bytes."""
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    return varint(number << 3) + varint(int(value))


def datum(image, label):
    return field(4, image) + field(5, label) + field(7, 1)


def tensor_protos(*tensors):
    """A Caffe2 record of encoded images (bytes), pixels (uint8 arrays) and other arrays."""

    def proto(tensor):
        if isinstance(tensor, bytes):
            return field(2, 4) + field(6, tensor)
        tensor = np.asarray(tensor)
        if tensor.dtype == np.uint8:
            return b"".join(field(1, n) for n in tensor.shape) + field(2, 3) + field(5, tensor.tobytes())
        if tensor.dtype.kind == "f":
            return field(2, 1) + field(3, tensor.astype("<f4").tobytes())
        return field(2, 2) + field(4, b"".join(map(varint, tensor.ravel().tolist())))

    return b"".join(field(1, proto(tensor)) for tensor in tensors)


def write_lmdb(path, values, **options):
    lmdb = pytest.importorskip("lmdb")
    with lmdb.open(str(path), map_size=1 << 32, **options) as env, env.begin(write=True) as transaction:
        for number, value in enumerate(values):
            transaction.put(b"%09d" % number, value)
    return path


def example(**features):
    """A TensorFlow `Example` of bytes, lists of integers and lists of floats."""

    def feature(value):
        if isinstance(value, bytes):
            return field(1, field(1, value))
        values = np.atleast_1d(value)
        if values.dtype.kind == "f":
            return field(2, field(1, values.astype("<f4").tobytes()))
        return field(3, field(1, b"".join(map(varint, values.tolist()))))

    entries = (
        field(1, field(1, name.encode()) + field(2, feature(value))) for name, value in features.items()
    )
    return field(1, b"".join(entries))


def tfrecord_bytes(records):
    library = pytest.importorskip("crc32c")

    def checksum(data):
        crc = library.crc32c(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    lengths = [struct.pack("<Q", len(record)) for record in records]
    return b"".join(
        n + checksum(n) + record + checksum(record) for n, record in zip(lengths, records, strict=True)
    )


RECORDIO_MAGIC = struct.pack("<I", 0xCED7230A)


def recordio_record(payload, label):
    """One record, cut into parts wherever it holds the magic number at a multiple of four bytes."""
    labels = np.asarray(label, "<f4")
    head = (labels.size, 0) if labels.ndim else (0, label)
    data = struct.pack("<IfQQ", *head, 0, 0) + (labels.tobytes() if labels.ndim else b"") + payload
    cuts = [found.start() for found in re.finditer(re.escape(RECORDIO_MAGIC), data) if found.start() % 4 == 0]
    parts = [data[start + 4 : stop] for start, stop in zip([-4, *cuts], [*cuts, len(data)], strict=True)]
    kinds = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
    return b"".join(
        RECORDIO_MAGIC + struct.pack("<I", kind << 29 | len(part)) + part + bytes(-len(part) % 4)
        for kind, part in zip(kinds, parts, strict=True)
    )


def tar_bytes(members, format=tarfile.GNU_FORMAT):
    """An archive of (name, bytes) pairs, or of ready `TarInfo`s that have no data."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return file.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
