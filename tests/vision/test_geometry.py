"""Warps, their matrices, and the operators that paste, erase or decode a window."""

import numpy as np
import pytest

import raydali
from raydali.errors import ArgumentError, OperatorError
from support.images import encode
from support.oracle import arguments_for, chain, check, feed, ours_and_reference, pictures
from support.running import assert_same, run

EACH = np.array([0, 0.23, 0.5, 0.77, 0.95, 1])
SHAPES = [(37, 50), (64, 48), (21, 90), (75, 33), (22, 25), (30, 30)]
MATRICES = np.random.default_rng(0).normal([[1, 0, 0], [0, 1, 0]], [0.3, 0.3, 6], (6, 2, 3))
PAIRS = np.column_stack([EACH, 1.5 - EACH])


def names(value):
    return ",".join(value) if isinstance(value, dict) else None


def check_operator(device, name, arguments, tolerance=0, layout="HWC", shapes=SHAPES, **kind):
    images = pictures(shapes, layout=layout, **kind)
    check(chain([(name, arguments)], images, layout), len(images), device, tolerance)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("warp_affine", {"matrix": MATRICES}),
        ("warp_affine", {"matrix": MATRICES, "inverse_map": False, "fill_value": 128}),
        ("warp_affine", {"matrix": (1, 0.2, -3, 0, 0.8, 5), "size": (30.4, 41.5), "fill_value": 300}),
        ("warp_affine", {"matrix": MATRICES, "size": 20 * PAIRS + 3, "dtype": "FLOAT", "fill_value": 2.5}),
        ("rotate", {"angle": 360 * EACH - 130, "fill_value": 0}),
        ("rotate", {"angle": np.array([0.0, 90, 180, 270, -90, 46])}),
        ("rotate", {"angle": 33, "keep_size": True, "fill_value": 255}),
        ("rotate", {"angle": 50 * EACH, "size": (31, 40)}),
    ],
    ids=names,
)
@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 3), (np.float32, 1)])
def test_warps(device, name, arguments, dtype, channels):
    tolerance = 0.05 if dtype == np.float32 or "dtype" in arguments else 1
    shapes = [*SHAPES[:4], (1, 7), (30, 30)]
    check_operator(
        device, name, arguments, tolerance * (device == "cpu"), shapes=shapes, dtype=dtype, channels=channels
    )


def test_nearest_warps_differ_only_on_the_borders_between_pixels(device):
    steps = [("warp_affine", {"matrix": MATRICES, "interp_type": "INTERP_NN", "fill_value": 7})]
    (ours,), (theirs,) = ours_and_reference(chain(steps, pictures()), 6, device)
    wrong = np.concatenate([(our != their).ravel() for our, their in zip(ours, theirs, strict=True)])
    assert wrong.mean() <= (1e-3 if device == "cpu" else 0)


@pytest.mark.parametrize("layout", ["HWC", "DHWC"])
@pytest.mark.parametrize(
    ("stored", "wanted", "first"),
    [("int32", None, 2**30), ("uint32", "INT64", 2**31), ("int64", None, -(2**52)), ("float64", None, 2**40)],
)
def test_nearest_warps_keep_large_ids_and_fills_exact(device, layout, stored, wanted, first):
    shape = (3, 9, 7, 2)[-len(layout) :]
    small = np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)
    turn = {"angle": 30.0, "axis": (0, 1, 1) if "D" in layout else None, "interp_type": "INTERP_NN"}

    def turned(mask, **arguments):
        return run(
            lambda d: d.fn.rotate(feed(d, [mask], layout, device), **arguments_for(d, turn | arguments)), 1
        )[0][0]

    ids = turned((small.astype(np.int64) + first).astype(stored), fill_value=first - 1, dtype=wanted)
    expected = turned(small, fill_value=-1).astype(np.int64) + first
    np.testing.assert_array_equal(ids, expected.astype((wanted or stored).lower()), strict=True)


def test_a_sequence_is_warped_by_a_matrix_given_as_an_input(device):
    sequences = [np.stack([image, image[::-1]]) for image in pictures(dtype=np.int16)]

    def define(dali, device):
        matrices = feed(dali, MATRICES.astype(np.float32), device=device)
        return dali.fn.warp_affine(feed(dali, sequences, "FHWC", device), matrices)

    check(define, 6, device, int(device == "cpu"))


@pytest.mark.parametrize(
    ("name", "ndim", "arguments"),
    [
        ("translation", 2, {"offset": PAIRS}),
        ("translation", 3, {"offset": (1, 2, 3)}),
        ("scale", 2, {"scale": PAIRS, "center": (3, -2)}),
        ("scale", 3, {"scale": 2.5, "ndim": 3}),
        ("rotation", 2, {"angle": 200 * EACH, "center": PAIRS}),
        ("rotation", 3, {"angle": 200 * EACH, "axis": (1, -2, 3), "center": (1, 2, 3)}),
        ("shear", 2, {"shear": PAIRS, "center": (5, 6)}),
        ("shear", 3, {"angles": (10, 20, -30, 40, 50, 60)}),
        ("crop", 2, {"from_start": PAIRS, "from_end": (3, -4), "to_end": 2.0}),
        ("crop", 2, {"from_start": PAIRS, "from_end": (3, -4), "to_start": (5, -1), "absolute": True}),
    ],
    ids=names,
)
def test_transforms(name, ndim, arguments):
    def define(dali, _):
        def make(*earlier, **order):
            return getattr(dali.fn.transforms, name)(*earlier, **arguments_for(dali, arguments), **order)

        other = feed(dali, np.random.default_rng(1).normal(size=(6, ndim, ndim + 1)).astype(np.float32))
        combine = dali.fn.transforms.combine
        return (
            make(),
            make(other),
            make(other, reverse_order=True),
            combine(other, make(), make()),
            combine(other, make(), reverse_order=True),
        )

    check(define, 6, "cpu", 1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"ratio": 1.5, "fill_value": (1, 2, 3)},
        {"ratio": 1 + 3 * EACH, "paste_x": EACH, "paste_y": 1 - EACH, "fill_value": (124, 116, 104)},
        {"ratio": 1.1, "min_canvas_size": 60.7, "paste_x": 0.9, "fill_value": (9, 9, 9), "n_channels": 3},
    ],
    ids=names,
)
def test_paste(device, arguments):
    check_operator(device, "paste", arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"anchor": (3, 5), "shape": (10, 200)},
        {"anchor": (-3.5, 5.7, 8, 9), "shape": (10, 4.6, 5, 5), "fill_value": (1, 2.7, 3)},
        {
            "anchor": (2, 15),
            "shape": (3, 4),
            "axis_names": "W",
            "fill_value": 40 * PAIRS.take([0, 1, 1], axis=1),
        },
        {"anchor": PAIRS, "shape": (0.3, 0.5), "normalized": True, "centered_anchor": True, "axes": (1, 0)},
        {"anchor": PAIRS, "shape": 20 * PAIRS, "normalized_anchor": True},
        {"anchor": (1, 4), "shape": (2, 9), "axis_names": "CH", "fill_value": (7, 8, 9)},
        {"shape": (0.5, 0.25), "normalized_shape": True},
    ],
    ids=names,
)
@pytest.mark.parametrize(("layout", "dtype"), [("HWC", np.uint8), ("CHW", np.float32)])
def test_erase(device, arguments, layout, dtype):
    check_operator(device, "erase", arguments, layout=layout, dtype=dtype)


def test_samples_erase_different_numbers_of_boxes(device):
    boxes = [np.arange(2 * (row % 3 + 1), dtype=np.float32) * 4 + 1 for row in range(6)]

    def define(dali, device):
        images = feed(dali, pictures(), "HWC", device)
        return images, dali.fn.erase(images, anchor=feed(dali, boxes), shape=feed(dali, boxes))

    check(define, 6, device)


@pytest.mark.parametrize(
    "arguments",
    [
        {"resize_shorter": 24, "crop": (20, 22), "mirror": np.array([0, 1, 2, 3, 1, 0])},
        {"size": (40, 50), "crop": (20, 22), "crop_pos_x": EACH, "crop_pos_y": 0.1, "mirror": 3},
        {"resize_x": 31, "mirror": 1},
    ],
    ids=names,
)
def test_resize_crop_mirror(device, arguments):
    check_operator(device, "resize_crop_mirror", arguments, 1)


def files():
    images = pictures(SHAPES)
    encoded = [encode(image, "PNG" if row == 2 else "JPEG") for row, image in enumerate(images)]
    return [np.frombuffer(file, np.uint8) for file in encoded]


@pytest.mark.parametrize(
    ("name", "inputs", "arguments"),
    [
        ("image_crop", {}, {"crop": (20, 21), "crop_pos_x": EACH, "crop_pos_y": 0.3}),
        ("image_crop", {}, {"crop_h": 5 + 10 * EACH, "crop_w": 9, "output_type": "BGR"}),
        ("image_slice", {"anchor": PAIRS / 3.1, "shape": 0.1 + PAIRS[::-1] / 4.3}, {}),
        (
            "image_slice",
            {"anchor": (PAIRS * 7).astype(int), "shape": np.full((6, 2), 9)},
            {"axis_names": "HW"},
        ),
        ("image_slice", {}, {"rel_start": (0.2, 0.1), "rel_end": (0.9, 0.7)}),
        ("image_slice", {}, {"start": (3,), "shape": (11,), "axes": (0,)}),
    ],
    ids=names,
)
def test_decoding_a_window(device, name, inputs, arguments):
    def define(dali, device):
        return getattr(dali.fn.decoders, name)(
            feed(dali, files()),
            *arguments_for(dali, inputs).values(),
            device="mixed" if device == "gpu" else "cpu",
            **arguments_for(dali, arguments),
        )

    check(define, 6, device)


@pytest.mark.parametrize(
    "arguments", [{}, {"image_type": "GRAY", "dtype": "FLOAT"}, {"adjust_orientation": False}], ids=names
)
def test_peek_image_shape(arguments):
    sideways = b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0"
    encoded = [*files(), np.frombuffer(encode(pictures()[0], exif=sideways), np.uint8)]
    check(
        lambda dali, _: dali.fn.peek_image_shape(feed(dali, encoded), **arguments_for(dali, arguments)),
        7,
        "cpu",
    )


def test_pasting_fuses_with_other_steps_without_changing_a_result(device):
    steps = [
        ("flip", {"horizontal": 1}),
        ("paste", {"ratio": 1.7, "paste_x": 0.2, "fill_value": 9}),
        ("crop", {"crop": (30, 30), "crop_pos_x": 0}),
        ("paste", {"ratio": 1.2, "paste_y": 1, "fill_value": (1, 2, 3)}),
    ]
    apart = pictures(SHAPES)
    for step in steps:
        (apart,) = run(lambda dali, step=step, images=apart: chain([step], images)(dali, "cpu"), 6)
    assert_same(run(lambda dali: chain(steps, pictures(SHAPES))(dali, device), 6), [apart])


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("warp_affine", {}, ArgumentError, "pass the matrix once"),
        ("warp_affine", {"matrix": PAIRS}, OperatorError, "2 x 3 numbers"),
        ("warp_affine", {"matrix": (1, 1, 0, 1, 1, 0), "inverse_map": False}, OperatorError, "no inverse"),
        ("warp_affine", {"matrix": MATRICES * np.inf}, OperatorError, "not finite"),
        ("rotate", {"angle": 1, "interp_type": "INTERP_CUBIC"}, ArgumentError, "INTERP_LINEAR or"),
        ("rotate", {"angle": 1, "keep_size": True, "size": (2, 2)}, ArgumentError, "exclude each other"),
        ("paste", {"ratio": EACH, "fill_value": 0}, OperatorError, "at least 1"),
        ("paste", {"ratio": 1e30, "fill_value": 0}, OperatorError, "canvas's size must be up to"),
        ("paste", {"ratio": 2, "fill_value": (0, 0)}, OperatorError, "is for 2 channel"),
        ("erase", {"anchor": (1, 2, 3), "shape": (1, 2, 3)}, OperatorError, "2 values a box"),
        ("erase", {"shape": (1, 2), "fill_value": (1, 2)}, OperatorError, "axis C"),
    ],
)
def test_bad_arguments_are_refused(name, arguments, error, message):
    with pytest.raises(error, match=message):
        run(lambda dali: chain([(name, arguments)], pictures())(dali, "cpu"), 6)


def test_a_slice_outside_the_image_is_refused():
    with pytest.raises(OperatorError, match=r"\(40, 5\) at \(0, 0\) does not fit an image of \(37, 50\)"):
        run(lambda dali: dali.fn.decoders.image_slice(feed(dali, files()), shape=(5, 40)), 6)


def test_transforms_of_different_dimensions_are_refused():
    transforms = raydali.fn.transforms
    with pytest.raises(OperatorError, match=r"\[2, 3\] dimensions"):
        run(lambda _: transforms.rotation(transforms.translation(offset=(1, 2, 3)), angle=5), 1)
