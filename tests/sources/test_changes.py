"""Containers that change under a run, or between a saved state and its resume."""

import os
import shutil
import socket
import time

import pytest

from raydali import DistributedIterator
from raydali.errors import DatasetError, StateError
from support.formats import (
    CONTAINERS,
    ON_DISK,
    open_program,
    pairs,
    pipeline_of,
    read_program,
    samples,
    written,
)

DATA = samples(12)
OTHER = [(payload[::-1], label) for payload, label in DATA]


def replace_files(name, root, how):
    for new in written(name, root.with_name("new"), OTHER).iterdir():
        old = root / new.name
        status = old.stat()
        if how == "in place":
            old.write_bytes(new.read_bytes())
            os.utime(old, ns=(0, status.st_mtime_ns + 1))  # A file's clock can tick more slowly than this.
        else:
            new.replace(old)
            while (
                old.stat().st_ctime_ns == status.st_ctime_ns or old.stat().st_mtime_ns != status.st_mtime_ns
            ):
                os.utime(old, ns=(0, status.st_mtime_ns))


@pytest.mark.parametrize("how", ["in place", "renamed, with the same time"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_a_replaced_file_is_an_error(name, how, tmp_path, cache):
    root = written(name, tmp_path / "data", DATA)
    program = open_program(lambda: CONTAINERS[name].read(root))
    read_program(program, [0])
    replace_files(name, root, how)
    shutil.rmtree(cache / "blocks", ignore_errors=True)  # What was unpacked is still the old file's.
    with pytest.raises(DatasetError, match=f"{root}/.*replaced or changed"):
        read_program(program)


def test_permissions_and_links_change_nothing(tmp_path):
    root = written("tar", tmp_path / "data", DATA)
    program = open_program(lambda: CONTAINERS["tar"].read(root))
    for shard in root.iterdir():
        shard.chmod(0o444)
        os.link(shard, tmp_path / shard.name)
    assert pairs(read_program(program)) == DATA


def test_another_node_may_have_an_earlier_copy_of_its_own(tmp_path, monkeypatch):
    root = written("tar", tmp_path / "data", DATA)
    for shard in written("tar", tmp_path / "copy", DATA).iterdir():
        os.utime(shard, (1, 1))
    (path := tmp_path / "path").symlink_to(root)
    program = open_program(lambda: CONTAINERS["tar"].read(path))
    path.unlink()
    path.symlink_to(tmp_path / "copy")
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    assert pairs(read_program(program)) == DATA
    now, shard = time.time_ns(), min(written("tar", tmp_path / "copy", OTHER).iterdir())
    while shard.stat().st_ctime_ns <= now:  # A file's clock lags.
        shard.touch()
    with pytest.raises(DatasetError, match=r"replaced or changed.*rsync -t"):
        read_program(program)


def iterate(name, root):
    pipeline = pipeline_of(lambda: ON_DISK[name].read(root))
    return DistributedIterator(pipeline, ["data", "label"][: 1 + ON_DISK[name].has_labels], actors=0)


@pytest.mark.parametrize("name", [*CONTAINERS, "coco"])
def test_a_state_resumes_on_a_copy_but_not_once_two_labels_are_swapped(name, tmp_path):
    data = [(bytes([n]) * 5000, 1 + n % 2) for n in range(12)]
    root = written(name, tmp_path / "data", data)
    with iterate(name, root) as batches:
        state = batches.state_dict()
    with iterate(name, shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copy)) as batches:
        batches.load_state_dict(state)
    if name == "coco":  # Its files are named by class.
        path = root / "instances.json"
        path.write_text(path.read_text().replace('"category_id": 1', '"category_id": 2', 1))
    else:
        data[4:6] = [(data[4][0], 2), (data[5][0], 1)] if ON_DISK[name].has_labels else data[5:3:-1]
        root = written(name, tmp_path / "changed", data)
    with iterate(name, root) as batches, pytest.raises(StateError, match="contents was") as caught:
        batches.load_state_dict(state)
    assert "names was" not in str(caught.value)


def test_contents_are_a_stored_format(tmp_path):
    data = [(bytes(size), size) for size in range(1, 7)]
    programs = {
        name: open_program(lambda n=name: ON_DISK[n].read(written(n, tmp_path / n, data)))
        for name in ("caffe", "tar", "tfrecord", "recordio", "coco")
    }
    found = {name: program.fingerprint(program.ordering())["contents"] for name, program in programs.items()}
    assert found == {
        "caffe": "512e3f6bee8394fe6d0c7a5c48ec048e",
        "tar": "b90a39981c7b6c5f03f0d01e5f7e501c",
        "tfrecord": "4993de48d0338dd65f7191307f9c08f4",
        "recordio": "c6b4bfe72abfead621924f15069c29a1",
        "coco": "07e7e202bb9835e89c5bbf4ccc8c0944",
    }
