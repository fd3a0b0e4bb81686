"""Folders, labels, weights, NumPy files and `fn.io.file.read`."""

import pickle

import numpy as np
import pytest

from raydali import DistributedIterator, SampleError, fn
from raydali.errors import ArgumentError, DatasetError, OperatorError
from support.folders import listing, tree
from support.formats import open_program, pairs, pipeline_of, read, read_program
from support.running import assert_same, run, run_dali


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"file_filters": ["*.txt", "b?.*"]},
        {"file_filters": "*.JPG", "case_sensitive_filter": True},
        {"dir_filters": ["[aB]", "1*"]},
    ],
    ids=str,
)
def test_folders_are_numbered_as_in_dali(tmp_path, arguments):
    tree(
        tmp_path,
        "10/a.jpg",
        "2/b1.png",
        "B/c.JPG",
        "B/Z.jpeg",
        "a/.d.jpg",
        "a/e.txt",
    )
    (tmp_path / "Empty").mkdir()
    (tmp_path / "link").symlink_to("2")

    def define(dali):
        return tuple(dali.fn.readers.file(file_root=str(tmp_path), **arguments))

    assert_same(run(define, 9), run_dali(define, 9))


def test_flat_and_nested_folders(tmp_path, caplog):
    flat = tree(tmp_path / "flat", "b.jpg", "a.png", "._a.png", ".ipynb_checkpoints/a.png", "notes/a.txt")
    assert listing(flat) == [("a.png", 0), ("b.jpg", 0)]
    nested = tree(tmp_path / "nested", "n1/images/a.jpg", "n1/z.jpg", "n1/.cache/a.jpg", "n2/x/y/b.jpg")
    (nested / "n2/x/loop").symlink_to(nested / "n2")
    (nested / "n2/up").symlink_to(nested)
    assert listing(nested) == [("n1/z.jpg", 0), ("n1/images/a.jpg", 0), ("n2/x/y/b.jpg", 1)]
    assert not caplog.text
    with pytest.raises(DatasetError, match=r"no files that match .* such as cat/a.heic"):
        listing(tree(tmp_path / "other", "cat/a.heic"))


def test_class_names_are_given_and_can_be_imposed(tmp_path):
    tree(tmp_path, "cat/a.jpg", "dog/b.jpg")
    assert pipeline_of(lambda: fn.readers.file(file_root=tmp_path)).class_names() == ["cat", "dog"]
    assert listing(tmp_path, class_names=["dog", "bird", "cat"]) == [("cat/a.jpg", 2), ("dog/b.jpg", 0)]
    with pytest.raises(DatasetError, match=r"'cat' .* not in `class_names`"):
        listing(tmp_path, class_names=["dog"])


@pytest.mark.parametrize(
    ("labels", "dtype", "shapes"),
    [
        ([3, -1], np.int32, [(1,)] * 2),
        (np.array([3, -1]), np.int32, [(1,)] * 2),
        ([2**40, 1], np.int64, [(1,)] * 2),
        ([0.5, 1], np.float32, [(1,)] * 2),
        (np.array([0.1, 0.2]), np.float64, [(1,)] * 2),
        ([True, False], bool, [(1,)] * 2),
        (np.arange(12, dtype=np.float16).reshape(2, 2, 3), np.float16, [(2, 3)] * 2),
        ([[1], [2, 3]], np.int32, [(1,), (2,)]),
        ([[], [[0.5, 1, 2, 3]]], np.float32, [(0, 4), (1, 4)]),
    ],
)
def test_labels_of_any_type_and_shape(tmp_path, labels, dtype, shapes):
    tree(tmp_path, "a", "b")
    _, found = read(lambda: fn.readers.file(file_root=tmp_path, files=["a", "b"], labels=labels), [1, 0])
    assert [(label.dtype, label.shape) for label in found[::-1]] == [(dtype, shape) for shape in shapes]
    assert [label.ravel().tolist() for label in found[::-1]] == [np.ravel(label).tolist() for label in labels]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [1]}, "has 1 for 2"),
        ({"labels": ["cat", "dog"]}, "must be numbers"),
        ({"labels": 3}, "a list or an array"),
        ({"weights": [1, -1]}, "not negative"),
        ({"weights": [1, float("nan")]}, "finite"),
        ({"weights": "ab"}, "one number a sample"),
        ({"weights": [1, 1], "shuffle_window": 4}, "exclude each other"),
        ({"file_list": "list.txt"}, "exclude each other"),
        ({"file_filters": "*.jpg"}, "filters a folder's listing"),
    ],
)
def test_bad_arguments_fail_at_definition(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        fn.readers.file(files=["a", "b"], **arguments)


def test_weights_are_followed_and_resume_exactly(tmp_path):
    weights = np.repeat([0, 1, 3], 400)
    pipeline = pipeline_of(lambda: fn.readers.dataset(source=np.arange(1200), weights=weights), 100)
    weights[:] = 1  # The reader has its own copy.
    with DistributedIterator(pipeline, ["x"], actors=0) as batches:
        drawn, states = zip(*((batch["x"], batches.state_dict()) for batch in batches), strict=True)
        batches.load_state_dict(states[4])
        np.testing.assert_array_equal([batch["x"] for batch in batches], drawn[5:])
    counts = np.bincount(np.concatenate(drawn) // 400)
    assert counts[0] == 0 and 250 < counts[1] < 350


def test_millions_of_weights_and_files_travel_as_arrays(tmp_path):
    count = 200_000
    program = open_program(
        lambda: fn.readers.file(
            file_root=tmp_path, files=["a"] * count, labels=np.zeros(count), weights=np.ones(count)
        )
    )
    assert len(pickle.dumps((program, program.ordering()), 5, buffer_callback=lambda buffer: False)) < 6000


def test_absolute_paths_keep_their_fingerprint_when_moved():
    def fingerprint(*files):
        program = open_program(lambda: fn.readers.file(files=files))
        return program.fingerprint(program.ordering())

    assert fingerprint("/data/cat/a", "/data/cow/b") == fingerprint("/mnt/x/cat/a", "/mnt/x/cow/b")
    assert (
        fingerprint("/data/cat/a", "/data/cow/b")
        == fingerprint("cat/a", "cow/b")
        != fingerprint("cow/b", "cat/a")
    )


def test_reading_files_that_another_operator_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "a", "é b"))
    names = ["a", str(tmp_path / "é b"), "a\0\0", "gone", "a\0b"]
    program = open_program(lambda: fn.io.file.read(fn.readers.dataset(source=names)))
    decoding = open_program(lambda: fn.decoders.image(fn.io.file.read(fn.readers.dataset(source=names))))
    monkeypatch.chdir("/")
    assert pairs(read_program(program, [0, 1, 2])) == [b"a", "é b".encode(), b"a"]
    for failing, index, message in (
        (program, 3, "gone .*no such file"),
        (program, 4, "NUL"),
        (decoding, 1, "é b .*not an image"),
    ):
        with pytest.raises(SampleError, match=message):
            read_program(failing, [index])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"rel_roi_start": [0.3, 0.25], "rel_roi_end": [0.7, 0.75]},
        {"rel_roi_start": [0.3, 0.25], "rel_roi_shape": [0.5, 0.25]},
        {"roi_start": [1], "roi_shape": [2], "roi_axes": [1]},
        {"roi_start": [-1, 3], "roi_end": [3, 12], "out_of_bounds_policy": "pad", "fill_value": 7},
        {"roi_start": [-1, 3], "roi_end": [3, 12], "out_of_bounds_policy": "trim_to_shape"},
    ],
    ids=str,
)
def test_numpy_files_equal_dalis(tmp_path, device, arguments):
    (tmp_path / "inner").mkdir()
    for number, name in enumerate(("z", "inner/a", "0")):
        np.save(tmp_path / name, np.arange(30 + 6 * number, dtype=np.int16).reshape(-1, 6) + 100 * number)
    np.save(tmp_path / "z", np.asfortranarray(np.load(tmp_path / "z.npy")))

    def define(dali, device="cpu"):
        return dali.fn.readers.numpy(file_root=str(tmp_path), device=device, **arguments)

    assert_same(run(lambda dali: define(dali, device), 3), run_dali(define, 3))


def test_numpy_files_that_do_not_fit(tmp_path):
    arrays = [np.arange(3.0), np.arange(3.0).astype(">f8"), np.arange(3), np.array([print], object)]
    for number, array in enumerate(arrays):
        np.save(tmp_path / str(number), array)
    (tmp_path / "list").write_text("".join(f"{number}.npy\n" for number in range(4)))
    program = open_program(lambda: fn.readers.numpy(file_list=tmp_path / "list"))
    assert [array.tolist() for array in read_program(program, [0, 1])[0]] == [[0, 1, 2]] * 2
    for index, message in ((2, "1-D int64, and the first file is 1-D float64"), (3, "nothing is unpickled")):
        with pytest.raises(SampleError, match=f"{index}.npy .*{message}"):
            read_program(program, [index])
    with pytest.raises(OperatorError, match=r"overhangs the shape \(3,\) of .*0.npy"):
        read(lambda: fn.readers.numpy(file_root=tmp_path, roi_end=[4]), [0])
