"""Where a reasonable guess would differ from DALI without a word."""

import numpy as np
import pytest

import raydali
from raydali.errors import ArgumentError
from support.oracle import chain, check, feed, pictures
from support.running import real_dali

SHAPES = [(5, 7), (6, 4)]
PADS = {"out_of_bounds_policy": "pad"}


@pytest.mark.parametrize("fill", [-1.0, 2.5])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_fill_values_are_truncated_and_negative_ones_wrap(fill, dtype, device):
    steps = [
        ("pad", {"fill_value": fill}),
        ("erase", {"anchor": [1, 1], "shape": [2, 2], "fill_value": fill}),
        ("slice", {"start": [-1, -1], "shape": [9, 9], "fill_values": fill, **PADS}),
        ("crop", {"crop": [11, 11], "fill_values": fill, **PADS}),
    ]
    check(chain(steps, pictures(SHAPES, dtype=dtype)), 2, device)


@pytest.mark.parametrize(
    ("name", "window"), [("crop", {"crop": [-1, 3]}), ("slice", {"start": [-1, 0], "shape": [3, 3], **PADS})]
)
def test_crops_and_slices_drop_fractions(name, window, device):
    images = [image * np.float32(1.37) - 40 for image in pictures(SHAPES)]
    check(chain([(name, {**window, "dtype": "UINT8"})], images), 2, device)


def test_image_operators_name_axes_that_had_no_names():
    def layouts(dali):
        def define():
            images = feed(dali, pictures(SHAPES))
            return (
                dali.fn.flip(images),
                dali.fn.gaussian_blur(dali.fn.resize(images, size=4), sigma=1.0),
                dali.fn.rotate(images, angle=9.0),
                dali.fn.hsv(images),
                dali.fn.brightness(dali.fn.stack(images, images)),
                dali.fn.flip(dali.fn.stack(images, images)),
                dali.fn.pad(images),
            )

        outputs = dali.pipeline_def(define)(batch_size=2, num_threads=1, device_id=None).run()
        return [output.layout() for output in outputs]

    assert layouts(raydali) == layouts(real_dali())


def test_the_numpy_reader_takes_a_filter_that_its_listed_files_match(tmp_path):
    np.save(tmp_path / "a_x.npy", np.arange(3))

    def reading(pattern):
        arguments = {"files": ["a_x.npy"], "file_filter": pattern, "roi_start": [], "roi_axes": []}
        return lambda dali, _: dali.fn.readers.numpy(file_root=str(tmp_path), **arguments)

    check(reading("*_x.npy"), 1, "cpu")
    with pytest.raises(ArgumentError, match=r"a_x\.npy does not match"):
        check(reading("*_y.npy"), 1, "cpu")
