"""The colour operators, their fusion, and noise."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raydali
from raydali.errors import ArgumentError, OperatorError
from raydali.operators.colour.chain import ColourChain
from support.oracle import arguments_for, chain, check, feed, ours_and_reference, pictures
from support.running import assert_same, run

EACH = np.array([0, 0.3, 0.77, 1, 1.41, 2])
SPACES = ["RGB", "BGR", "GRAY", "YCbCr"]


def names(value):
    return ",".join(value) if isinstance(value, dict) else None


def check_steps(device, steps, images, tolerance, layout="HWC"):
    """The GPU's arithmetic is the CPU's, so only DALI gets a tolerance."""
    check(chain(steps, images, layout), len(images), device, tolerance if device == "cpu" else 0)


def apply(steps, images, layout="HWC", device="cpu"):
    return run(lambda dali: chain(steps, images, layout)(dali, device), len(images))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("brightness", {"brightness": EACH, "brightness_shift": -0.1}),
        ("contrast", {"contrast": EACH}),
        ("contrast", {"contrast": 1.3, "contrast_center": 100 * EACH}),
        ("brightness_contrast", {"brightness": 1.2, "contrast": EACH, "brightness_shift": EACH / 9}),
        ("hue", {"hue": 400 * EACH - 300}),
        ("saturation", {"saturation": EACH}),
        ("hsv", {"hue": 30 * EACH, "saturation": 0.6, "value": EACH[::-1]}),
        ("color_twist", {"hue": -25, "saturation": EACH, "brightness": 1.1, "contrast": EACH[::-1]}),
    ],
    ids=names,
)
@pytest.mark.parametrize(
    ("given", "made"), [(np.uint8, None), (np.uint8, "FLOAT"), (np.float32, None), (np.int16, "UINT8")]
)
def test_adjustments(device, name, arguments, given, made):
    is_float = made == "FLOAT" or (given == np.float32 and name != "hsv")
    check_steps(
        device, [(name, {**arguments, "dtype": made})], pictures(dtype=given), 1e-3 if is_float else 1
    )


def test_brightness_is_exact_for_any_channels_and_for_sequences(device):
    steps = [("brightness", {"brightness": 0.5})]
    check_steps(device, steps, pictures(channels=4), 0)
    sequences = [np.stack([image, image[::-1]]) for image in pictures()]
    check_steps(device, steps, sequences, 0, "FHWC")
    check_steps(device, [("hue", {"hue": 40})], sequences, 1, "FHWC")


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(SPACES, 2)))
def test_colour_spaces(device, old, new):
    images = pictures(channels=1 if old == "GRAY" else 3)

    def define(dali, device):
        spaces = {"image_type": getattr(dali.types, old), "output_type": getattr(dali.types, new)}
        return dali.fn.color_space_conversion(feed(dali, images, "HWC", device), **spaces)

    check(define, len(images), device, int(device == "cpu" and {old, new} != {"RGB", "BGR"}))


TYPES = st.sampled_from([None, "UINT8", "FLOAT", "INT16", "FLOAT16"])
FACTORS = st.floats(0, 3)
STEPS = st.one_of(
    st.tuples(
        st.just("brightness_contrast"),
        st.fixed_dictionaries({"brightness": FACTORS, "contrast": FACTORS, "dtype": TYPES}),
    ),
    st.tuples(
        st.just("color_twist"),
        st.fixed_dictionaries({"hue": st.floats(-180, 180), "saturation": FACTORS, "dtype": TYPES}),
    ),
)


@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@settings(max_examples=20)
@given(steps=st.lists(STEPS, min_size=2, max_size=4))
def test_fusion_changes_no_result(where, steps):
    images = pictures([(40, 33), (3, 5)])
    apart = images
    for step in steps:
        (apart,) = apply([step], apart, device=where)
    assert_same(apply(steps, images, device=where), [apart])


def test_a_chain_through_grey_is_one_pass(device, monkeypatch):
    to_grey = ("color_space_conversion", {"image_type": "RGB", "output_type": "GRAY"})
    to_rgb = ("color_space_conversion", {"image_type": "GRAY", "output_type": "RGB"})
    steps = [("hue", {"hue": 20}), to_grey, ("contrast", {"contrast": EACH}), to_rgb]
    apart = pictures()
    for step in steps:
        (apart,) = apply([step], apart)
    passes, render = [], ColourChain.render
    monkeypatch.setattr(
        ColourChain, "render", lambda self, out=None: passes.append(self) or render(self, out)
    )
    assert_same(apply(steps, pictures(), device=device), [apart])
    assert [len(each.steps) for each in passes] == [4]


@pytest.mark.parametrize(
    "arguments",
    [
        {"sigma": 0.1 + EACH},
        {"window_size": 23},
        {"sigma": (0.5, 3.0), "window_size": (3, 0)},
        {"sigma": 1.5, "window_size": np.array([1, 3, 1, 7, 41, 5])},
        {"sigma": np.column_stack([EACH + 0.2, 2.2 - EACH]), "dtype": "FLOAT"},
    ],
    ids=names,
)
def test_blur(device, arguments):
    images = pictures([(37, 50), (9, 300), (21, 90), (75, 33), (2, 7), (1, 1)])
    check_steps(device, [("gaussian_blur", arguments)], images, 1e-3 if "dtype" in arguments else 1)


@pytest.mark.parametrize(("layout", "channels"), [("CHW", 3), ("HW", 1), ("HWC", 1), ("HWC", 3), ("HWC", 5)])
def test_blur_and_equalize_in_each_layout(device, layout, channels):
    images = pictures(channels=channels, layout=layout)
    images = [*(image // 3 + 40 for image in images), images[0] * 0 + 9]
    check_steps(device, [("gaussian_blur", {"sigma": 1.2})], images, 1, layout)
    check_steps(device, [("equalize", {})], images, 0, layout)


def test_each_frame_is_blurred_and_equalized_alone(device):
    sequences = [np.stack([image, image[::-1] // 2]) for image in pictures()]
    check_steps(device, [("gaussian_blur", {"sigma": 0.3 + EACH})], sequences, 1, "FHWC")
    check_steps(device, [("equalize", {})], sequences, 0, "FHWC")


def noise(samples, **arguments):
    def define(dali, device):
        return dali.fn.noise.gaussian(feed(dali, samples, device=device), **arguments_for(dali, arguments))

    return define


def test_noise_is_distributed_as_in_dali():
    samples = [np.full((200, 201), 10, np.float32), np.full((150, 301), -4, np.float32)]
    define = noise(samples, mean=np.array([0.0, 3]), stddev=np.array([1.0, 5]), seed=1)
    (ours,), (theirs,) = ours_and_reference(define, 2, "cpu")
    for our, their, deviation in zip(ours, theirs, [1, 5], strict=True):
        assert (our.shape, our.dtype) == (their.shape, their.dtype)
        ranks = [1, 10, 30, 50, 70, 90, 99]
        np.testing.assert_allclose(
            np.percentile(our, ranks), np.percentile(their, ranks), atol=0.08 * deviation
        )
        for lag in (1, 2, 4):
            assert abs(np.corrcoef(our.ravel()[lag:], our.ravel()[:-lag])[0, 1]) < 0.02
    assert abs(np.corrcoef(ours[0].ravel(), ours[1].ravel()[: ours[0].size])[0, 1]) < 0.02


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16])
def test_noise_rounds_and_clamps(device, dtype):
    images = pictures(dtype=dtype)
    (noisy,) = run(lambda dali: noise(images, stddev=30, seed=3)(dali, device), len(images))
    wide = [image.astype(np.float32) for image in images]
    (exact,) = run(lambda dali: noise(wide, stddev=30, seed=3)(dali, "cpu"), len(images))
    for our, expected in zip(noisy, exact, strict=True):
        assert our.dtype == dtype
        np.testing.assert_allclose(our, expected.clip(0, 255) if dtype == np.uint8 else expected, atol=0.501)


def test_noise_is_pinned(device):
    define = noise([np.zeros(5, np.float32)] * 2, seed=7)
    (drawn,) = run(lambda dali: define(dali, device), 2)
    np.testing.assert_allclose(drawn[1], [1.965380, 2.880792, -0.749274, -2.238318, 0.993327], atol=1e-5)
    assert not np.array_equal(drawn, run(lambda dali: define(dali, device), 2, epoch=1)[0])


@pytest.mark.parametrize(
    ("name", "arguments", "kind", "message"),
    [
        ("hue", {}, {"channels": 4}, "last axis holds 3 channel"),
        ("hsv", {}, {"layout": "CHW"}, "layout 'CHW'"),
        ("brightness", {}, {"dtype": bool}, "takes numbers"),
        ("equalize", {}, {"dtype": np.float32}, "takes uint8"),
        ("gaussian_blur", {"window_size": 4}, {}, "must be odd"),
        ("gaussian_blur", {"sigma": EACH}, {}, "above 0"),
        ("gaussian_blur", {"sigma": 1}, {"layout": ""}, "no layout"),
        ("color_space_conversion", {"image_type": "GRAY", "output_type": "RGB"}, {}, "holds 1 channel"),
    ],
)
def test_unsuitable_data_is_refused(name, arguments, kind, message):
    with pytest.raises(OperatorError, match=message):
        apply([(name, arguments)], pictures(**kind), kind.get("layout", "HWC"))


def test_a_blur_needs_a_size():
    with pytest.raises(ArgumentError, match="pass `sigma`, `window_size` or both"):
        raydali.fn.gaussian_blur(raydali.fn.random.uniform())


@pytest.mark.gpu
def test_a_window_too_wide_for_the_gpu_is_refused():
    with pytest.raises(OperatorError, match='pass device="cpu"'):
        apply([("gaussian_blur", {"window_size": 1001})], pictures(), device="gpu")
