"""`fn.median_blur`, `fn.dilate` and `fn.erode`. DALI runs them only on a GPU, so OpenCV is the oracle."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from raydali.errors import ArgumentError, OperatorError
from support.filters import PerFrame, apply, noise
from support.tensors import assert_samples

SHAPES = [(37, 50, 3), (9, 12, 3), (2, 8, 3), (1, 1, 3)]


@pytest.mark.parametrize(("dtype", "sizes"), [(np.uint8, [9, 3, 5, 7]), (np.float32, [5, 3, 5, 1])])
def test_the_median_is_opencvs(device, dtype, sizes):
    images = noise(SHAPES, dtype)
    ours = apply(device, "experimental.median_blur", images, window_size=np.array(sizes))
    assert_samples(ours, map(cv2.medianBlur, images, sizes))


@pytest.mark.parametrize("border", ["constant", "replicate", "reflect", "reflect_101"])
@pytest.mark.parametrize(("name", "iterations"), [("dilate", 1), ("erode", 3)])
def test_morphology_is_opencvs(device, name, iterations, border):
    images, sizes = noise(SHAPES), np.array([[3, 3], [2, 5], [6, 4], [3, 1]])
    anchors = np.array([[-1, -1], [0, 4], [-1, -1], [2, 0]])
    arguments = {"mask_size": sizes, "anchor": anchors, "iterations": iterations, "border_mode": border}
    options = {"iterations": iterations, "borderType": getattr(cv2, f"BORDER_{border.upper()}")}
    expected = [
        getattr(cv2, name)(image, np.ones(size[::-1], np.uint8), anchor=anchor, **options)
        for image, size, anchor in zip(images, sizes, anchors.tolist(), strict=True)
    ]
    assert_samples(apply(device, f"experimental.{name}", images, **arguments), expected)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from(["u1", "i1", "i4", "f4"]))
def test_every_type_is_ranked_exactly(device, seed, dtype):
    rng = np.random.default_rng(seed)
    (image,), size = noise([(2, *rng.integers(1, 9, 2))], dtype, seed), 2 * rng.integers(0, 4, 2) + 1

    def ranked(pad):
        padded = np.pad(image, [(0, 0), *((extent // 2,) * 2 for extent in size[::-1])], pad)
        return np.sort(sliding_window_view(padded, size[::-1], (1, 2)).reshape(*image.shape, -1))

    median = apply(device, "median_blur", [image], layout="CHW", window_size=size[None])
    assert_samples(median, [ranked("edge")[..., size.prod() // 2]])
    for name, rank in (("erode", 0), ("dilate", -1)):
        ours = apply(device, name, [image], layout="CHW", mask_size=size[None], border_mode="wrap")
        assert_samples(ours, [ranked("wrap")[..., rank]])


def test_each_frame_can_have_its_own_rectangle(device):
    (clip,), sizes = noise([(3, 9, 8, 3)], np.uint16), np.int32([[1, 1], [3, 2], [4, 5]])
    expected = [
        cv2.dilate(frame, np.ones(size[::-1], np.uint8)) for frame, size in zip(clip, sizes, strict=True)
    ]
    assert_samples(apply(device, "dilate", [clip], layout="FHWC", mask_size=PerFrame([sizes])), [expected])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("median_blur", {"window_size": (3, 4)}, "must be odd"),
        ("median_blur", {"window_size": np.array([257])}, "from 1 to 255"),
        ("dilate", {"mask_size": np.array([0])}, "from 1 to 10,000"),
        ("dilate", {"mask_size": 101, "iterations": 101}, "after its `iterations`"),
        ("erode", {"anchor": (3, 0)}, "within `mask_size`"),
        ("erode", {"border_mode": "none"}, "`border_mode` must be one of"),
    ],
)
def test_what_is_refused(name, arguments, message):
    with pytest.raises((ArgumentError, OperatorError), match=message):
        apply("cpu", name, noise(SHAPES[:1]), **arguments)
