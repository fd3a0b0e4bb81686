"""Tar, TFRecord and RecordIO."""

import bz2
import lzma
import os
import struct
import subprocess
import tarfile
import zlib

import numpy as np
import pytest

from raydali import SampleError, fn, tfrecord, types
from raydali.errors import ArgumentError, DatasetError
from raydali.sources.storage import crc32c
from support import containers as c
from support.formats import CONTAINERS, FEATURES, open_program, pairs, read, samples, written
from support.running import assert_same, run, run_dali


def read_tar(tmp_path, members, ext=("jpg", "cls"), format=tarfile.GNU_FORMAT, **arguments):
    path = c.write(tmp_path / "a.tar", c.tar_bytes(members, format))
    outputs = read(lambda: fn.readers.webdataset(paths=path, ext=ext, **arguments))
    return [tuple(part.tobytes() for part in sample) for sample in zip(*outputs, strict=True)]


def named(*names):
    return [(name, name.encode()) for name in names]


def link(name, target, kind):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


def test_a_plain_tar_command_gives_whole_samples(tmp_path):
    names = [f"set.v1/{stem}.{ext}" for ext in ("jpg", "cls") for stem in ("é a", "b" * 150)]
    for name in [*names, "set.v1/._b.jpg", "set.v1/.DS_Store", "set.v1/README"]:
        c.write(tmp_path / name, name.encode())
    subprocess.run(["tar", "cf", "a.tar", "./set.v1"], cwd=tmp_path, check=True)
    images, labels = read(lambda: fn.readers.webdataset(paths=tmp_path, ext=["jpg", "cls"]))
    found = {
        image.tobytes().decode(): label.tobytes().decode()
        for image, label in zip(images, labels, strict=True)
    }
    assert found == dict(zip(names[:2], names[2:], strict=True))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_hard_links_and_members_far_apart(tmp_path, format):
    a, b = (f"{letter * 120}/é" for letter in "ab")
    members = [
        *named(f"{a}.jpg", f"{b}.jpg", "x.cls", "x.jpg"),
        *(link(f"{s}.cls", "x.cls", tarfile.LNKTYPE) for s in (b, a)),
    ]
    assert read_tar(tmp_path, members, format=format) == [
        (f"{s}.jpg".encode(), b"x.cls") for s in (a, b, "x")
    ]


def test_dots_in_names(tmp_path):
    members = named("img.1.jpg", "img.1.cls", "img.2.jpg", "img.2.cls")
    assert read_tar(tmp_path, members) == [(b"img.1.jpg", b"img.1.cls"), (b"img.2.jpg", b"img.2.cls")]
    members = named("a.png", "a.seg.png")
    assert read_tar(tmp_path / "both", members, ["png", "seg.png"]) == [(b"a.png", b"a.seg.png")]
    assert read_tar(tmp_path / "one", members, "png") == [(b"a.png",)]


@pytest.mark.parametrize("ext", [["jpg"], ["jpg", "cls"]])
@pytest.mark.parametrize("stems", [["a", "a.1"], ["a", "a.v2", "b"]])
def test_a_dotted_name_that_may_be_a_sample_is_never_lost_silently(tmp_path, stems, ext):
    members = named(*(f"{stem}.{end}" for stem in stems for end in ext))
    with pytest.raises(DatasetError, match=rf"'{stems[1]}.jpg' may be a sample.*dotted_names=True"):
        read_tar(tmp_path, members, ext)
    for choice, kept in ((True, stems), (False, [stem for stem in stems if "." not in stem])):
        found = read_tar(tmp_path, members, ext, dotted_names=choice)
        assert found == [tuple(f"{stem}.{end}".encode() for end in ext) for stem in kept]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.jpg a.cls b.jpg b.cls a.jpg a.cls", [(0, 1), (2, 3), (4, 5)]),
        ("a.jpg a.cls a.cls a.jpg", [(0, 1), (3, 2)]),
        ("a.jpg b.jpg b.cls a.cls b.cls a.jpg a.cls b.jpg", [(0, 3), (1, 2), (7, 4), (5, 6)]),
        ("a.jpg a.jpg a.cls a.cls", [(0, 2), (1, 3)]),
        ("a.jpg b.jpg b.cls a.cls a.jpg", [(1, 2), (4, 3)]),
        ("a.1.jpg a.1.cls a.2.jpg a.2.cls a.1.jpg a.1.cls", [(0, 1), (2, 3), (4, 5)]),
    ],
)
def test_a_name_that_comes_again_is_another_sample(tmp_path, names, expected):
    members = [(name, bytes([number])) for number, name in enumerate(names.split())]
    found = read_tar(tmp_path, members, missing_component_behavior="skip")
    assert [(image[0], label[0]) for image, label in found] == expected


def test_a_file_that_was_given_to_tar_twice_is_one_sample(tmp_path):
    members = [*named("a.jpg"), link("a.jpg", "a.jpg", tarfile.LNKTYPE)]
    assert read_tar(tmp_path, members, "jpg") == [(b"a.jpg",)]


def test_a_missing_member_matters_only_if_it_is_used(tmp_path):
    members = named("a.jpg", "a.cls", "b.jpg")
    with pytest.raises(DatasetError, match=r"a.tar: the sample 'b' has no 'cls'.*missing_component_behavior"):
        read_tar(tmp_path, members)
    images = read(lambda: fn.readers.webdataset(paths=tmp_path, ext=["jpg", "cls"])[0])
    assert pairs(images) == [b"a.jpg", b"b.jpg"]


def test_members_that_cannot_be_read_are_named(tmp_path):
    with pytest.raises(DatasetError, match=r"'a' has no 'cls'"):
        read_tar(tmp_path / "1", named("a.jpg", "a.cls", "a.jpg"))
    with pytest.raises(DatasetError, match=r"'b.jpg' is a link.*--dereference"):
        read_tar(tmp_path / "2", [link("b.jpg", "/data/b.jpg", tarfile.SYMTYPE)])
    with pytest.raises(DatasetError, match=r"'cls' member. The extensions there are: jpg, txt"):
        read_tar(tmp_path / "3", named("a.jpg", "a.txt"))
    with pytest.raises(DatasetError, match="the sample 'b' has no 'cls' member"):
        read_tar(tmp_path / "4", named("a.jpg", "a.cls", "b.jpg"), missing_component_behavior="error")
    with pytest.raises(SampleError, match=r"sample 'a'.*does not fit int32"):
        read_tar(tmp_path / "5", named("a.cls"), "cls", dtypes=types.INT32)


def test_appended_archives_are_all_read(tmp_path):
    path = c.write(tmp_path / "a.tar", c.tar_bytes(named("a.jpg")) + c.tar_bytes(named("b.jpg")))
    assert pairs(read(lambda: fn.readers.webdataset(paths=path, ext="jpg"))) == [b"a.jpg", b"b.jpg"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"missing_component_behavior": "empty"},
        {"missing_component_behavior": "skip"},
        {"case_sensitive_extensions": False},
        {"dtypes": ["UINT8", "INT16"]},
    ],
    ids=str,
)
def test_webdataset_equals_dalis(tmp_path, arguments):
    members = named("aa.jpg", "aa.cls", "bb.png", "bb.cls", "cc.JPG", "cc.cls", "dd.jpg", "ee.txt")
    path = str(c.write(tmp_path / "a.tar", c.tar_bytes(members)))

    def define(dali):
        options = {"missing_component_behavior": "empty"} | {
            k: [getattr(dali.types, n) for n in v] if k == "dtypes" else v for k, v in arguments.items()
        }
        return tuple(dali.fn.readers.webdataset(paths=path, ext=["jpg;png", "cls"], **options))

    assert_same(run(define, 7), run_dali(define, 7))


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress, zlib.compress])
def test_other_compressions(tmp_path, compress):
    path = c.write(tmp_path / "a", compress(c.tfrecord_bytes([c.example(image=bytes(3 << 20), label=1)])))
    assert pairs(read(lambda: CONTAINERS["tfrecord"].read(path))) == [(bytes(3 << 20), 1)]


def test_a_record_whose_length_looks_like_gzip(tmp_path):
    image = bytes(0x088B1F - (len(c.example(image=bytes(500_000), label=1)) - 500_000))
    path = c.write(tmp_path / "a", c.tfrecord_bytes([c.example(image=image, label=1)]))
    assert path.read_bytes()[:3] == b"\x1f\x8b\x08"
    assert pairs(read(lambda: CONTAINERS["tfrecord"].read(path))) == [(image, 1)]


def test_this_processors_checksums_equal_those_worked_out_bit_by_bit():
    data = np.frombuffer(np.random.default_rng(0).bytes(13_000), np.uint8)
    sizes = np.array([0, 1, 255, 256, 257, 511, 512, 1000, 12_287, 12_288, 12_980])
    expected = [crc32c.masked_checksum(data[at : at + size].tobytes()) for at, size in enumerate(sizes)]
    assert crc32c.masked_checksums(data.ctypes.data + np.arange(len(sizes)), sizes).tolist() == expected


def test_checksums_of_any_length_and_alignment():
    oracle, rng = pytest.importorskip("crc32c"), np.random.default_rng(0)
    data = np.frombuffer(rng.bytes(60_000), np.uint8)
    cuts = np.sort(rng.integers(0, 60_000, (200, 4)), axis=1)
    cuts[:20] = 3 + np.arange(20)[:, None] * [0, 0, 0, 1]
    sums = [oracle.crc32c(data[first:last].tobytes()) for first, *_, last in cuts]
    expected = [((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF for crc in sums]
    addresses, running = data.ctypes.data + cuts, np.full(len(cuts), crc32c.EMPTY)
    assert crc32c.masked_checksums(addresses[:, 0], cuts[:, 3] - cuts[:, 0]).tolist() == expected
    for piece in range(3):
        crc32c.update(running, addresses[:, piece], np.diff(cuts)[:, piece])
    assert crc32c.finished(running).tolist() == expected


def test_features(tmp_path):
    records = [
        c.example(text=b"one", grid=[1, -2, 3, 2**40], boxes=np.arange(8.0), weight=0.5),
        c.example(grid=[5, 6, 7, 8]),
        c.example(grid=[1], rare=[1]),
        c.example(grid=[1.0, 2, 3, 4]),
        c.example(),
    ]
    path = c.write(tmp_path / "a", c.tfrecord_bytes(records))
    features = {
        "text": tfrecord.FixedLenFeature((), tfrecord.string, "none"),
        "grid": tfrecord.FixedLenFeature([2, 2], tfrecord.int64),
        "boxes": tfrecord.VarLenFeature([4], tfrecord.float32, 0.0),
        "weight": tfrecord.FixedLenFeature([], tfrecord.float32, 1),
        "rare": tfrecord.VarLenFeature(tfrecord.int64, 0),
    }

    def define(**more):
        return fn.readers.tfrecord(path=path, features={**features, **more})

    text, grid, boxes, weight, rare = read(define, [0, 1])
    assert pairs([text]) == [b"one", b"none"]
    assert [sample.tolist() for sample in grid] == [[[1, -2], [3, 2**40]], [[5, 6], [7, 8]]]
    assert [sample.shape for sample in boxes + rare] == [(2, 4), (0, 4), (0,), (0,)]
    assert [sample.tolist() for sample in weight] == [0.5, 1.0]
    for index, message in ((2, "exactly 4 value"), (3, "is not int64"), (4, "has no feature 'grid'")):
        with pytest.raises(SampleError, match=f"record {index} .*{message}"):
            read(define, [0, index])
    typo = tfrecord.FixedLenFeature([], tfrecord.int64, -1)
    with pytest.raises(DatasetError, match=r"'gird'. They have: boxes, grid, rare, text, weight"):
        open_program(lambda: define(gird=typo))
    assert open_program(lambda: define(unused=typo)["text"]).length == 5
    with pytest.raises(DatasetError, match=r"'weight' .* is tfrecord.float32, not tfrecord.int64"):
        open_program(lambda: define(weight=typo))


@pytest.mark.parametrize(
    "feature", [tfrecord.VarLenFeature(tfrecord.int64), tfrecord.FixedLenFeature([1], tfrecord.int64, -1)]
)
def test_a_rare_feature_is_found_and_a_misspelt_one_refused(tmp_path, feature, monkeypatch):
    monkeypatch.setattr("raydali.sources.records.tfrecord._SEARCH_BYTES", 1000)
    records = [c.example(label=n, **({"rare": 7} if n == 998 else {})) for n in range(1000)]
    path = c.write(tmp_path / "a", c.tfrecord_bytes(records))
    assert read(lambda: fn.readers.tfrecord(path=path, features={"rare": feature}), [998])[0][0] == [7]
    with pytest.raises(DatasetError, match=r"None of 1000 records .* 'rear'. They have: label, rare"):
        open_program(lambda: fn.readers.tfrecord(path=path, features={"rear": feature}))


@pytest.mark.parametrize("name", ["tfrecord", "tfrecord.gz", "recordio"])
def test_shards_to_which_no_record_fell(name, tmp_path):
    data = samples(2)
    suffix = min(written(name, tmp_path, data).iterdir()).suffix  # The third shard is empty.
    c.write(tmp_path / f"first{suffix}", b"")
    assert pairs(read(lambda: CONTAINERS[name].read(tmp_path))) == data


@pytest.mark.parametrize(
    "make",
    [
        lambda: tfrecord.VarLenFeature(tfrecord.string, ""),
        lambda: tfrecord.FixedLenFeature([1], "int64", 0),
        lambda: tfrecord.FixedLenFeature([2], tfrecord.int64, [1, 2, 3]),
        lambda: fn.readers.tfrecord(path="a", features={"label": int}),
    ],
)
def test_bad_features_fail_at_definition(make):
    with pytest.raises(ArgumentError):
        make()


def test_a_large_feature_behind_a_long_head_and_beside_another(tmp_path):
    image, mask = os.urandom(90_000), os.urandom(20_000)
    records = [
        c.example(mask=mask, image=image, label=1),
        c.example(image=image, mask=mask, label=2),
        c.example(mask=image, image=mask, label=3),
    ]
    path = c.write(tmp_path / "a", c.tfrecord_bytes(records))
    outputs = read(lambda: fn.readers.tfrecord(path=path, features={**FEATURES, "mask": FEATURES["image"]}))
    assert pairs(outputs[:2]) == [(image, 1), (image, 2), (mask, 3)]
    assert pairs(outputs[2:]) == [mask, mask, image]


def test_records_whose_parts_end_anywhere_around_the_head(tmp_path):
    """Beside large records, each is read as a head of 1 kB, a bulk and a tail."""
    rng = np.random.default_rng(0)
    sizes = [(0, bulk, 5) for bulk in range(950, 1030)] + [(lead, 40_000, 5) for lead in range(960, 1030)]
    sizes += [(3, 0, 0), (0, 600, 500), (0, 200_000, 3000), (0, 3_000_000, 0)]
    rows = [dict(zip("abc", map(rng.bytes, row), strict=True)) for row in sizes]
    path = c.write(tmp_path / "t.tfrecord", c.tfrecord_bytes([c.example(**row) for row in rows]))
    features = {name: tfrecord.FixedLenFeature((), tfrecord.string, "") for name in "abc"}
    outputs = read(lambda: tuple(fn.readers.tfrecord(path=path, features=features).values()))
    for name, output in zip("abc", outputs, strict=True):
        assert [sample.tobytes() for sample in output] == [row[name] for row in rows]


def test_recordio_parts_and_several_labels_equal_dalis(tmp_path):
    magic = c.RECORDIO_MAGIC
    rows = [
        (b"plain", 1.5),
        (b"abcd" + magic + magic + b"ef", 2),
        (b"three", [1, 2, 3]),
        (b"abcd" + magic + b"x", [4, 5]),
    ]
    records = [c.recordio_record(*row) for row in rows]
    path, index = c.write(tmp_path / "a.rec", b"".join(records)), tmp_path / "a.idx"
    index.write_text("".join(f"{n}\t{len(b''.join(records[:n]))}\n" for n in (2, 0, 3, 1)))

    def define(dali):
        return tuple(dali.fn.readers.mxnet(path=str(path), index_path=str(index)))

    payloads, labels = read(lambda: fn.readers.mxnet(path=path))
    assert pairs([payloads]) == [payload for payload, _ in rows]
    assert [label.tolist() for label in labels] == [[1.5], [2], [1, 2, 3], [4, 5]]
    assert_same(run(define, 4), [payloads, labels])
    assert_same(run(define, 4), run_dali(define, 4))


def side_index(name, path):
    """The index that DALI's or MXNet's tool would write."""
    if name == "tar":
        with tarfile.open(path) as archive:
            parts = [f"{m.name[-3:]} {m.offset_data} {m.size} {m.name}" for m in archive]
        return f"v1.2 {len(parts) // 2}\n" + "".join(
            f"{a} {b}\n" for a, b in zip(parts[::2], parts[1::2], strict=True)
        )
    data, at, lines = path.read_bytes(), 0, []
    while at < len(data):
        first, second = struct.unpack_from("<II", data, at)
        size = first + 16 if name == "tfrecord" else 8 + (second + 3) // 4 * 4
        lines.append(f"{at} {size}\n" if name == "tfrecord" else f"{len(lines)}\t{at}\n")
        at += size
    return "".join(lines)


@pytest.mark.parametrize("name", ["tar", "tfrecord", "recordio"])
def test_side_indexes_are_used_and_stale_ones_are_caught(name, tmp_path):
    data, reader = samples(12), CONTAINERS[name].read
    shards = sorted(written(name, tmp_path / "data", data).iterdir())
    indexes = [
        c.write(tmp_path / f"{n}.idx", side_index(name, shard).encode()) for n, shard in enumerate(shards)
    ]
    given, own = (
        open_program(lambda: reader(shards, index_path=indexes)),
        open_program(lambda: reader(shards)),
    )
    assert given.fingerprint(given.ordering()) == own.fingerprint(own.ordering())
    assert pairs(read(lambda: reader(shards, index_path=tmp_path))) == data
    with pytest.raises(DatasetError, match="2 index files for 3 data files"):
        open_program(lambda: reader(shards, index_path=indexes[:2]))
    with pytest.raises(DatasetError, match="line 1 should be"):
        open_program(lambda: reader(shards[0], index_path=c.write(tmp_path / "junk", b"junk")))
    changes = {"shorter": data[:3] * 3, "reordered": data[3::-1] * 3}
    if name != "recordio":  # Its index may list only some of the records.
        changes["longer"] = data[:5] * 3
    for change, rows in changes.items():
        shard = min(written(name, tmp_path / change, rows).iterdir())
        with pytest.raises(
            DatasetError, match=f"{shard}.*the index {indexes[0]} does not match.*Leave the index out"
        ):
            read(lambda shard=shard: reader(shard, index_path=indexes[0]))


def write_recordio(folder, rows, listed):
    records = [c.recordio_record(*row) for row in rows]
    offsets = np.cumsum([0, *map(len, records)])
    (folder / "a.idx").write_text("".join(f"{key}\t{offsets[key]}\n" for key in listed))
    return c.write(folder / "a.rec", b"".join(records)), folder / "a.idx"


@pytest.mark.parametrize("count", [1, 5, 250, 497, 499, "head"])
def test_a_recordio_index_may_list_any_of_the_records(tmp_path, count):
    data = samples(500)
    data[7] = b"abcd" + c.RECORDIO_MAGIC + b"in two parts", 0
    listed = range(300) if count == "head" else np.random.default_rng(count).permutation(500)[:count]
    path, index = write_recordio(tmp_path, data, listed)
    assert pairs(read(lambda: fn.readers.mxnet(path=path, index_path=index))) == [
        data[n] for n in sorted(listed)
    ]


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("header_at", [0, 6])
def test_insightfaces_tables_are_no_samples(tmp_path, header_at, is_indexed):
    faces = samples(6, classes=2)
    rows = [*faces, (b"", [1, 4]), (b"", [4, 7])]
    rows.insert(header_at, (b"", [7, 9]))
    path, index = write_recordio(tmp_path, rows, range(9))
    assert pairs(read(lambda: fn.readers.mxnet(path=path, index_path=index if is_indexed else None))) == faces


def test_records_as_small_as_tables_are_kept(tmp_path):
    data = [(b"8 bytes.", 1), (b"a longer record", 2)]
    path, _ = write_recordio(tmp_path, data, [])
    assert pairs(read(lambda: fn.readers.mxnet(path=path))) == data


def test_one_recordio_index_may_count_through_several_files(tmp_path):
    data = samples(9)
    shards = sorted(written("recordio", tmp_path / "data", data).iterdir())
    joined = c.write(tmp_path / "all", b"".join(shard.read_bytes() for shard in shards))
    index = c.write(tmp_path / "all.idx", side_index("recordio", joined).encode())
    assert pairs(read(lambda: fn.readers.mxnet(path=shards, index_path=index))) == data
