"""Writes MNIST's IDX files as the Caffe2 LMDBs that DALI's tutorials read.

    python examples/tutorials/write_mnist_lmdb.py IDX_FOLDER ROOT

makes ROOT/db/MNIST/training and ROOT/db/MNIST/testing. The tutorials find them with DALI_EXTRA_PATH=ROOT.
It needs `pip install lmdb`, which reading them does not.
"""

import argparse
import gzip
import io
import struct
from pathlib import Path

import lmdb
import numpy as np
from PIL import Image

SPLITS = {"training": "train", "testing": "t10k"}
INT32, STRING = 2, 4  # Caffe2's TensorProto.DataType


def read_idx(folder, name):
    """The array of bytes in the IDX file of this name, gzipped or not."""
    plain, zipped = Path(folder, name), Path(folder, f"{name}.gz")
    if not (plain.exists() or zipped.exists()):
        raise FileNotFoundError(f"{folder} has neither {plain.name} nor {zipped.name}.")
    content = plain.read_bytes() if plain.exists() else gzip.decompress(zipped.read_bytes())
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{name} in {folder} is not an IDX file of unsigned bytes.")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def field(number, value):
    """One protobuf field that holds a whole number or bytes."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def caffe2_record(encoded_image, label):
    """A TensorProtos message: the image as a string, then the label."""
    image = field(2, STRING) + field(6, encoded_image)
    return field(1, image) + field(1, field(2, INT32) + field(4, varint(label)))


def encode_jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=95)
    return file.getvalue()


def write_lmdb(path, records):
    """Stores `records` in order, in place of whatever the database held."""
    Path(path).mkdir(parents=True, exist_ok=True)
    with lmdb.open(str(path), map_size=1 << 30) as database:
        table = database.open_db()
        with database.begin(write=True) as transaction:
            transaction.drop(table, delete=False)
            for number, record in enumerate(records):
                transaction.put(b"%08d" % number, record, append=True)


def write_mnist(idx_folder, root, limit=None):
    """Writes both splits, or the first `limit` digits of each, and returns the folder that holds them."""
    target = Path(root, "db", "MNIST")
    for split, prefix in SPLITS.items():
        images = read_idx(idx_folder, f"{prefix}-images-idx3-ubyte")[:limit]
        labels = read_idx(idx_folder, f"{prefix}-labels-idx1-ubyte")[:limit].tolist()
        digits = zip(images, labels, strict=True)
        write_lmdb(target / split, (caffe2_record(encode_jpeg(image), label) for image, label in digits))
    return target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("idx_folder", help="holds train-images-idx3-ubyte(.gz) and the other three files")
    parser.add_argument("root", help="where db/MNIST is written")
    parser.add_argument("--limit", type=int, help="write only this many digits of each split")
    print("Wrote", write_mnist(**vars(parser.parse_args())))
