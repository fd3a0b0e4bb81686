"""The GPU's decoder for progressive JPEG against libjpeg-turbo."""

import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from raydali import SampleError, fn, types
from raydali.batch import Batch, offsets_of
from raydali.cuda.jpeg.progressive.layout import takes_progressive
from raydali.fusion.plan import ImagePlan
from support import jpegs, progressive
from support.decoding import assert_equal, decode, decode_bytes, libjpeg_turbo, opened, shape_of
from support.images import encode, picture, write_files

pytestmark = pytest.mark.gpu

MUTATIONS = int(os.environ.get("RAYDALI_FUZZ_FILES", "2000"))
MUTATIONS_AT_ONCE = 1000


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("kinds"), progressive.every_kind())


def assert_exact_on_gpu(paths):
    images, result = decode(paths)
    assert_equal(images, map(libjpeg_turbo, paths))
    assert result.counters["images.gpu_progressive"] == len(paths)


def by_pillow(file, number):
    with Image.open(io.BytesIO(file)) as image:
        pixels = np.asarray(image.convert("RGB"))
    return encode(pixels, progressive=True, quality=(60, 75, 90, 95)[number % 4], subsampling=number % 3)


def by_opencv(file, number):
    import cv2

    options = [cv2.IMWRITE_JPEG_PROGRESSIVE, 1, cv2.IMWRITE_JPEG_RST_INTERVAL, number % 2 * 50]
    pixels = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_ANYCOLOR)
    return cv2.imencode(".jpg", pixels, options)[1].tobytes()


def by_mozjpeg(file, number):
    import mozjpeg_lossless_optimization

    return mozjpeg_lossless_optimization.optimize(file)


@pytest.mark.parametrize(
    ("library", "convert"),
    [("PIL", by_pillow), ("cv2", by_opencv), ("mozjpeg_lossless_optimization", by_mozjpeg)],
    ids=["Pillow", "OpenCV", "mozjpeg"],
)
def test_photographs_are_exact(photos, tmp_path, library, convert):
    pytest.importorskip(library)
    files = [path.read_bytes() for path in sorted(photos.glob("*/*"))]
    with ThreadPoolExecutor() as threads:
        assert_exact_on_gpu(write_files(tmp_path, list(threads.map(convert, files, range(len(files))))))


def test_the_files_of_other_tools_are_exact(real_data):
    paths = sorted(map(str, real_data("formats").rglob("*.jpg")))
    images, result = decode(paths)
    assert_equal(images, decode(paths, None)[0])
    assert result.counters["images.gpu_progressive"] > 0


def test_every_kind_is_exact(every_kind):
    assert_exact_on_gpu(every_kind)


def test_the_longest_scripts_are_exact(tmp_path):
    dc = ((0,), 0, 0, 0, 0)
    bands = [((0,), k, k, 0, 1) for k in range(1, 62)]
    scripts = [
        [dc, *bands, ((0,), 62, 63, 0, 1), ((0,), 1, 63, 1, 0)],  # One scan waits for 62 others.
        [dc, ((0,), 1, 63, 0, 13), *(((0,), 1, 63, bit + 1, bit) for bit in reversed(range(13)))],
    ]
    rng = np.random.default_rng(0)
    assert_exact_on_gpu(write_files(tmp_path, [progressive.write(90, 90, None, s, rng) for s in scripts]))


@pytest.mark.parametrize("colour", [types.RGB, types.BGR, types.GRAY, types.YCbCr, types.ANY_DATA])
def test_regions_and_colour_spaces_equal_the_cpus(every_kind, colour):
    arguments = {"operator": fn.decoders.image_random_crop, "output_type": colour, "seed": int(colour)}
    images, result = decode(every_kind, **arguments)
    assert_equal(images, decode(every_kind, None, **arguments)[0])
    assert result.counters["images.gpu_progressive"] == len(every_kind)


def decode_and_resize(files, **arguments):
    return fn.resize(fn.decoders.image_random_crop(files, **arguments), size=(24, 24))


def test_files_among_others_are_decoded_in_parts(tmp_path):
    files = [*progressive.every_kind()[:-3], *jpegs.every_kind()[:100], encode(picture(9, 9), "BMP")]
    paths = write_files(tmp_path, [files[at] for at in np.random.default_rng(0).permutation(len(files))])
    images, result = decode(paths, operator=decode_and_resize, memory=8 << 20)
    assert_equal(images, decode(paths, operator=decode_and_resize, decoder="cpu")[0])
    routes = [result.counters[f"images.{route}"] for route in ("gpu_progressive", "gpu", "cpu")]
    assert routes == [len(files) - 101, 100, 1]


def test_a_scan_that_lacks_data_is_named(tmp_path):
    file = encode(picture(60, 80), progressive=True)
    paths = write_files(tmp_path, [file, file[:-60] + b"\xff\xd9"])
    with pytest.raises(SampleError, match=paths[1]):
        decode(paths)


def test_the_cpu_decodes_a_scan_that_has_bytes_to_spare(tmp_path):
    file = encode(picture(60, 80), progressive=True)
    paths = write_files(tmp_path, [file, file[:-2] + b"spare\xff\xd9"])
    images, result = decode(paths)
    assert_equal(images, [libjpeg_turbo(paths[0])] * 2)
    assert (result.counters["images.gpu_progressive"], result.counters["images.cpu"]) == (1, 1)


def small_files():
    return [file for file in progressive.every_kind() if len(file) < 8000]


def test_damaged_files_get_the_cpus_verdict_and_pixels(tmp_path):
    paths = write_files(
        tmp_path, [*progressive.mutated(small_files(), 60, np.random.default_rng(0)), *small_files()]
    )
    (ours, on_gpu), (theirs, on_cpu) = (decode(paths, gpu, replace=True) for gpu in (0, None))
    assert on_cpu.replaced and on_gpu.replaced.keys() == on_cpu.replaced.keys()
    assert_equal(ours, theirs)


def accepted_pixels(files):
    """By row, the images that the GPU's decoder takes and vouches for."""
    import cupy

    from raydali.cuda.drawing import Canvas
    from raydali.cuda.jpeg.progressive.decoder import draw_progressive
    from raydali.cuda.lane import Lane, download

    images = opened(files)
    rows, offsets = np.flatnonzero(takes_progressive(images)), offsets_of(images.shapes)
    with Lane(0).in_use():
        out = cupy.empty(int(offsets[-1]), np.uint8)
        refused = draw_progressive(Canvas(ImagePlan.of(images, True), out, offsets[:-1]), images, rows)
        pixels = Batch(download(out), images.shapes)
    return {row: pixels.sample(row) for row in np.setdiff1d(rows, refused).tolist()}


def test_coefficients_that_overflow_in_libjpeg_are_refused():
    rng = np.random.default_rng(0)
    files = [progressive.random_file(rng, None, scale) for scale in np.geomspace(1, 200, 60)]
    accepted = accepted_pixels(files)
    assert 10 < len(accepted) < 50
    assert_equal(accepted.values(), [decode_bytes(files[row]) for row in accepted])


@pytest.mark.parametrize("seed", range(-(-MUTATIONS // MUTATIONS_AT_ONCE)))
def test_a_mutated_file_is_refused_or_has_the_cpus_pixels(seed):
    files = progressive.mutated(small_files(), MUTATIONS_AT_ONCE, np.random.default_rng(seed))
    files = [file for file in files if not isinstance(shape_of(file), str)]
    accepted = accepted_pixels(files)
    assert len(files) / 20 < len(accepted) < len(files) / 2
    assert_equal(accepted.values(), [decode_bytes(files[row]) for row in accepted])
