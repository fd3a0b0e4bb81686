"""`fn.resize` and `fn.random_resized_crop`."""

import numpy as np
import pytest

import raydali
from support.oracle import SHAPES, arguments_for, chain, check, feed, ours_and_reference, pictures
from support.running import assert_same, run, run_dali

EACH = np.linspace(0, 1, len(SHAPES))
PAIRS = np.column_stack([EACH, EACH[::-1]])


def check_resize(device, images=None, layout="HWC", tolerance=1, **arguments):
    images = images or pictures()
    check(chain([("resize", arguments)], images, layout), len(images), device, tolerance)


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": (40, 56)},
        {"size": 17},
        {"size": 1},
        {"size": (130, 0)},
        {"size": (0, 0)},
        {"size": (20.5, 33.49)},
        {"size": (20.5, 33.49), "subpixel_scale": False},
        {"size": (-30, 45)},
        {"size": (0, -45)},
        {"size": (30, 45), "antialias": False},
        {"size": (30, 45), "mode": "not_larger"},
        {"size": (30, 45), "mode": "not_smaller", "max_size": (70, 60)},
        {"size": (-30, 0), "mode": "not_larger"},
        {"size": (30, 0), "mode": "stretch", "max_size": 60},
        {"resize_x": 41},
        {"resize_y": 41, "mode": "stretch"},
        {"resize_x": 80, "max_size": 60},
        {"resize_x": 25, "resize_y": 70},
        {"resize_shorter": 25.6},
        {"resize_shorter": 50, "max_size": 75},
        {"resize_longer": 70},
        {"resize_longer": 3},
        {"size": (30, 20), "roi_start": (0.5, 2), "roi_end": (19, 31.5)},
        {"size": (30, 20), "roi_start": (-9, -5), "roi_end": (120, 110)},
        {"resize_shorter": 12, "roi_start": (0.9, 0.1), "roi_end": (0.2, 0.8), "roi_relative": True},
        {"size": 10 + 70 * PAIRS},
        {"resize_shorter": 5 + 40 * EACH},
        {"resize_x": 90 * EACH, "resize_y": 30},
        {"size": 24, "roi_start": PAIRS / 3, "roi_end": 1 - PAIRS / 4, "roi_relative": True},
        {"size": (60, 30), "min_filter": "INTERP_LANCZOS3", "mag_filter": "INTERP_CUBIC"},
    ],
    ids=lambda arguments: ",".join(f"{name}={np.ravel(value)[:2]}" for name, value in arguments.items()),
)
def test_every_way_to_give_a_size(device, arguments):
    check_resize(device, **arguments)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("size", [(16, 20), (128, 160), (32, 128)])
@pytest.mark.parametrize("kind", ["LINEAR", "TRIANGULAR", "CUBIC", "LANCZOS3", "GAUSSIAN"])
def test_filters(device, kind, size, antialias):
    check_resize(device, size=size, interp_type=f"INTERP_{kind}", antialias=antialias)


def test_each_sample_can_have_its_own_filter(device):
    def resized(kind):
        define = chain([("resize", {"size": (60, 30), "interp_type": kind})], pictures(layout="HW"), "HW")
        return run(lambda dali: define(dali, device), len(SHAPES))[0]

    kinds = list(raydali.types.DALIInterpType)
    assert_same([resized(np.array(kinds))], [[resized(kind)[row] for row, kind in enumerate(kinds)]])


@pytest.mark.parametrize("size", [(16, 20), (50, 15), (111, 77), (-25, -32)])
def test_nearest_picks_the_same_pixels(device, size):
    coordinates = [np.indices(shape, np.uint8).transpose(1, 2, 0).copy() for shape in SHAPES]
    define = chain([("resize", {"size": size, "interp_type": "INTERP_NN"})], coordinates)
    (ours,), (theirs,) = ours_and_reference(define, len(SHAPES), device)
    for our, their, (height, _) in zip(ours, theirs, SHAPES, strict=True):
        # DALI's CPU kernel adds up float32 steps down the image, so a tie between rows falls either way.
        centres = (np.arange(len(our)) + 0.5) * height / len(our)
        is_tie = (np.abs(centres - centres.round()) < 1e-3) & (device == "cpu")
        np.testing.assert_array_equal(our[~is_tie], their[~is_tie])
        np.testing.assert_array_equal(our[..., 1], their[..., 1])
        assert np.abs(our.astype(int) - their).max() <= 1


@pytest.mark.parametrize(("layout", "channels"), [("HWC", 1), ("HWC", 2), ("HWC", 4), ("HWC", 5), ("CHW", 3)])
def test_layouts_and_channels(device, layout, channels):
    check_resize(device, pictures(channels=channels, layout=layout), layout, size=(35, 50))


@pytest.mark.parametrize(
    ("source", "dtype", "tolerance"),
    [(np.uint8, "FLOAT", 0.01), (np.float32, None, 0.01), (np.int16, None, 1), (np.uint16, "FLOAT", 0.01)],
)
def test_types(device, source, dtype, tolerance):
    check_resize(device, pictures(dtype=source), tolerance=tolerance, size=(35, 50), dtype=dtype)


def test_sizes_round_as_dalis_do():
    rng = np.random.default_rng(0)
    images = [np.zeros((*shape, 1), np.uint8) for shape in rng.integers(1, 17, (300, 2)) * 5]
    sides = rng.integers(1, 60, len(images)).astype(float)
    ways = [{"resize_longer": sides}, {"resize_shorter": sides, "max_size": 70}, {"resize_x": sides}]

    def define(dali):
        node = feed(dali, images, "HWC")
        return tuple(dali.fn.resize(node, **arguments_for(dali, way)) for way in ways)

    assert_same(run(define, len(images)), run_dali(define, len(images)))


@pytest.mark.parametrize(
    "arguments",
    [{"size": 224}, {"resize_shorter": 256}, {"resize_longer": 700, "interp_type": "INTERP_CUBIC"}],
)
def test_photographs(device, photos, arguments):
    def define(dali, device):
        files, _ = dali.fn.readers.file(file_root=str(photos))
        images = dali.fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu")
        return dali.fn.resize(images, **arguments_for(dali, arguments))

    (ours,), (theirs,) = ours_and_reference(define, 12, device)
    assert_same([ours], [theirs], 1)
    assert np.mean([np.mean(our != their) for our, their in zip(ours, theirs, strict=True)]) < 0.02


def test_random_resized_crop_is_a_resize_of_its_window(device):
    """Ramps give each window away, and DALI then resizes that region of the pictures."""
    shapes = [(90, 120), (120, 70), (100, 100), (64, 200)]
    images = pictures(shapes)
    ramps = [np.indices(shape, np.float32).transpose(1, 2, 0) + 0.5 for shape in shapes]

    def define(dali):
        nodes = (
            feed(dali, [sample.copy() for sample in samples], "HWC", device) for samples in (images, ramps)
        )
        return tuple(dali.fn.random_resized_crop(node, size=(200, 240), seed=3) for node in nodes)

    ours, centres = run(define, len(shapes))
    step = np.array([(centre[150, 180] - centre[50, 60]) / (100, 120) for centre in centres])
    start = np.array([centre[50, 60] for centre in centres]) - step * (50.5, 60.5)
    region = {"roi_start": start.round(), "roi_end": (start + step * (200, 240)).round()}
    resize = chain([("resize", {"size": (200, 240), **region})], images)
    assert_same([ours], run_dali(lambda dali: resize(dali, "cpu"), len(shapes)), 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "pass `size`"),
        ({"size": 5, "resize_x": 5}, "exclude each other"),
        ({"resize_shorter": 5, "mode": "stretch"}, "exclude each other"),
        ({"size": (1, 2, 3)}, "needs 1 or 2"),
        ({"size": 1e12}, "must lie in"),
        ({"size": 5, "roi_start": (0, 0)}, "given together"),
        ({"size": EACH * np.nan}, "must be a number up to"),
        ({"resize_shorter": EACH + np.inf}, "must be a number up to"),
        ({"resize_longer": EACH * np.nan}, "must be a number up to"),
        ({"resize_shorter": 1e7}, "must be a number up to"),
        ({"size": np.ones((len(SHAPES), 3))}, "needs 1 or 2"),
        ({"size": 5, "roi_start": PAIRS * np.nan, "roi_end": PAIRS}, "must be within"),
        ({"size": 5, "interp_type": np.full(len(SHAPES), 9)}, "must be one of"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(raydali.RaydaliError, match=f"fn.resize.*{message}"):
        run(lambda dali: chain([("resize", arguments)], pictures())(dali, "cpu"), len(SHAPES))


@pytest.mark.parametrize(
    ("shape", "layout", "message"), [((0, 4, 3), "HWC", "no pixels"), ((2, 4, 4, 3), "ABHW", "layout 'ABHW'")]
)
def test_bad_images_are_named(shape, layout, message):
    define = chain([("resize", {"size": 4})], [np.zeros(shape, np.uint8)], layout)
    with pytest.raises(raydali.RaydaliError, match=message):
        run(lambda dali: define(dali, "cpu"), 1)
