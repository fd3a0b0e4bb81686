"""`fn.decoders.image` and `fn.decoders.image_random_crop`."""

import numpy as np
import pytest
from PIL import Image

from support.images import encode, picture, write_files
from support.oracle import check, ours_and_reference
from support.running import assert_same, run, run_dali


def decoding(files, operator="image", colour="RGB", **arguments):
    def define(dali, device):
        encoded, _ = dali.fn.readers.file(files=[str(file) for file in files])
        return getattr(dali.fn.decoders, operator)(
            encoded,
            device="mixed" if device == "gpu" else "cpu",
            output_type=getattr(dali.types, colour),
            **arguments,
        )

    return define


@pytest.fixture(scope="module")
def kinds_of_file(tmp_path_factory):
    pixels = picture(37, 51)
    contents = [encode(pixels, subsampling=subsampling) for subsampling in range(3)]
    contents += [encode(pixels, progressive=True), encode(pixels, restart_marker_blocks=2)]
    contents += [encode(pixels[..., 0]), encode(pixels[:1, :1]), encode(pixels[..., 0], "PNG")]
    contents += [encode(pixels, format) for format in ("PNG", "BMP", "TIFF", "PPM", "WEBP")]
    contents.append(encode(np.dstack([pixels, pixels[..., 0]]), "PNG"))
    return write_files(tmp_path_factory.mktemp("kinds"), contents)


def test_photographs_decode_exactly(device, photos):
    files = sorted(photos.glob("*/*"))
    for first in range(0, len(files), 50):
        check(decoding(files[first : first + 50]), 50, device)


@pytest.mark.parametrize("colour", ["RGB", "BGR", "GRAY"])
def test_each_kind_of_file_decodes_exactly(device, kinds_of_file, colour):
    check(decoding(kinds_of_file, colour=colour), len(kinds_of_file), device)


def test_ycbcr_differs_only_at_ties(device, kinds_of_file):
    (ours,), (theirs,) = ours_and_reference(decoding(kinds_of_file[:5], colour="YCbCr"), 5, device)
    assert_same([ours], [theirs], 1 if device == "cpu" else 0)
    assert np.mean(np.array(ours) != theirs) < 0.002


@pytest.mark.parametrize("adjust", [True, False])
def test_exif_orientations(device, tmp_path, adjust):
    contents = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        contents.append(encode(picture(24, 41), exif=exif))
    check(decoding(write_files(tmp_path, contents), adjust_orientation=adjust), 8, device)


def windows_drawn(runner, folder, shape, count, **arguments):
    """Rows of (y, x, height, width), read from crops of an image whose pixels hold their own coordinates."""
    coordinates = np.dstack([*np.indices(shape, np.uint8), np.zeros(shape, np.uint8)])
    define = decoding(
        write_files(folder, [encode(coordinates, "PPM")]) * count, "image_random_crop", **arguments
    )
    (crops,) = runner(lambda dali: define(dali, "cpu"), count, seed=1)
    return np.array([(*crop[0, 0, :2], *crop.shape[:2]) for crop in crops], float)


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((150, 200), {}),
        ((240, 90), {"random_area": (0.1, 1.0), "random_aspect_ratio": (0.8, 1.25), "num_attempts": 100}),
        ((120, 160), {"random_area": (0.5, 0.9), "random_aspect_ratio": (0.4, 3.0), "num_attempts": 1}),
    ],
)
def test_random_windows_have_dalis_distribution(tmp_path, shape, arguments):
    count = 1000
    ours, theirs = (windows_drawn(runner, tmp_path, shape, count, **arguments) for runner in (run, run_dali))

    def measures(windows):
        top, left, height, width = windows.T
        return top, left, height, width, height * width, width / height

    for our, their in zip(measures(ours), measures(theirs), strict=True):
        points = np.concatenate([our, their])
        gap = np.abs(np.sort(our).searchsorted(points) - np.sort(their).searchsorted(points)).max() / count
        assert gap < 1.95 * (2 / count) ** 0.5  # Kolmogorov and Smirnov's test, at one in a thousand.


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [((10, 250), {}), ((250, 10), {}), ((1, 1), {}), ((40, 90), {"random_area": (1.0, 1.0)})],
)
def test_the_window_when_none_fits(tmp_path, shape, arguments):
    ours, theirs = (windows_drawn(runner, tmp_path, shape, 8, **arguments) for runner in (run, run_dali))
    np.testing.assert_array_equal(ours[:, 2:], theirs[:, 2:])


def test_a_random_crop_holds_the_whole_images_pixels(device, tmp_path):
    shapes = [(97, 131), (64, 64), (150, 75)] * 3
    jpegs = [encode(picture(*shape), subsampling=number // 3) for number, shape in enumerate(shapes)]
    maps = [encode(np.dstack([*np.indices(s, np.uint8), np.zeros(s, np.uint8)]), "PPM") for s in shapes]
    jpegs, maps = write_files(tmp_path / "jpegs", jpegs), write_files(tmp_path / "maps", maps)
    definitions = [
        decoding(jpegs),
        *(decoding(files, "image_random_crop", seed=5) for files in (jpegs, maps)),
    ]
    results = run(lambda dali: tuple(define(dali, device) for define in definitions), len(shapes))
    for whole, crop, where in zip(*results, strict=True):
        np.testing.assert_array_equal(crop, whole[where[..., 0], where[..., 1]])
