"""What a camera does to an image: its sensor's noise and mosaic, local contrast, and JPEG."""

import io
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from raydali.errors import ArgumentError, OperatorError
from support.filters import PerFrame, apply, call, compare, names, noise
from support.oracle import pictures
from support.running import run_dali
from support.tensors import assert_samples

POSITIONS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
MOSAICS = [(20, 36), (6, 4), (32, 10), (8, 8)]
TILES = {"tiles_x": 4, "tiles_y": 3, "clip_limit": 2.0}


def test_jpeg_distortion(device, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)  # Not every Python has it.
    compare(device, "jpeg_compression_distortion", pictures(), quality=np.array([-5, 1, 30, 75, 95, 500]))
    compare(device, "jpeg_compression_distortion", noise([(2, 17, 24, 3), (3, 9, 4, 3)]), layout="FHWC")


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 100), st.booleans())
def test_jpeg_distortion_equals_saving_and_loading(device, height, width, quality, is_stark):
    (image,), file = noise([(height, width, 3)], seed=quality), io.BytesIO()
    image = image // 128 * 255 if is_stark else image
    Image.fromarray(image).save(file, "JPEG", quality=quality, subsampling="4:2:0")
    assert_samples(apply(device, "jpeg_compression_distortion", [image], quality=quality), [Image.open(file)])


@pytest.mark.parametrize("mean", [0.3, 4, 9.9, 10, 57, 3000])
def test_shot_noise_has_poissons_distribution(device, mean):
    (ours,) = apply(device, "noise.shot", [np.full(40_000, mean / 4, np.float32)], layout="", factor=0.25)
    assert (4 * ours % 1 == 0).all()
    counts = np.bincount((4 * ours).astype(int))
    chances = [math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(len(counts))]
    assert abs(counts.cumsum() / ours.size - np.cumsum(chances)).max() < 2 / ours.size**0.5


def test_shot_noise_keeps_its_variance_for_any_mean(device):
    means = [2e6, 1e12, 1e20]
    noisy = apply(device, "noise.shot", [np.full(10_000, mean) for mean in means], layout="", factor=1)
    for ours, mean in zip(noisy, means, strict=True):
        scores = (ours - mean) / mean**0.5
        assert abs(scores.mean()) < 0.04 and abs(scores.std() - 1) < 0.03


def test_shot_noise_at_the_extremes(device):
    sample = np.float32([-3, 0, np.inf, np.nan, 3e38])
    ours = apply(device, "noise.shot", [sample] * 2, layout="", factor=np.array([0, 1e-30]))
    assert_samples(ours, [sample, sample.clip(0)])


@pytest.mark.parametrize(
    ("layout", "shape"), [("HWC", (90, 80, 3)), ("CHW", (3, 90, 80)), ("FCHW", (9, 3, 20, 40))]
)
@pytest.mark.parametrize("per_channel", [False, True])
def test_salt_and_pepper_come_in_their_shares(device, layout, shape, per_channel):
    arguments = {"prob": np.array([0.3, 0, 1]), "salt_vs_pepper": 0.25, "per_channel": per_channel}
    grey = [np.full(shape, 9, np.uint8)] * 3
    some, none, every = apply(device, "noise.salt_and_pepper", grey, layout=layout, **arguments)
    np.testing.assert_allclose(
        [(some == level).mean() for level in (255, 0, 9)], [0.075, 0.225, 0.7], atol=0.02
    )
    assert (none == 9).all() and not (every == 9).any()
    assert np.ptp(some, axis=layout.index("C")).any() == per_channel


@pytest.mark.parametrize("arguments", [{}, {"salt_val": 2.6, "pepper_val": np.array([0.0, -3.7])}], ids=names)
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float32])
def test_the_values_of_salt_and_pepper(device, arguments, dtype):
    shares = {"prob": 1, "salt_vs_pepper": np.array([1.0, 0])}
    compare(device, "noise.salt_and_pepper", noise([(4, 5, 3)] * 2, dtype), **shares, **arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("shot", {"factor": 6}, [30, 36, 54, 84, 108, 126, 144, 204, 174, 138, 180]),
        ("salt_and_pepper", {"prob": 0.5}, [255, 40, 60, 255, 0, 120, 140, 255, 180, 200, 0]),
    ],
)
def test_noise_is_a_stored_format_that_differs_between_samples(device, name, arguments, expected):
    ramp = np.arange(20, 240, 20, np.uint8)
    first, second = apply(device, f"noise.{name}", [ramp] * 2, layout="W", seed=7, **arguments)
    assert first.tolist() == expected != second.tolist()
    images = pictures()
    assert_samples(*(apply(side, f"noise.{name}", images, **arguments) for side in (device, "cpu")))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"tiles_x": 1, "tiles_y": 1, "clip_limit": 0}, {"tiles_x": 8, "tiles_y": 8, "clip_limit": 40.5}],
    ids=str,
)
def test_clahe(device, arguments):
    compare(device, "clahe", pictures(channels=1), **TILES | arguments)
    compare(device, "clahe", pictures(), luma_only=False, **TILES | arguments)
    mixed = [*pictures(), *pictures([(30, 30)], channels=1), *noise([(90, 90, 3)])]
    compare(device, "clahe", mixed, tolerance=3, **TILES | arguments)


@pytest.mark.parametrize("bins", [1, 16])
def test_the_levels_within_a_bin_count_as_equally_frequent(device, bins):
    (image,) = pictures([(40, 50)], layout="HW")
    counts = np.bincount(image.ravel(), minlength=256).reshape(bins, -1).mean(axis=1).repeat(256 // bins)
    expected = np.rint(counts.cumsum() * 255 / image.size).astype(np.uint8)[image]
    ours = apply(device, "clahe", [image], layout="HW", tiles_x=1, tiles_y=1, clip_limit=0, bins=bins)
    assert_samples(ours, [expected], atol=1)


@pytest.mark.parametrize(("algorithm", "tolerance"), [(None, 0), ("edgeaware_ocv", 0), ("gray_ocv", 1)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_debayer(device, algorithm, tolerance, dtype):
    arguments = {"blue_position": POSITIONS, "algorithm": algorithm, "tolerance": tolerance}
    compare(device, "debayer", noise(MOSAICS, dtype), layout="HW", **arguments)


def test_each_frame_can_have_its_own_pattern(device):
    positions = PerFrame([POSITIONS.astype(np.int32)])
    compare(device, "debayer", noise([(4, 6, 8)]), layout="FHW", blue_position=positions)


def mosaic_of(image, red):
    rows, columns = (np.indices(image.shape[:2]) + np.reshape(red, (2, 1, 1))) % 2
    return np.take_along_axis(image, (rows + columns)[..., None], axis=2)


@pytest.mark.parametrize("algorithm", ["bilinear_ocv", "edgeaware_ocv", "default_npp", "vng_ocv"])
def test_a_plain_colour_is_restored_at_any_size(device, algorithm):
    images = [np.full((*shape, 3), (900, 60_000, 7), np.uint16) for shape in [(2, 2), (3, 2), (3, 5), (6, 7)]]
    mosaics = list(map(mosaic_of, images, POSITIONS))
    assert_samples(apply(device, "debayer", mosaics, blue_position=POSITIONS, algorithm=algorithm), images)


def test_npps_green_follows_the_axis_in_which_the_pixels_own_colour_bends_less(device):
    (mosaic,) = noise([(12, 14)], np.uint16)
    (ours,) = apply(device, "debayer", [mosaic], layout="HW", blue_position=(0, 0), algorithm="default_npp")
    wide = np.pad(mosaic.astype(int), 2, "reflect")
    for y, x in np.argwhere(np.indices(mosaic.shape).sum(axis=0) % 2 == 0):
        lines = wide[y + 2, x : x + 5], wide[y : y + 5, x + 2]
        line = min(lines, key=lambda line: abs(line[::4].sum() // 2 - line[2]))
        corners = wide[y + 1 : y + 4 : 2, x + 1 : x + 4 : 2].sum() // 4
        assert ours[y, x, :: -1 if y % 2 else 1].tolist() == [line[2], line[1::2].sum() // 2, corners]


def test_gradients_give_dalis_green_and_favour_no_direction(device):
    (mosaic,), arguments = noise([(20, 20)]), {"layout": "HW", "algorithm": "vng_ocv"}
    positions = np.array([[0, 0], [0, 1], [1, 0], [0, 0]])
    ours = apply(
        device,
        "debayer",
        [mosaic, mosaic[:, ::-1], mosaic[::-1], mosaic.T],
        blue_position=positions,
        **arguments,
    )
    assert_samples(ours[1:], [ours[0][:, ::-1], ours[0][::-1], ours[0].swapaxes(0, 1)])
    ((theirs,),) = run_dali(
        lambda dali: call("debayer", [mosaic], blue_position=(0, 0), **arguments)(dali, "cpu"), 1
    )
    # At red and blue pixels, OpenCV takes the third colour from the wrong corner in two directions.
    errors = abs(ours[0].astype(int) - theirs)[2:-2, 2:-2]
    assert max(errors[..., 1].max(), errors[::2, 1::2].max(), errors[1::2, ::2].max()) <= 1


@pytest.mark.parametrize(
    ("name", "shape", "arguments", "message"),
    [
        ("jpeg_compression_distortion", (4, 4, 1), {}, "takes RGB images"),
        ("jpeg_compression_distortion", (1, 65_501, 3), {}, "at most 65,500"),
        ("jpeg_compression_distortion", (4, 4, 3), {"quality": np.array([np.nan])}, "must hold 64-bit"),
        ("jpeg_compression_distortion", (4, 4, 3), {"quality": np.array([1e30])}, "must hold 64-bit"),
        ("noise.shot", (4, 4, 1), {"factor": np.array([-1.0])}, "`factor` must lie in"),
        ("noise.salt_and_pepper", (4, 4, 1), {"prob": np.array([np.nan])}, "`prob` must lie in"),
        ("clahe", (4, 4, 4), TILES, "luma_only=False"),
        ("clahe", (3, 4, 4), TILES | {"layout": "CHW"}, "luma_only=False"),
        ("clahe", (4, 4, 1), TILES | {"bins": 100}, "power of two"),
        ("clahe", (4, 4, 1), TILES | {"tiles_x": 10**6}, "`tiles_x` must lie in"),
        ("debayer", (4, 4, 3), {"blue_position": (0, 0)}, "one channel"),
        ("debayer", (1, 4, 1), {"blue_position": (0, 0)}, "at least 2 x 2"),
        ("debayer", (4, 4, 1), {"blue_position": np.array([[0, 2]])}, "each 0 or 1"),
        ("debayer", (4, 4, 1), {"blue_position": (0, 0), "algorithm": "best"}, "must be one of"),
    ],
)
def test_what_is_refused(name, shape, arguments, message):
    with pytest.raises((ArgumentError, OperatorError), match=message):
        apply("cpu", name, noise([shape]), **arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in ("jpeg_compression_distortion", "noise.shot", "noise.salt_and_pepper")),
        *((name, {}) for name in ("laplacian", "median_blur", "erode", "grid_mask", "multi_paste")),
        *((name, {}) for name in ("water", "sphere", "jitter")),
        ("clahe", TILES),
    ],
    ids=names,
)
def test_empty_images_stay_empty_beside_others(device, name, arguments):
    shapes = [(0, 4, 3), (1, 1, 3), (5, 0, 3), (9, 9, 3)]
    ours = apply(device, name, noise(shapes), **arguments)
    assert [image.shape for image in ours] == shapes
    assert_samples(ours, apply("cpu", name, noise(shapes), **arguments))
