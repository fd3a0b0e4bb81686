"""Writes datasets in the formats that the readers take."""

import struct

import lmdb
import numpy as np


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
    with lmdb.open(str(path), map_size=1 << 32, **options) as env, env.begin(write=True) as transaction:
        for number, value in enumerate(values):
            transaction.put(b"%09d" % number, value)
    return path
