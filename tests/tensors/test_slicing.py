"""`fn.slice`, `fn.pad` and indexing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raydali
from raydali.errors import ArgumentError, OperatorError
from raydali.operators import values
from support.running import run
from support.tensors import BATCH, RAGGED, assert_samples, check, numbers, samples_of, source_of

INPUTS = {
    "image": (numbers(RAGGED, np.uint8, 0, 256), "HWC"),
    "planes": (numbers([shape[::-1] for shape in RAGGED]), "CHW"),
    "boxes": numbers([(2, 4), (0, 4), (5, 4), (1, 4)]),
    "volume": numbers((3, 4, 5, 2), np.int16, -99, 99),
    "corner_host": numbers((2,), np.float32, 0, 0.5),
    "size_host": numbers((2,), np.float32, 0, 0.5, seed=1),
    "start_host": numbers((2,), np.int32, 0, 2),
    "count_host": numbers((2,), np.int32, 1, 3, seed=1),
    "at_host": numbers((), np.int64, -4, 4),
    "fill_host": numbers((), np.float32),
}
WIDE = {"start": [-13, -2], "shape": [30, 17]}


@pytest.mark.parametrize(
    "case",
    [
        lambda d, image: d.fn.slice(image, start=[1, 2], shape=[3, 1]),
        lambda d, image: d.fn.slice(image, start=1, end=3, axis_names="HWC"),
        lambda d, image: d.fn.slice(image, start=[1], axes=[-1]),
        lambda d, image: d.fn.slice(image, end=[2], axes=[0], dtype=d.types.FLOAT),
        lambda d, image: d.fn.slice(image, rel_start=[0.25, 0.1], rel_shape=[0.25, 0.75]),
        lambda d, image: d.fn.slice(image, rel_start=[0.3, 0.1], shape=[2, 0]),
        lambda d, image: d.fn.slice(image, start=[1, 0], rel_end=[0.9, 0.5]),
        lambda d, image: d.fn.slice(image, [0.1, 0.2], [0.5, 0.5]),
        lambda d, planes: d.fn.slice(planes, np.array([1, 2]), np.array([2, 2]), axis_names="WH"),
        lambda d, image, corner_host, size_host: d.fn.slice(image, corner_host, size_host),
        lambda d, image, start_host, count_host: d.fn.slice(image, start_host, count_host),
        lambda d, image, start_host, size_host: d.fn.slice(image, start=start_host, rel_shape=size_host),
        lambda d, image, size_host: d.fn.slice(image, size_host * 4, size_host, normalized_anchor=False),
        lambda d, image, size_host: d.fn.slice(image, size_host, size_host * 3, normalized_shape=False),
        lambda d, volume: d.fn.slice(volume, start=[1, 1, 2], shape=[2, 2, 2], axes=[0, 1, 2]),
        lambda d, image: d.fn.slice(image, **WIDE, out_of_bounds_policy="trim_to_shape"),
        lambda d, image: d.fn.slice(image, **WIDE, out_of_bounds_policy="pad", fill_values=7.6),
        lambda d, image: d.fn.slice(image, **WIDE, out_of_bounds_policy="pad", fill_values=[1, 2, 3]),
        lambda d, planes: d.fn.slice(
            planes, **WIDE, axes=[1, 2], out_of_bounds_policy="pad", fill_values=[1, 2, 3]
        ),
        lambda d, image: d.fn.slice(
            image, **WIDE, out_of_bounds_policy="pad", fill_values=-0.5, dtype=d.types.FLOAT
        ),
        lambda d, image: d.fn.slice(image, start=20, shape=2, out_of_bounds_policy="constant"),
        lambda d, image: d.fn.slice(image, **WIDE, out_of_bounds_policy="edge"),
        lambda d, image: d.fn.slice(image, **WIDE, out_of_bounds_policy="reflect"),
        lambda d, image: d.fn.slice(image, **WIDE, out_of_bounds_policy="reflect_101"),
        lambda d, volume: d.fn.slice(volume, **WIDE, out_of_bounds_policy="wrap"),
        lambda d, image: (image[1], image[-1, 2], image[:, :, 0], image[1, 2, 0]),
        lambda d, image: (image[1:3, 2:], image[::-1, ::2], image[:, :, ::-1], image[9:20], image[20:-20:-3]),
        lambda d, image: (image[d.newaxis], image[:, d.newaxis("X")], image[0, d.newaxis("Y"), 1:]),
        lambda d, image, at_host: (image[at_host], image[at_host:, :at_host], image[:: at_host * 2 + 1]),
        lambda d, volume: (volume[0], volume[-1, 1:, ::-2], volume[1, 2, 3, 0], volume[5:]),
        lambda d, boxes: (boxes[:, 2:], boxes[:, 0], boxes[::-1]),
        lambda d, image: (d.fn.pad(image), d.fn.pad(image, axis_names="W", fill_value=3.7)),
        lambda d, image: d.fn.pad(image, axes=[0, 1], shape=[7, -1], align=[2, 4]),
        lambda d, image: (d.fn.pad(image, shape=[1], align=3), d.fn.pad(image, axes=[-1], shape=[2])),
        lambda d, boxes: d.fn.pad(boxes, axes=[0], shape=[8], fill_value=-1),
        lambda d, planes, count_host, fill_host: d.fn.pad(
            planes, axes=[1, 2], shape=count_host * 5, fill_value=fill_host
        ),
    ],
    ids=source_of,
)
def test_results(case, device):
    check(case, INPUTS, device)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x, a, b: d.fn.slice(x, rel_start=a, rel_shape=b, axes=[0]),
        lambda d, x, a, b: d.fn.slice(x, rel_start=a, rel_end=b + 0.5, axes=[0]),
        lambda d, x, a: d.fn.slice(x, rel_start=a, shape=[3], axes=[0]),
        lambda d, x, b: d.fn.slice(x, start=[2], rel_shape=b, axes=[0]),
        lambda d, x, a, b: d.fn.slice(x, a, b, axes=[0]),
    ],
    ids=source_of,
)
def test_ends_that_fall_on_a_half_round_as_in_dali(case):
    count = 300
    a, b = (
        [twentieths / np.float32(20) for twentieths in numbers([(1,)] * count, np.int8, 1, 10, seed)]
        for seed in (1, 2)
    )
    rows = [np.arange(size, dtype=np.int32) for size in numbers([()] * count, int, 10, 200)]
    check(case, {"x": rows, "a": a, "b": b}, "cpu", batch_size=count)


BOUNDS = st.none() | st.integers(-12, 12)
ENTRIES = st.integers(-3, 2) | st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 2, -1, -3]))


def test_indexing_follows_numpy(device):
    @settings(max_examples=60)
    @given(st.lists(ENTRIES, max_size=3), st.lists(st.sampled_from([None, ...]), unique=True), st.randoms())
    def compare(entries, extras, random):
        index = tuple(random.sample(entries + extras, len(entries + extras)))
        [result] = samples_of(lambda d, image: image[index], INPUTS, device)
        assert_samples(result, [image[index] for image in INPUTS["image"][0]])

    compare()


def test_a_plain_crop_joins_the_image_plan(image_folder, device, monkeypatch):
    def decoded(dali):
        files, _ = dali.fn.readers.file(file_root=image_folder)
        return dali.fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu")

    def case(dali):
        images = dali.fn.flip(decoded(dali))
        images = dali.fn.slice(
            images, start=[2, 1], end=dali.fn.cast(images.shape()[1::-1], dtype=dali.types.INT32) - 1
        )
        return dali.fn.transpose(images[1:, :-2], perm=[2, 0, 1])

    [whole] = run(decoded, BATCH)
    plans, kernel_on = [], values.kernel_on
    monkeypatch.setattr(
        values, "kernel_on", lambda gpu, kernel: plans.append(kernel) or kernel_on(gpu, kernel)
    )
    [result] = run(case, BATCH)
    assert_samples(result, [image[:, ::-1][2:-1, 2:-3].transpose(2, 0, 1) for image in whole])
    assert len(plans) == 1


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda d, image: d.fn.slice(image, **WIDE), r"does not fit a sample of shape \(6, 7, 3\)"),
        (lambda d, image: d.fn.slice(image, start=3, end=1), "ends at 1, before its start, 3"),
        (lambda d, image: d.fn.slice(image, start=[0, 0, 0]), "3 values for 2 axes"),
        (lambda d, image: d.fn.slice(image, end=1, axis_names="D"), "no axis 'D'"),
        (lambda d, image: d.fn.slice(image, end=1, axes=[0, -3]), "named twice"),
        (lambda d, image: d.fn.slice(image, rel_end=np.nan), "must be finite"),
        (
            lambda d, image: d.fn.slice(image, **WIDE, out_of_bounds_policy="pad", fill_values=[1, 2]),
            "2 values",
        ),
        (lambda d, boxes: d.fn.slice(boxes, **WIDE, out_of_bounds_policy="wrap"), "empty sample"),
        (lambda d, image: image[4], "index 4 lies outside axis 0, of extent 4"),
        (lambda d, image: image[0, 0, 0, 0], "4 indices, but the samples have 3 axes"),
        (lambda d, volume: volume[0, 4], "index 4 lies outside axis 1"),
        (lambda d, image: image[::0], "step must not be 0"),
        (lambda d, image, fill_host: image[fill_host], "must be one integer a sample"),
        (lambda d, image: d.fn.pad(image, shape=[1, 2]), "2 values for 3 axes"),
        (lambda d, image: d.fn.pad(image, align=2**32), "too large for any memory"),
        (lambda d, image: d.fn.pad(image, shape=2**63 - 1, align=2), "too large for any memory"),
        (lambda d, image: d.fn.slice(image, shape=2**32, out_of_bounds_policy="pad"), "too large for any"),
        (lambda d, image: d.fn.slice(image, shape=2**63 - 1), "does not fit"),
        (lambda d, image: d.fn.slice(image, rel_start=1e30, shape=2), "too far outside"),
        (lambda d, image: d.fn.reshape(image, rel_shape=(1e30, 1, 1)), "cannot become"),
        (lambda d, image: d.fn.reshape(image, rel_shape=(np.nan, 1, 1)), "holds NaN"),
        (lambda d: d.fn.reshape(d.fn.zeros(shape=4), shape=(2**62 + 1, 4)), "cannot become"),
        (lambda d: d.fn.zeros(shape=(2**32, 2**32)), "too large for any memory"),
        (lambda d: d.fn.random.uniform(shape=(2**32, 2**32)), "too large for any memory"),
    ],
    ids=source_of,
)
def test_wrong_data_is_named(case, message):
    with pytest.raises(OperatorError, match=message):
        samples_of(case, INPUTS)


def test_a_slice_that_ends_at_the_largest_integer_is_trimmed():
    def case(dali, image):
        return image, dali.fn.slice(image, end=2**63 - 1, out_of_bounds_policy="trim_to_shape")

    assert_samples(*samples_of(case, INPUTS))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda fn, x: fn.slice(x, 1), "both the anchor and the shape"),
        (lambda fn, x: fn.slice(x, end=1, shape=1), "exclude each other"),
        (lambda fn, x: fn.slice(x, 1, 1, start=0), "exclude each other"),
        (lambda fn, x: x[1.5], "must be a list .*an integer"),
        (lambda fn, x: x[..., ...], "only one"),
        (lambda fn, x: x[x.gpu()], "is on the GPU"),
        (lambda fn, x: fn.pad(x, align=0), "`align` must lie in"),
    ],
    ids=source_of,
)
def test_wrong_arguments_fail_at_definition(case, message):
    with pytest.raises(ArgumentError, match=message):
        case(raydali.fn, raydali.fn.zeros(shape=[3]))
