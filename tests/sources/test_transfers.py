"""Reads that are large enough to be shared among threads."""

import errno
import os

import numpy as np
import psutil
import pytest

from raydali.cpu.threads import Workers
from raydali.errors import BadRowsError, DatasetError
from raydali.sources.storage import crc32c, posix
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import host_bytes, starts_of


@pytest.fixture(params=[1, 4], autouse=True)
def threads(request):
    with Workers(request.param).in_use():
        yield


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    contents = [rng.bytes(size) for size in (0, *rng.integers(1, 60_000, 39))]
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(content)
    return folder, contents


def test_whole_files_arrive_in_the_order_asked(files):
    folder, contents = files
    indices = np.random.default_rng(1).integers(0, len(contents), 1500)
    names = Names.of(b"%d" % n for n in range(len(contents)))
    batch = posix.read_files(str(folder), names, indices, host_bytes)
    assert batch.shapes[:, 0].tolist() == [len(contents[index]) for index in indices]
    assert batch.data.tobytes() == b"".join(contents[index] for index in indices)
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(folder))]


def test_every_bad_file_is_named(files):
    indices = np.zeros(1500, np.int64)
    indices[[3, 700, 1499]] = 1, 2, 1
    with pytest.raises(BadRowsError) as error:
        posix.read_files(str(files[0]), Names.of([b"1", b"missing", b"."]), indices, host_bytes)
    missing = "no such file or directory"
    assert error.value.reasons == {3: missing, 700: "is a directory", 1499: missing}


def test_what_is_no_file_is_a_bad_sample(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(BadRowsError) as error:
        posix.read_files(str(tmp_path), Names.of([b"pipe", b"loop", b"a" * 300]), np.arange(3), host_bytes)
    assert error.value.reasons == {
        0: "it is a pipe, a socket or a device, not a file",
        1: "too many levels of symbolic links",
        2: "file name too long",
    }


def read_while_replacing(folder, versions):
    """Reads three files. The middle one takes its next version whenever it has just been measured."""

    def allocate(size):
        if versions:
            (folder / "new").write_bytes(versions.pop(0))
            (folder / "new").replace(folder / "b")
        return host_bytes(size)

    for name in "abc":
        (folder / name).write_text(name * 4)
    return posix.read_files(str(folder), Names.of([b"a", b"b", b"c"]), np.array([2, 1, 0]), allocate)


@pytest.mark.parametrize("size", [0, 3, 4, 5, 70_000])
def test_a_file_that_is_replaced_while_it_is_read_arrives_whole(size, tmp_path):
    batch = read_while_replacing(tmp_path, [b"x" * size])
    assert [batch.sample(row).tobytes() for row in range(3)] == [b"cccc", b"x" * size, b"aaaa"]


def test_a_file_that_keeps_growing_is_named(tmp_path):
    with pytest.raises(DatasetError, match=f"{tmp_path}/b: it is longer.* Tried 4 times"):
        read_while_replacing(tmp_path, [bytes(size) for size in range(5, 9)])


def test_ranges_keep_their_own_sums_and_errors(files):
    oracle = pytest.importorskip("crc32c")
    (folder, contents), rng = files, np.random.default_rng(2)
    paths = Names.of(os.fsencode(folder / str(number)) for number in range(len(contents) + 1))
    chosen = rng.integers(1, len(contents), 1500)
    lengths = np.array([len(contents[file]) for file in chosen])
    starts = rng.integers(0, lengths)
    sizes, chosen[5] = lengths - starts, len(contents)
    places, sums = starts_of(sizes), np.full(len(sizes), crc32c.EMPTY)
    buffer = host_bytes(places[-1])
    errors = posix.read_ranges(paths, chosen, starts, sizes, buffer.ctypes.data + places[:-1], sums)
    assert {row: errors[row] for row in np.flatnonzero(errors)} == {5: errno.ENOENT}
    for row in np.flatnonzero(errors == 0):
        expected = contents[chosen[row]][starts[row] :]
        assert buffer[places[row] : places[row + 1]].tobytes() == expected
        assert sums[row] ^ 0xFFFFFFFF == oracle.crc32c(expected)
