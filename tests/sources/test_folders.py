"""Which folders are classes, and which files are samples."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from raydali import fn
from raydali.errors import DatasetError
from raydali.sources.files import split_folders
from support import containers as c
from support.folders import listing, tree
from support.formats import open_program, pairs, read


def labels(root, **arguments):
    return [label for _, label in listing(root, **arguments)]


@pytest.mark.parametrize(
    "litter",
    [
        ".ipynb_checkpoints/a-checkpoint.jpg",
        ".git/config",
        "__MACOSX/ant/._a.jpg",
        "__pycache__/a.pyc",
        "$RECYCLE.BIN/S-1/a.jpg",
        "System Volume Information/a",
        "@eaDir/a.jpg/thumb.jpg",
        "ant/@eaDir/a.jpg/thumb.jpg",
        "ant/._a.jpg",
        "ant/.DS_Store",
        "README.md",
    ],
)
@pytest.mark.parametrize("arguments", [{}, {"dir_filters": "*"}], ids=str)
def test_litter_is_neither_class_nor_sample(tmp_path, caplog, litter, arguments):
    tree(tmp_path, "ant/a.jpg", "bee/b.jpg", litter)
    assert listing(tmp_path, **arguments) == [("ant/a.jpg", 0), ("bee/b.jpg", 1)]
    assert open_program(lambda: fn.readers.file(file_root=tmp_path)).class_names() == ["ant", "bee"]
    assert not caplog.text


def test_an_empty_folder_is_a_class_and_one_of_other_things_is_in_doubt(tmp_path):
    tree(tmp_path, "ant/a.jpg", "bee/.gitkeep", "cat/a.jpg", "logs/run.txt")
    assert labels(tmp_path) == [0, 2]
    tree(tmp_path, "annotations/a.xml")
    with pytest.raises(DatasetError, match=r"'annotations' .*a\.xml.*`class_names`"):
        listing(tmp_path)
    assert labels(tmp_path, class_names=["ant", "cat"]) == [0, 1]
    assert labels(tmp_path, dir_filters="*") == [1, 3]


def test_images_beside_class_folders_are_not_dropped(tmp_path):
    tree(tmp_path, "a.jpg", "b.jpg", "thumbnails/a.jpg")
    with pytest.raises(DatasetError, match=r"2 file\(s\) such as a\.jpg .*dir_filters"):
        listing(tmp_path)
    assert listing(tmp_path, dir_filters="*") == [("thumbnails/a.jpg", 0)]


@pytest.mark.parametrize(
    "folders",
    [
        "train/cat val/cat",
        "train test",
        "Training/cat Testing/cat",
        "train2017 val2017 unlabeled2017",
        "seg_train/cat seg_test/cat seg_pred",
        "trainA trainB testA testB",
        "train/cat train/dog",
        "train/cat test/cat a b c d",
        "train test1",
        "train/cat val2/cat",
        "train_images test extras",
        "train_v2 test",
        "TrainSet testdata",
        "train test_phase1",
    ],
)
def test_splits_are_not_classes(tmp_path, folders):
    tree(tmp_path, *(f"{folder}/a.jpg" for folder in folders.split()))
    with pytest.raises(DatasetError, match=r"split.*`file_root`.*dir_filters"):
        listing(tmp_path)
    assert len(listing(tmp_path, dir_filters="*")) == len(folders.split())


@pytest.mark.parametrize(
    "classes",
    [
        "bus car train",
        "bullet_train test_tube",
        "invalid valid",
        "a b c d test train",
        "train",
        "bus test_tube train",
        "bullet_train/x test_tube/x train/x wolf/x",
        "test1 test2",
    ],
)
def test_classes_that_sound_like_splits(tmp_path, classes):
    tree(tmp_path, *(f"{name}/a.jpg" for name in classes.split()))
    assert labels(tmp_path) == list(range(len(classes.split())))


def test_splits_of_numpy_files_are_not_mixed(tmp_path):
    for number, folder in enumerate(["test", "train"]):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "a", np.uint8([number]))
    with pytest.raises(DatasetError, match="test and train"):
        read(lambda: fn.readers.numpy(file_root=tmp_path))
    assert pairs(read(lambda: fn.readers.numpy(file_root=tmp_path, dir_filters="train"))) == [b"\1"]


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "val"),
        ("Training", "Test"),
        ("train2017", "val2017"),
        ("train/images", "valid/images"),
        ("train", "test_a"),
        ("train_v2", "val"),
        ("TrainData/images", "val2/images"),
        ("train/rgb/images", "val/rgb/images"),
        ("seg_train/seg_train", "seg_test/seg_test"),
    ],
)
def test_a_split_that_lacks_a_class(tmp_path, train, val):
    tree(tmp_path / train, "ant/a.jpg", "bee/a.jpg", "cat/a.jpg", ".cache/a.jpg")
    root = tree(tmp_path / val, "ant/a.jpg", "cat/a.jpg")
    assert labels(tmp_path / train) == [0, 1, 2]
    with pytest.raises(DatasetError, match=r"lacks \['bee'\].*`class_names`"):
        listing(root)
    assert labels(root, class_names=["ant", "bee", "cat"]) == [0, 2]
    assert labels(root, dir_filters=["ant", "cat"]) == [0, 1]
    assert len(read(lambda: fn.readers.file(file_root=root)[0])[0]) == 2
    (root / "bee").mkdir()
    assert labels(root) == [0, 2]


@pytest.mark.parametrize(
    ("classes", "complaint"),
    [
        ("ant", None),
        ("ant cat dog", None),
        ("cow hen", None),
        ("ant bee cat", r"adds \['bee'\]"),
        ("ant bee", r"lacks \['cat'\] and adds \['bee'\]"),
    ],
)
def test_a_split_is_refused_only_if_a_label_would_mean_two_things(tmp_path, classes, complaint):
    tree(tmp_path / "train", "ant/a.jpg", "cat/a.jpg")
    root = tree(tmp_path / "val", *(f"{name}/a.jpg" for name in classes.split()))
    if complaint:
        with pytest.raises(DatasetError, match=complaint):
            listing(root)
    else:
        assert labels(root) == list(range(len(classes.split())))


def test_every_image_is_a_sample(tmp_path, caplog):
    forms = {
        "JPEG": ["a.jfif", "b.JFIF", "c.jpe", "d.pjpeg", "1234", "e.jpg_large", "f.jpg?w=64", "g.7"],
        "GIF": ["h.Gif"],
        "PNG": ["i.apng", "download"],
        "JPEG2000": ["j.j2k", "k.jpx"],
        "AVIF": ["l.avif"],
    }
    expected = {}
    for form, names in forms.items():
        for name in names:
            Image.new("RGB", (8 + len(expected), 8)).save(file := io.BytesIO(), form)
            expected[name] = c.write(tmp_path / name, file.getvalue()).read_bytes()
    tree(tmp_path, "LICENSE", "a.xml", "notes.1", "m.heic")
    c.write(tmp_path / "a.jpg.bak", expected["a.jfif"])
    assert pairs(read(lambda: fn.readers.file(file_root=tmp_path)[0])) == [
        expected[n] for n in sorted(expected)
    ]
    assert "m.heic" in caplog.text


def test_contents_follow_the_labels_and_not_the_place(tmp_path):
    def contents(reader=fn.readers.file, **arguments):
        program = open_program(lambda: reader(**arguments))
        return program.fingerprint(program.ordering())["contents"]

    root = tree(tmp_path / "here", "ant/a.jpg", "bee/b.jpg")
    c.write(root / "list.txt", b"ant/a.jpg 0\nbee/b.jpg 1\n")
    np.save(root / "0", np.arange(3))
    moved = shutil.copytree(root, tmp_path / "there")
    assert (
        contents(file_root=root) == contents(file_root=moved) == "4f24a55a956e90849d8e8647c245e85d"
    )  # States hold it.
    assert contents(file_root=root) != contents(file_root=root, class_names=["bee", "ant"])
    assert contents(files=["a", "b"], labels=[[1], [2, 3]]) != contents(
        files=["a", "b"], labels=[[1, 2], [3]]
    )
    assert contents(file_list=root / "list.txt") == contents(file_list=moved / "list.txt")
    assert contents(fn.readers.numpy, file_root=root) == contents(fn.readers.numpy, file_root=moved)
    (moved / "list.txt").write_text("ant/a.jpg 1\nbee/b.jpg 0\n")
    np.save(moved / "0", np.arange(1, 4))
    assert contents(file_list=root / "list.txt") != contents(file_list=moved / "list.txt")
    assert contents(fn.readers.numpy, file_root=root) != contents(fn.readers.numpy, file_root=moved)


@pytest.mark.parametrize("path", ["s3://test-data", "s3://test-data/images", "gs://dev/pets/images"])
def test_the_name_of_a_bucket_is_no_split(path, monkeypatch):
    monkeypatch.setattr(split_folders, "look_up", pytest.fail)
    monkeypatch.setattr(split_folders, "folders_in", pytest.fail)
    assert split_folders.training_split(path) is None
