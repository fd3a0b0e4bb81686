"""`decoder="nvjpeg"`."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from raydali import SampleError, fn, types
from raydali.errors import DeviceError
from support import jpegs
from support.decoding import decode, libjpeg_turbo, load_nvjpeg
from support.images import encode, picture, write_files

pytestmark = pytest.mark.gpu


@pytest.fixture(
    scope="module", params=[(12, True), (13, True), (13, False)], ids=["12", "13", "multiprocessors"]
)
def decode_with_nvjpeg(request):
    """Decodes with each major version of nvJPEG, in a process of its own."""
    major, may_use_hardware = request.param
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            assert process.submit(load_nvjpeg, major, may_use_hardware).result().startswith(f"{major}.")
        except DeviceError:
            pytest.skip(f"nvJPEG {major} is not installed")
        yield lambda paths, **arguments: process.submit(decode, paths, decoder="nvjpeg", **arguments).result()


def errors(ours, theirs):
    return np.array([np.abs(a.astype(int) - b).max() for a, b in zip(ours, theirs, strict=True)])


@pytest.mark.parametrize("colour", [types.RGB, types.BGR, types.GRAY])
def test_regions_of_photographs_are_close_to_libjpeg_turbos(decode_with_nvjpeg, photos, colour):
    paths = sorted(map(str, photos.glob("*/*")))[:64]
    arguments = {"operator": fn.decoders.image_random_crop, "output_type": colour}
    images, result = decode_with_nvjpeg(paths, **arguments)
    assert result.counters["images.nvjpeg"] == len(paths)
    assert errors(images, decode(paths, None, **arguments)[0]).max() <= 5


def decode_and_resize(files, **arguments):
    return fn.resize(fn.decoders.image_random_crop(files, **arguments), size=(40, 56))


def test_resized_regions_are_as_close(decode_with_nvjpeg, photos):
    paths = sorted(map(str, photos.glob("*/*")))[64:96]
    images, _ = decode_with_nvjpeg(paths, operator=decode_and_resize)
    assert errors(images, decode(paths, None, operator=decode_and_resize)[0]).max() <= 5


def test_what_nvjpeg_refuses_is_decoded_by_the_others(decode_with_nvjpeg, tmp_path):
    files = [
        *jpegs.every_kind()[-70:],
        encode(picture(30, 40), "PNG"),
        encode(picture(30, 40), "BMP"),
        encode(picture(30, 40), progressive=True),
    ]
    paths = write_files(tmp_path, files)
    images, result = decode_with_nvjpeg(paths, memory=6 << 20)
    names = ("nvjpeg", "gpu", "gpu_progressive", "gpu_png", "cpu")
    routes = [result.counters[f"images.{name}"] for name in names]
    assert min(routes) > 0 and sum(routes) == len(paths)
    assert np.median(errors(images, map(libjpeg_turbo, paths))) <= 5


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"], ids=["open", "closed"])
def test_a_truncated_file_is_named(decode_with_nvjpeg, tmp_path, ending):
    file = encode(picture(60, 80))
    paths = write_files(tmp_path, [file, file[:-200] + ending])
    with pytest.raises(SampleError, match=paths[1]):
        decode_with_nvjpeg(paths)
