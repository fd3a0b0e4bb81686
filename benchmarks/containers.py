"""Writes JPEG files as the containers that the benchmarks compare.

Each function takes the files, a label for each, and a folder, which it returns for the reader's `path`. Tar
samples have the members "jpg" and "cls", and TFRecords the features "image/encoded" and "image/class/label".
"""

import io
import struct
import tarfile
from pathlib import Path

SHARD_SAMPLES = 1000


def write_caffe_lmdb(files, labels, folder):
    import lmdb

    size = 2 * sum(Path(file).stat().st_size + 8192 for file in files) + (1 << 20)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with lmdb.open(str(folder), map_size=size, sync=False) as database:
        for _, samples in _shards(files, labels, folder):
            with database.begin(write=True) as transaction:
                for number, image, label in samples:
                    transaction.put(b"%09d" % number, _field(4, image) + _field(5, label) + _field(7, 1))
    return folder


def write_tar_shards(files, labels, folder):
    for stem, samples in _shards(files, labels, folder):
        with tarfile.open(f"{stem}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, image, label in samples:
                for extension, data in (("jpg", image), ("cls", b"%d" % label)):
                    member = tarfile.TarInfo(f"{number:09}.{extension}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    return folder


def write_tfrecord_shards(files, labels, folder):
    for stem, samples in _shards(files, labels, folder):
        with open(f"{stem}.tfrecord", "wb") as shard:
            for _, image, label in samples:
                features = {
                    b"image/encoded": _field(1, _field(1, image)),
                    b"image/class/label": _field(3, _field(1, _varint(label))),
                }
                entries = (_field(1, _field(1, name) + _field(2, value)) for name, value in features.items())
                example = _field(1, b"".join(entries))
                shard.write(_checksummed(struct.pack("<Q", len(example))) + _checksummed(example))
    return folder


def _shards(files, labels, folder):
    """Each shard's path without a suffix, and its samples' numbers, bytes and labels."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for shard, first in enumerate(range(0, len(files), SHARD_SAMPLES)):
        numbers = range(first, min(first + SHARD_SAMPLES, len(files)))
        yield (
            Path(folder, f"shard-{shard:05}"),
            ((n, Path(files[n]).read_bytes(), int(labels[n])) for n in numbers),
        )


def _varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _field(number, value):
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    return _varint(number << 3) + _varint(value)


def _checksummed(data):
    import crc32c

    crc = crc32c.crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)  # TFRecord's mask.
