"""A result never depends on fusion, on threads, or on the other images of its batch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali.errors import SampleError
from support.images import encode, write_files
from support.oracle import arguments_for, chain, feed, pictures
from support.running import assert_same, run

BATCH = 3
FILTERS = [f"INTERP_{kind}" for kind in ("NN", "LINEAR", "CUBIC", "LANCZOS3", "GAUSSIAN")]


def each(values, *shape):
    count = BATCH * int(np.prod(shape))
    return st.lists(values, min_size=count, max_size=count).map(lambda x: np.reshape(x, (BATCH, *shape)))


def step(name, **arguments):
    return st.tuples(st.just(name), st.fixed_dictionaries(arguments))


coins, sides = each(st.integers(0, 1)), st.integers(1, 70)
window = {
    "crop": each(sides.map(float), 2),
    "crop_pos_x": each(st.floats(0, 1)),
    "crop_pos_y": st.floats(0, 1),
    "out_of_bounds_policy": st.sampled_from(["pad", "trim_to_shape"]),
    "fill_values": st.sampled_from([0, 7.5]),
}
resampler = {
    "interp_type": st.sampled_from(FILTERS),
    "antialias": st.booleans(),
    "dtype": st.sampled_from([None, None, "FLOAT", "UINT8"]),
}
steps = st.one_of(
    step("crop", **window, dtype=st.sampled_from([None, None, "FLOAT", "UINT8"])),
    step("flip", horizontal=coins, vertical=coins),
    step("resize", size=each(st.floats(1, 70) | st.floats(-70, -1), 2), **resampler),
    step("random_resized_crop", size=st.tuples(sides, sides), **resampler),
    step(
        "crop_mirror_normalize",
        **window,
        mirror=coins,
        mean=each(st.floats(0, 100)),
        std=st.floats(0.5, 3),
        dtype=st.sampled_from(["FLOAT", "FLOAT16", "UINT8"]),
        output_layout=st.sampled_from(["CHW", "HWC"]),
        pad_output=st.booleans(),
    ),
)
chains = st.lists(steps, min_size=2, max_size=5)
batches = st.lists(st.tuples(sides, sides), min_size=BATCH, max_size=BATCH)


def assert_fusion_changes_nothing(source, steps):
    def define(dali, fused):
        nodes = [source(dali)]
        for name, arguments in steps:
            nodes.append(getattr(dali.fn, name)(nodes[-1], **arguments_for(dali, arguments)))
        return nodes[-1] if fused else tuple(nodes)  # A node with two readers is rendered at once.

    fused, apart = run(lambda dali: define(dali, True), BATCH), run(lambda dali: define(dali, False), BATCH)
    assert_same(fused, apart[-1:])


@settings(max_examples=150)
@given(chains, batches, st.sampled_from([1, 3, 3, 5]), st.sampled_from([np.uint8, np.uint8, np.float32]))
def test_fusion_never_changes_pixels(device, steps, shapes, channels, dtype):
    images = pictures(shapes, channels, dtype)
    assert_fusion_changes_nothing(lambda dali: feed(dali, images, "HWC", device), steps)


@settings(max_examples=60)
@given(chains, st.sampled_from(["image", "image_random_crop"]), st.sampled_from(["RGB", "GRAY"]))
def test_fusion_with_the_decoder_never_changes_pixels(device, image_folder, steps, decoder, colour):
    def source(dali):
        files, _ = dali.fn.readers.file(file_root=image_folder)
        return getattr(dali.fn.decoders, decoder)(
            files, device="mixed" if device == "gpu" else "cpu", output_type=getattr(dali.types, colour)
        )

    assert_fusion_changes_nothing(source, steps)


@pytest.mark.parametrize("dtype", ["FLOAT", "FLOAT16"])
def test_neither_threads_nor_neighbours_change_pixels(device, dtype):
    """Small images share a call and large ones have their own, so this batch mixes them."""
    images = pictures([(5, 9), (300, 200), (28, 28), (28, 28), (250, 310), (260, 190), (3, 3), (40, 8)])
    means = np.arange(len(images)) * 10.0

    def rendered(rows, threads):
        finish = {"crop": (30, 50), "out_of_bounds_policy": "pad", "mean": means[rows], "dtype": dtype}
        define = chain([("resize", {"resize_longer": 45}), ("crop_mirror_normalize", finish)], images[rows])
        return run(lambda dali: define(dali, device), len(images[rows]), threads=threads)[0]

    alone = [rendered(slice(row, row + 1), 1)[0] for row in range(len(images))]
    for threads in (1, 3):
        assert_same([rendered(slice(None), threads)], [alone])


def test_the_first_bad_image_is_named_whatever_its_crop(device, tmp_path):
    good = encode(pictures([(60, 60)])[0], quality=95)
    files = write_files(tmp_path, [good, good[:-200], good, good[:-300]])

    def define(dali):
        encoded, _ = dali.fn.readers.file(files=files)
        images = dali.fn.decoders.image(encoded, device="mixed" if device == "gpu" else "cpu")
        return dali.fn.crop(images, crop=(2, 2), crop_pos_x=0, crop_pos_y=0)

    with pytest.raises(SampleError, match=r"00001\.jpg.*truncated"):
        run(define, len(files))
