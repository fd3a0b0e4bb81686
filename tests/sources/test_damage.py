"""Damaged data gives an error that names it, or a result: never a crash, a hang or a short epoch."""

import io
import os
import struct
import tarfile

import numpy as np
import pytest

from raydali import SampleError, fn
from raydali.batch import Batch
from raydali.cpu.formats.jpeg_header import parse_headers
from raydali.errors import DatasetError
from raydali.sources.storage.crc32c import masked_checksum
from support import containers as c
from support.formats import (
    CONTAINERS,
    FEATURES,
    FORMATS,
    open_program,
    pairs,
    read,
    read_program,
    samples,
    written,
)
from support.images import encode, picture

DATA = samples(12)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123456789\n"


def mutations(data, count, seed=0):
    """Seeded damage of several kinds, which falls mostly where the bytes are not padding."""
    rng = np.random.default_rng(seed)
    busy = np.flatnonzero(np.convolve(np.frombuffer(data, np.uint8) > 0, np.ones(9), "same"))
    for _ in range(count):
        damaged = bytearray(data)
        for at in rng.choice(busy, rng.integers(1, 4)).tolist():
            size = int(rng.integers(1, 9))
            match rng.integers(8):
                case 0:
                    del damaged[at:]
                case 1:
                    del damaged[at : at + size]
                case 2 | 3:
                    damaged[at : at + size] = bytes([rng.choice([0, 0x7F, 0x80, 0xFF])]) * size
                case 4:
                    damaged[at : at + size] = rng.bytes(size)
                case _ if at < len(damaged):
                    damaged[at] ^= 1 << rng.integers(8)
        yield bytes(damaged)


def replace(path, data):
    """Under another time too, since a file's clock can tick more slowly than these tests write."""
    moment = path.stat().st_mtime_ns + 1
    path.write_bytes(data)
    os.utime(path, ns=(moment, moment))


def outcome(define, path):
    """What was read, or None after an error that names the file."""
    try:
        return read(define)
    except (DatasetError, SampleError) as error:
        assert str(path) in str(error) or "found no samples" in str(error)
        return None


@pytest.mark.parametrize("name", CONTAINERS)
def test_damaged_containers(name, tmp_path):
    form, path = CONTAINERS[name], min(written(name, tmp_path, DATA).iterdir())
    whole, errors = pairs(read(lambda: form.read(path))), 0
    for damaged in mutations(path.read_bytes(), 120):
        replace(path, damaged)
        found = outcome(lambda: form.read(path), path)
        errors += found is None
        if found is not None and name in ("tar.gz", "tfrecord", "tfrecord.gz"):  # These have checksums.
            assert pairs(found) == whole[: len(found[0])]
    assert errors > 20


@pytest.mark.parametrize(
    ("name", "file"), [("numpy", "0001.npy"), ("coco", "instances.json"), ("file_list", "list.txt")]
)
def test_damaged_headers_annotations_and_lists(name, file, tmp_path):
    path = written(name, tmp_path, DATA[:3]) / file
    results = []
    for damaged in mutations(path.read_bytes(), 150):
        replace(path, damaged)
        results.append(outcome(lambda: FORMATS[name].read(tmp_path), ""))
    assert 20 < results.count(None) < 150


@pytest.mark.parametrize("size", [40, 20_000], ids=["whole", "with_a_hole"])
@pytest.mark.parametrize("name", ["caffe", "caffe2", "tfrecord"])
def test_damaged_messages_in_sound_containers(name, size, tmp_path):
    image = bytes(size)
    sound = {
        "caffe": c.datum(image, 300),
        "caffe2": c.tensor_protos(image, [300]),
        "tfrecord": c.example(image=image, label=300),
    }[name]
    records = [sound, *mutations(sound, 150)]
    path = (
        c.write(tmp_path / "data", c.tfrecord_bytes(records))
        if name == "tfrecord"
        else c.write_lmdb(tmp_path, records)
    )
    program, errors = open_program(lambda: FORMATS[name].read(path)), 0
    for index in range(1, len(records)):
        try:
            outputs = read_program(program, [0, index, 0])
        except SampleError as error:
            assert error.index == index
            errors += 1
        else:
            assert outputs[0][1].tobytes() in records[index]
            assert pairs([output[::2] for output in outputs]) == [(image, 300)] * 2
    assert errors > 20


@pytest.mark.parametrize("name", ["caffe", "caffe2", "tfrecord"])
def test_cutting_the_bulk_out_of_a_record_changes_no_verdict(name, tmp_path, monkeypatch):
    image = b"\1" + bytes(3000) + b"\2"
    sound = {
        "caffe": c.datum(image, 300),
        "caffe2": c.tensor_protos(image, [300]),
        "tfrecord": c.example(image=image, label=300),
    }[name]
    records = [sound, b"", sound * 2, sound[:1024], *mutations(sound, 100), *mutations(sound * 2, 50)]
    if name == "tfrecord":
        path = c.write(tmp_path / "data", c.tfrecord_bytes(records))
    else:
        path = c.write_lmdb(tmp_path, records)
    program = open_program(lambda: FORMATS[name].read(path))

    def verdict(index, whole_up_to):
        monkeypatch.setattr("raydali.sources.records.fields._SMALL_RECORD_BYTES", whole_up_to)
        try:
            return [pairs([output]) for output in read_program(program, [index, 0, index])]
        except SampleError as error:
            return str(error)

    for index in range(len(records)):
        assert verdict(index, 0) == verdict(index, 1 << 30), index


def test_damaged_jpeg_headers(tmp_path):
    sound = encode(
        picture(24, 40), exif=b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0"
    )
    scan = sound.index(b"\xff\xda") + 14
    files = [head + sound[scan:] * (row % 2) for row, head in enumerate(mutations(sound[:scan], 3000))]
    batch = Batch.from_samples([np.frombuffer(file, np.uint8) for file in files])
    headers = parse_headers(batch)
    alone = [parse_headers(Batch.from_samples([batch.sample(row).copy()])) for row in range(0, 3000, 10)]
    for field in ("height", "width", "components", "orientation"):  # No header is read past its own file.
        assert headers[field][::10].tolist() == [header[field][0] for header in alone]
    assert 0 < (headers["height"] == 24).sum() < 3000


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_images(format, monkeypatch):
    monkeypatch.setattr("raydali.cpu.decode.MAX_PIXELS", 10**6)
    files = list(mutations(encode(picture(8, 8), format), 100))
    program, errors = open_program(lambda: fn.decoders.image(fn.readers.dataset(source=files))), 0
    for index in range(len(files)):
        try:
            assert read_program(program, [index])[0][0].shape[2] == 3
        except SampleError as error:
            assert error.index == index
            errors += 1
    assert errors > 10


@pytest.mark.parametrize("name", CONTAINERS)
def test_truncation_is_never_a_short_epoch(name, tmp_path):
    path = min(written(name, tmp_path, DATA).iterdir())
    data = path.read_bytes()
    end = len(data.rstrip(b"\0"))
    if path.name == "data.mdb":
        end = data.rindex(DATA[0][0])  # Pages that hold no records may follow.
    for size in {13, end // 3, end // 2, end - 5, end // 512 * 512 or 14}:
        replace(path, data[:size])
        with pytest.raises(DatasetError, match=f"{path}.*(truncated|damaged).*(again|file again)"):
            open_program(lambda: CONTAINERS[name].read(tmp_path))


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (b"", "empty"),
        (b"<!DOCTYPE html><p>403", "a web page"),
    ],
    ids=["lfs", "empty", "html"],
)
def test_what_a_failed_download_leaves(name, content, message, tmp_path):
    path = c.write(tmp_path / "data", content)
    with pytest.raises(DatasetError, match=f"{path}: it is .*{message}"):
        open_program(lambda: CONTAINERS[name].read(path))


def test_the_wrong_reader_names_the_right_one(tmp_path):
    readers = {
        "tar": "webdataset",
        "tfrecord": "tfrecord",
        "recordio": "mxnet",
        "parquet": "parquet",
        "arrow": "arrow",
        "caffe": "caffe",
    }
    for name, reader in readers.items():
        path = min(written(name, tmp_path / name, DATA).iterdir())
        for other in readers.keys() - {name}:
            with pytest.raises(DatasetError, match=f"{path}: it is .* Read it with fn.readers.{reader}"):
                open_program(lambda other=other, path=path: CONTAINERS[other].read(path))


@pytest.mark.parametrize("size", [100, 50_000])
def test_a_wrong_checksum_names_the_record(size, tmp_path):
    records = [c.example(id=bytes(9), image=bytes([n]) * size, label=n) for n in range(3)]
    sound = c.tfrecord_bytes(records)
    for at in (len(sound) // 3 + 30, len(sound) // 2, len(sound) // 3 * 2 - 5):
        path = c.write(tmp_path / f"{at}.tfrecord", sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :])
        with pytest.raises(SampleError, match=f"{path}, record 1 .*checksum is wrong"):
            read(lambda path=path: fn.readers.tfrecord(path=path, features=FEATURES))


def test_lengths_are_checked_before_anything_is_allocated(tmp_path):
    length = struct.pack("<Q", 1 << 40)
    record = c.write(tmp_path / "a.tfrecord", length + struct.pack("<I", masked_checksum(length)) + bytes(9))
    member = tarfile.TarInfo("a.jpg")
    member.size = 1 << 40
    archive = c.write(tmp_path / "a.tar", member.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    for name, path in (("tfrecord", record), ("tar", archive)):
        with pytest.raises(DatasetError, match="claims 1,099,511,627,776 bytes, past the limit"):
            open_program(lambda name=name, path=path: CONTAINERS[name].read(path))
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (1 << 40,)}
    )
    with pytest.raises(DatasetError, match=r"a.npy: it is truncated"):
        open_program(lambda: fn.readers.numpy(files=[c.write(tmp_path / "a.npy", header.getvalue())]))
    os.truncate(hollow := c.write(tmp_path / "a.jpg", b""), 1 << 31)
    with pytest.raises(SampleError, match=r"a.jpg .*file too large"):
        read(lambda: fn.readers.file(files=[hollow]))


@pytest.mark.parametrize("name", ["caffe", "tar", "tfrecord", "recordio", "arrow"])
def test_a_file_that_shrinks_or_goes_while_it_is_read(name, tmp_path):
    path = min(written(name, tmp_path, DATA).iterdir())
    program = open_program(lambda: CONTAINERS[name].read(tmp_path))
    os.truncate(path, 100)
    with pytest.raises(DatasetError, match=f"{path}: it is shorter.* Tried 4 times"):
        read_program(program)
    path.unlink()
    with pytest.raises(DatasetError, match=f"{path}: no such file.* Every node"):
        read_program(program)
