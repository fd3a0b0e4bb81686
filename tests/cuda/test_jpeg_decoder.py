"""The GPU's JPEG decoder against libjpeg-turbo."""

import io

import numpy as np
import pytest
from PIL import Image

from raydali import fn, types
from support import jpegs
from support.decoding import assert_equal, decode, libjpeg_turbo
from support.images import encode, picture, write_files

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("kinds"), jpegs.every_kind())


def test_photographs_are_exact(photos):
    paths = sorted(map(str, photos.glob("*/*")))
    images, result = decode(paths)
    assert_equal(images, map(libjpeg_turbo, paths))
    assert result.counters["images.gpu"] == len(paths)


def test_every_kind_of_jpeg_is_exact(every_kind):
    images, result = decode(every_kind)
    assert_equal(images, map(libjpeg_turbo, every_kind))
    assert result.counters["images.gpu"] == len(every_kind)


@pytest.mark.parametrize("colour", [types.RGB, types.BGR, types.GRAY, types.YCbCr, types.ANY_DATA])
def test_regions_and_colour_spaces_equal_the_cpus(every_kind, colour):
    arguments = {"operator": fn.decoders.image_random_crop, "output_type": colour, "seed": int(colour)}
    assert_equal(decode(every_kind, **arguments)[0], decode(every_kind, None, **arguments)[0])


def test_a_batch_that_exceeds_the_working_memory_is_decoded_in_parts(every_kind):
    paths = every_kind * 2  # Their look-up tables alone would pass the limit.
    images, result = decode(paths, operator=fn.decoders.image_random_crop, memory=8 << 20)
    assert_equal(images, decode(paths, None, operator=fn.decoders.image_random_crop)[0])
    assert result.counters["images.gpu"] == len(paths)


def test_other_images_go_to_the_cpu_within_the_batch(tmp_path):
    pixels = picture(50, 70)
    cmyk = io.BytesIO()
    Image.fromarray(pixels).convert("CMYK").save(cmyk, "JPEG")
    others = [
        encode(pixels, progressive=True, keep_rgb=True),
        encode(pixels, "BMP"),
        encode(pixels, keep_rgb=True),
        cmyk.getvalue(),
    ]
    paths = write_files(tmp_path, [file for other in others for file in (other, encode(pixels))])
    images, result = decode(paths)
    assert_equal(images, map(libjpeg_turbo, paths))
    assert (result.counters["images.gpu"], result.counters["images.cpu"]) == (4, 4)


def test_the_cpu_decoder_can_be_chosen(every_kind):
    images, result = decode(every_kind[::9], decoder="cpu")
    assert_equal(images, map(libjpeg_turbo, every_kind[::9]))
    assert "images.gpu" not in result.counters


def test_a_stream_that_never_synchronises_is_left_to_the_cpu(tmp_path):
    from raydali.cuda.jpeg.layout import CHUNK_BYTES

    # Every block is the same and full, so a decoder that starts out of step has nothing to fall in with.
    block = np.random.default_rng(3).integers(0, 256, (8, 8), np.uint8)
    file = encode(np.tile(block, (80, 80)), quality=100)
    assert len(file) > 12 * CHUNK_BYTES
    paths = write_files(tmp_path, [file])
    images, result = decode(paths)
    assert_equal(images, map(libjpeg_turbo, paths))
    assert result.counters["images.cpu"] == 1


@pytest.mark.parametrize("seed", range(2))
def test_damaged_files_get_the_cpus_verdict_and_pixels(tmp_path, seed):
    sound = jpegs.every_kind()[:-1]
    paths = write_files(tmp_path, [*jpegs.damaged(sound, 300, seed), *sound[::4]])
    (ours, on_gpu), (theirs, on_cpu) = (decode(paths, gpu, replace=True) for gpu in (0, None))
    assert on_cpu.replaced and on_gpu.replaced.keys() == on_cpu.replaced.keys()
    assert_equal(ours, theirs)
