"""Readers of two folders pair their files by name."""

import os
import random

import numpy as np
import pytest

from raydali import fn
from raydali.errors import DatasetError
from support import containers as c
from support.folders import tree
from support.formats import pairs, read


def read_pairs(root, images, masks, **arguments):
    roots = tree(root / "images", *images), tree(root / "masks", *masks)
    outputs = read(lambda: [fn.readers.file(file_root=root, **arguments)[0] for root in roots])
    return {x.tobytes().decode(): y.tobytes().decode() for x, y in zip(*outputs, strict=True)}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{n}.jpg", "{n}.png"),
        ("{n}.jpg", "{n}_mask.png"),
        ("{n}.jpg", "{n}mask.gif"),
        ("{n}.jpg", "{n}.jpg.png"),
        ("{n}.jpg", "mask_{n}.png"),
        ("{n}.jpg", "{n:05}.png"),
        ("{n}.png", "{n}x2.png"),
        ("img{n}.jpg", "gt{n}.png"),
        ("{n}_training.tif", "{n}_manual1.gif"),
        ("case_{n}_0000.png", "case_{n}.png"),
        ("{city}/{city}_{n}_leftImg8bit.png", "{city}/{city}_{n}_gtFine_labelIds.png"),
        ("{city}_image_{n}.png", "{city}_depth_{n}.png"),
        ("{city}/rgb/{n}.png", "{city}/depth/{n}.png"),
        ("{city}/{n}.jpg", "{n}_mask.png"),
        ("{n}/image.png", "{n}/mask.png"),
        ("{city} {n}.JPG", "{city}_{n}_é.png"),
    ],
)
@pytest.mark.parametrize("count", [1, 2, 30])
def test_names_as_datasets_have_them(tmp_path, image, mask, count):
    rng = random.Random(count)
    numbers = [1, 10, *rng.sample(range(11, 200), 28)][:count]
    keys = [{"n": n, "city": rng.choice(["bonn", "köln", "ulm"])} for n in numbers]
    expected = {image.format(**key): mask.format(**key) for key in keys}
    assert read_pairs(tmp_path, expected, expected.values()) == expected


@pytest.mark.parametrize(
    ("images", "masks", "odd"),
    [
        ("a.jpg b.jpg c.jpg", "a.png c.png d.png", "images/b.jpg"),
        ("a.jpg b.jpg c.jpg", "a_mask.png c_mask.png", "images/b.jpg"),
        ("a.jpg b.jpg", "a_mask.png b_mask.png legend.png", "masks/legend.png"),
        ("a.jpg b.jpg", "a.png a.gif b.png", "masks/a.gif"),
        ("0001.jpg 0002.jpg", "1001.png 1002.png", "images/0001.jpg"),
        ("bat.jpg cat.jpg", "bow.png cow.png", "images/bat.jpg"),
        ("x/1.jpg y/1.jpg", "x/1.png z/1.png", "images/y/1.jpg"),
        ("cat_1.jpg dog_2.jpg", "cat_1.png cow_2.png", "images/dog_2.jpg"),
        ("a.jpg", "b.png", "images/a.jpg"),
        ("img_1.jpg", "img_2.png", "images/img_1.jpg"),
    ],
)
def test_the_first_odd_file_is_named(tmp_path, images, masks, odd):
    with pytest.raises(DatasetError, match=rf"{odd} has no partner.*different seeds"):
        read_pairs(tmp_path, images.split(), masks.split())


def test_the_users_own_pairing_stands(tmp_path):
    own = {"a.jpg": "x.png", "b.jpg": "y.png"}
    assert read_pairs(tmp_path, own, own.values(), pair_by_name=False) == own
    lists = {"images": ["a.jpg", "b.jpg"], "masks": ["y.png", "x.png"]}
    outputs = read(lambda: [fn.readers.file(file_root=tmp_path / r, files=f)[0] for r, f in lists.items()])
    assert pairs(outputs[1:]) == [b"y.png", b"x.png"]
    with pytest.raises(DatasetError, match=r"equally many.*different seeds"):
        read(lambda: [fn.readers.file(files=["a"] * count)[0] for count in (1, 2)])


def test_labels_and_arrays_follow_their_files(tmp_path):
    tree(tmp_path, "1.jpg", "10.jpg", "1_mask.png", "10_mask.png")
    for number in (1, 10):
        np.save(tmp_path / f"{number}_depth", np.array(number))

    def define():
        images, _ = fn.readers.file(file_root=tmp_path, file_filters="*.jpg")
        _, labels = fn.readers.file(file_root=tmp_path, file_filters="*.png", labels=[[10, 10], [1]])
        return images, labels, fn.readers.numpy(file_root=tmp_path)

    images, labels, depths = read(define)
    assert pairs([images]) == [b"1.jpg", b"10.jpg"]
    assert [array.tolist() for array in (*labels, *depths)] == [[1], [10, 10], 1, 10]


def test_names_that_are_not_utf_8(tmp_path):
    for stem in (b"\xe9", b"\xe9\xe8"):
        c.write(tmp_path / os.fsdecode(b"a/" + stem + b".jpg"), stem)
        c.write(tmp_path / os.fsdecode(b"b/m_" + stem + b"_\xff.png"), stem)
    images, masks = read(lambda: [fn.readers.file(file_root=tmp_path / root)[0] for root in "ab"])
    assert pairs([images]) == pairs([masks]) == [b"\xe9", b"\xe9\xe8"]


@pytest.mark.parametrize(
    ("image", "mask", "keys"),
    [
        ("{0}.jpg", "{0}mask.png", "cat dog cow"),
        ("{0}.jpg", "{0}mask.png", "bat cat"),
        ("{0}.jpg", "m{0}.png", "1a a2 f3"),
        ("im{0}.jpg", "gt{0}.png", "1a a2 f3"),
        ("R{0}_s1_{0}_p3.tif", "R{0}_s2_{0}_p3.tif", "1 2 10 11 21"),
    ],
)
def test_marks_that_are_glued_on_or_lie_in_the_middle(tmp_path, image, mask, keys):
    expected = {image.format(key): mask.format(key) for key in keys.split()}
    assert read_pairs(tmp_path, expected, expected.values()) == expected
