"""The operators that read each pixel from some point of the input."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali.errors import ArgumentError, OperatorError
from support.filters import PerFrame, apply, call, compare, names, noise
from support.oracle import feed, ours_and_reference, pictures
from support.running import run
from support.tensors import assert_samples

SHAPES = [(37, 50), (64, 48), (21, 90), (3, 7)]
SPREAD = [[0.2, 0.2, 5], [0.2, 0.2, 5], [0.002, 0.002, 0]]
MATRICES = np.random.default_rng(0).normal(np.eye(3), SPREAD, (4, 3, 3)).astype(np.float32)
PERSPECTIVE = "experimental.warp_perspective"


def share_that_differs(device, name, images, tolerance=0, **arguments):
    (ours,), (theirs,) = ours_and_reference(call(name, images, **arguments), len(images), device)
    pairs = zip(ours, theirs, strict=True)
    return np.concatenate([abs(our.astype(float) - their).ravel() > tolerance for our, their in pairs]).mean()


def maps_for(shapes, seed=0):
    """Points in sixteenths of a pixel, which OpenCV holds exactly. Some lie outside."""
    rng = np.random.default_rng(seed)
    return [
        [(rng.integers(-40, 16 * shape[axis] + 40, (11, 13)) / 16).astype(np.float32) for shape in shapes]
        for axis in (1, 0)
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"fill_value": (10, 200, 300)},
        {"border_mode": "replicate", "inverse_map": False},
        {"border_mode": "reflect", "pixel_origin": "center", "size": (30.4, 41.5)},
        {"border_mode": "reflect_101", "interp_type": "INTERP_CUBIC"},
        {"border_mode": "wrap", "size": np.array([[9.5, 70], [20, 20], [33, 1], [40, 40.4]])},
    ],
    ids=names,
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_perspective(device, arguments, dtype):
    compare(device, PERSPECTIVE, pictures(SHAPES, dtype=dtype), matrix=MATRICES, tolerance=1, **arguments)


@pytest.mark.parametrize("matrix", [MATRICES, (2, 0, 0, 0, 2, 0, 0, 0, 1), (1, 0, 0.5, 0, 1, -0.5, 0, 0, 1)])
def test_the_nearest_pixel_is_dalis_also_in_a_tie(device, matrix):
    share = share_that_differs(device, PERSPECTIVE, pictures(SHAPES), matrix=matrix, interp_type="INTERP_NN")
    assert share <= (1e-3 if device == "cpu" and matrix is MATRICES else 0)


def test_each_frame_can_have_its_own_homography_as_an_input(device):
    clips = [np.stack([image, image[::-1]]) for image in pictures(SHAPES[:2], dtype=np.uint16)]
    compare(device, PERSPECTIVE, clips, PerFrame([MATRICES[:2], MATRICES[2:]]), layout="FHWC", tolerance=1)


def test_channels_that_come_first_are_warped_and_filled_alike(device):
    images, arguments = pictures(SHAPES), {"matrix": MATRICES, "fill_value": (1, 2, 3)}
    planar = apply(device, PERSPECTIVE, pictures(SHAPES, layout="CHW"), layout="CHW", **arguments)
    assert_samples(
        planar, [image.transpose(2, 0, 1) for image in apply(device, PERSPECTIVE, images, **arguments)]
    )


@pytest.mark.parametrize(("ours", "theirs"), [("NN", "NEAREST"), ("LINEAR", "LINEAR"), ("CUBIC", "CUBIC")])
def test_remap_is_opencvs(device, ours, theirs):
    images, (xs, ys) = pictures(SHAPES, dtype=np.float32), maps_for(SHAPES)
    remapped = apply(
        device, "experimental.remap", images, xs, ys, interp=f"INTERP_{ours}", pixel_origin="center"
    )
    expected = map(cv2.remap, images, xs, ys, [getattr(cv2, f"INTER_{theirs}")] * len(images))
    assert_samples(remapped, expected, atol=1e-3)


def test_lanczos_weighs_six_pixels_by_its_formula(device):
    (image,), ((xs,), (ys,)) = noise([(9, 12)], np.float32), maps_for([(9, 12)])

    def weights(points, size):
        distances = points[..., None] - 0.5 - np.arange(-8, size + 8)
        lobes = np.sinc(distances) * np.sinc(distances / 3) * (abs(distances) < 3)
        return (lobes / lobes.sum(axis=-1, keepdims=True))[..., 8:-8]

    expected = np.einsum("ijy,ijx,yx->ij", weights(ys, 9), weights(xs, 12), image).astype(np.float32)
    ours = apply(device, "remap", [image], [xs], [ys], layout="HW", interp="INTERP_LANCZOS3")
    assert_samples(ours, [expected], atol=1e-2)
    assert_samples(ours, apply("cpu", "remap", [image], [xs], [ys], layout="HW", interp="INTERP_LANCZOS3"))


def test_constant_maps_move_class_ids_of_any_size_unblended(device):
    masks, (rows, columns) = noise([(5, 6, 1)] * 3, np.int64), np.indices((5, 6), np.float32)
    (ours,) = run(lambda d: d.fn.remap(feed(d, masks, "HWC", device), 5.75 - columns, rows + 0.25), 3)
    assert_samples(ours, [mask[:, ::-1] for mask in masks])


@settings(max_examples=20)
@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=9, max_size=9),
    st.sampled_from(["replicate", "reflect", "reflect_101", "wrap"]),
    st.sampled_from(["INTERP_NN", "INTERP_LINEAR", "INTERP_CUBIC"]),
)
def test_any_matrix_reads_only_its_own_image(device, matrix, border, interpolation):
    images = [
        np.full((*shape, 3), 50 * (row + 1), np.uint8) for row, shape in enumerate([(1, 1), (4, 5), (2, 1)])
    ]
    ours = apply(
        device, PERSPECTIVE, images, matrix=tuple(matrix), border_mode=border, interp_type=interpolation
    )
    assert_samples(ours, images)


def test_points_that_are_not_finite_lie_outside(device):
    points = [np.float32([[np.nan, np.inf, -np.inf, 3e38]])]
    assert not apply(device, "remap", [np.ones((4, 4, 1), np.float32)], points, points)[0].any()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("water", {}),
        ("water", {"ampl_x": 3, "ampl_y": -2, "freq_x": 0.3, "freq_y": 0.2, "phase_x": 1, "phase_y": 2}),
        ("water", {"fill_value": 7.7, "mask": np.array([1, 0, 0, 1])}),
        ("sphere", {}),
        ("sphere", {"fill_value": 99, "mask": np.array([0, 1, 1, 0])}),
    ],
    ids=names,
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_displacements(device, name, arguments, dtype):
    images = pictures(SHAPES, dtype=dtype)
    tolerance = 1 if dtype == np.uint8 else 0.01
    compare(device, name, images, interp_type="INTERP_LINEAR", tolerance=tolerance, **arguments)
    assert share_that_differs(device, name, images, **arguments) <= (1e-3 if device == "cpu" else 0)


@pytest.mark.parametrize("name", ["water", "sphere", "jitter"])
def test_a_constant_mask_of_zero_changes_nothing(device, name):
    assert_samples(apply(device, name, pictures(SHAPES), mask=0), pictures(SHAPES))


@pytest.mark.parametrize("degree", [0, 2, 5])
def test_jitter_moves_whole_pixels_evenly_in_every_direction(device, degree):
    places, reach = np.indices((60, 70), np.int32), degree // 2
    (ours,) = apply(device, "jitter", [places], layout="CHW", nDegree=degree)
    steps = (ours - places)[:, 2:-2, 2:-2].reshape(2, -1) + reach
    counts = np.bincount(np.ravel_multi_index(steps, (2 * reach + 1,) * 2), minlength=(2 * reach + 1) ** 2)
    assert abs(counts - counts.mean()).max() <= 4 * counts.mean() ** 0.5
    assert ours.min() == 0 and (ours.max(axis=(1, 2)) == [59, 69]).all()


def test_jitter_is_a_stored_format_that_frames_share_and_samples_do_not(device):
    clip = np.arange(12, dtype=np.uint8).reshape(1, 3, 4).repeat(2, axis=0)
    first, second = apply(device, "jitter", [clip, clip], layout="FHW", seed=7)
    assert first[0].ravel().tolist() == first[1].ravel().tolist() == [4, 2, 2, 3, 9, 4, 10, 2, 4, 5, 10, 11]
    assert (first != second).any()


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "message"),
    [
        (PERSPECTIVE, [], {}, "pass the matrix once"),
        (PERSPECTIVE, [], {"matrix": (1, 0, 0, 0, 1, 0)}, "3 x 3"),
        (PERSPECTIVE, [], {"matrix": (np.nan,) * 9}, "finite"),
        (PERSPECTIVE, [], {"matrix": ((1, 1, 1),) * 3, "inverse_map": False}, "no inverse"),
        (PERSPECTIVE, [], {"matrix": MATRICES, "size": (1e9, 4)}, "`size` needs a height"),
        (PERSPECTIVE, [], {"matrix": MATRICES, "size": (1e7, 1e7)}, "too large for any memory"),
        (PERSPECTIVE, [], {"matrix": MATRICES, "fill_value": (1, 2)}, "2 values, but an image has 3"),
        (PERSPECTIVE, [], {"matrix": MATRICES, "interp_type": "INTERP_GAUSSIAN"}, "must be one of"),
        ("remap", [[np.zeros((2, 2), np.float32)], [np.zeros((2, 3), np.float32)]], {}, "one shape"),
        ("remap", [[np.zeros((2, 2), np.int32)]] * 2, {}, "must be float32"),
        ("water", [], {"freq_x": np.inf}, "`freq_x` must lie within"),
        ("jitter", [], {"nDegree": -1}, "`nDegree` must lie in"),
    ],
)
def test_what_is_refused(name, inputs, arguments, message):
    with pytest.raises((ArgumentError, OperatorError), match=message):
        apply("cpu", name, pictures([(5, 5)]), *inputs, **arguments)


def test_an_empty_image_gives_only_the_constant(device):
    empty, arguments = [np.zeros((0, 4, 3), np.uint8)], {"matrix": MATRICES, "size": (2, 2), "fill_value": 9}
    assert_samples(apply(device, PERSPECTIVE, empty, **arguments), [np.full((2, 2, 3), 9, np.uint8)])
    with pytest.raises(OperatorError, match="no pixels to repeat"):
        apply(device, PERSPECTIVE, empty, border_mode="wrap", **arguments)
