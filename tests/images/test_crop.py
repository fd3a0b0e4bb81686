"""`fn.crop`, `fn.flip` and `fn.crop_mirror_normalize`."""

import numpy as np
import pytest

import raydali
from support.oracle import chain, check, pictures
from support.running import assert_same, run

SHAPES = [(37, 50), (64, 48), (21, 90), (75, 33), (22, 25), (30, 30)]
EACH = np.array([0, 0.25, 0.5, 0.75, 0.95, 1])
COINS = np.array([0, 1, 1, 0, 1, 0])
IMAGENET = {"mean": [123.7, 116.3, 103.5], "std": [58.4, 57.1, 57.4]}
PAD = {"crop": (41, 56), "out_of_bounds_policy": "pad"}


def check_operator(device, name, arguments, tolerance=0, layout="HWC", **kind):
    images = pictures(SHAPES, layout=layout, **kind)
    check(chain([(name, arguments)], images, layout), len(images), device, tolerance)


def names(arguments):
    return ",".join(arguments) if isinstance(arguments, dict) else None


@pytest.mark.parametrize(
    "arguments",
    [
        {"crop": (20, 20)},
        {"crop": (20.9, 11.5)},
        {"crop": (20, 20), "rounding": "truncate"},
        {"crop": (20, 20), "crop_pos_x": EACH, "crop_pos_y": 0.95},
        {"crop": np.column_stack([1 + 20 * EACH, 25 - 9 * EACH])},
        {"crop_h": 1 + 20 * EACH, "crop_w": 7},
        {"crop": (40, 45), "out_of_bounds_policy": "trim_to_shape"},
        PAD,
        {**PAD, "fill_values": [1, 128, 255], "crop_pos_x": EACH, "crop_pos_y": EACH[::-1]},
        {**PAD, "fill_values": 7, "rounding": "truncate", "dtype": "FLOAT"},
        {"crop": (20, 20), "dtype": "FLOAT16"},
    ],
    ids=names,
)
def test_crop(device, arguments):
    check_operator(device, "crop", arguments)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
@pytest.mark.parametrize(("layout", "channels"), [("HWC", 1), ("HWC", 4), ("CHW", 3)])
def test_crop_and_flip_keep_layouts_and_types(device, layout, channels, dtype):
    images = pictures(SHAPES, channels, dtype, layout)
    steps = [("crop", {**PAD, "fill_values": 9}), ("flip", {"horizontal": COINS, "vertical": 1})]
    check(chain(steps, images, layout), len(images), device)


def test_images_without_a_channel_axis(device):
    images = pictures(SHAPES, layout="HW")
    define = chain(
        [("crop", {"crop": (20, 21), "crop_pos_x": 0, "crop_pos_y": 1}), ("flip", {})], images, "HW"
    )
    assert_same(run(lambda dali: define(dali, device), len(images)), [[x[-20:, 20::-1] for x in images]])


def test_padding_keeps_numbers_that_float32_would_round(device):
    image = 2**40 + np.arange(6).reshape(2, 3, 1)
    define = chain([("crop", {"crop": (2, 5), "out_of_bounds_policy": "pad"})], [image])
    ((padded,),) = run(lambda dali: define(dali, device), 1)
    np.testing.assert_array_equal(padded, np.pad(image, ((0, 0), (1, 1), (0, 0))))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"horizontal": 0, "vertical": 1}, {"horizontal": COINS, "vertical": COINS[::-1]}],
    ids=names,
)
def test_flip(device, arguments):
    check_operator(device, "flip", arguments)


@pytest.mark.parametrize(
    ("arguments", "tolerance"),
    [
        ({}, 0),
        ({**IMAGENET, "crop": (20, 24), "mirror": COINS}, 1e-6),
        ({**IMAGENET, "mirror": 1, "output_layout": "HWC"}, 1e-6),
        ({**IMAGENET, "mirror": COINS, "dtype": "FLOAT16"}, 2e-3),
        ({**IMAGENET, "dtype": "FLOAT16", "output_layout": "HWC", "pad_output": True}, 2e-3),
        ({**IMAGENET, **PAD, "pad_output": True, "fill_values": [1, 2, 3, 4]}, 1e-6),
        ({**IMAGENET, "pad_output": True, "fill_values": 7}, 1e-6),
        ({**IMAGENET, "pad_output": True, "fill_values": 7, "out_of_bounds_policy": "pad"}, 1e-6),
        (
            {
                **IMAGENET,
                **PAD,
                "pad_output": True,
                "fill_values": 7,
                "out_of_bounds_policy": "trim_to_shape",
            },
            1e-6,
        ),
        ({**IMAGENET, **PAD, "mirror": COINS, "crop_pos_x": EACH, "fill_values": [1, 2, 3]}, 1e-6),
        ({"mean": 128, "std": 64, "scale": 3, "shift": -1, "output_layout": ""}, 1e-6),
        ({"mean": np.outer(EACH, [90, 100, 110]), "std": 50 + EACH}, 1e-5),
        ({"mean": np.outer(EACH, [90, 100, 110]), "std": 2, "dtype": "FLOAT16"}, 0.13),
        ({"mean": 100, "std": 0.5, "dtype": "INT8"}, 0),
        ({"mean": 100, "std": 0.5, "dtype": "UINT8", "mirror": COINS}, 0),
    ],
    ids=names,
)
def test_crop_mirror_normalize(device, arguments, tolerance):
    check_operator(device, "crop_mirror_normalize", arguments, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("FLOAT", 1e-5), ("FLOAT16", 4e-3)])
@pytest.mark.parametrize(
    ("layout", "channels", "source"),
    [("HWC", 1, np.uint8), ("HWC", 4, np.uint8), ("CHW", 3, np.float32), ("HWC", 2, np.int16)],
)
def test_normalising_other_images(device, layout, channels, source, dtype, tolerance):
    arguments = {"mean": [100 + 9 * c for c in range(channels)], "std": 60, "mirror": COINS, "dtype": dtype}
    check_operator(
        device,
        "crop_mirror_normalize",
        {**PAD, **arguments},
        tolerance,
        layout,
        channels=channels,
        dtype=source,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"crop": (40, 20)}, r"crop of \(40, 20\) does not fit an image of \(37, 50\)"),
        ({"crop": (9, 9), "crop_h": 9}, "exclude each other"),
        ({"crop": (9, 9), "crop_pos_x": 1.5}, "must lie in"),
        ({"crop": (9, 9), "crop_pos_x": EACH * np.nan}, "must lie in"),
        ({**PAD, "crop": np.full((6, 2), 1e20)}, "must be a number up to"),
        ({"mean": [1, 2]}, "has 2 values, but an image has 3"),
        ({"mean": np.ones((6, 3)), "std": [1, 2]}, "`mean` has 3 values, but `std` has 2"),
        ({"mean": []}, "`mean`"),
        ({"std": 0}, "must not be 0"),
        ({"std": EACH}, "must not be 0"),
        ({**PAD, "fill_values": [1, 2]}, "`fill_values` has 2 values"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    define = chain([("crop_mirror_normalize", arguments)], pictures(SHAPES))
    with pytest.raises(raydali.RaydaliError, match=f"fn.crop_mirror_normalize.*{message}"):
        run(lambda dali: define(dali, "cpu"), len(SHAPES))
