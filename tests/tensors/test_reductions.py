"""`fn.reductions` and `fn.normalize`."""

import numpy as np
import pytest

from raydali.errors import OperatorError
from support.tensors import BATCH, RAGGED, assert_samples, check, numbers, samples_of, source_of

LARGE = [(70, 66, 3), (50, 90, 3), (1, 1, 3), (64, 64, 3)]
INPUTS = {
    "image": (numbers(RAGGED, np.uint8, 0, 256), "HWC"),
    "large": (numbers(LARGE, np.uint8, 0, 256), "HWC"),
    "signed": numbers((5, 4, 3), np.int16, -999, 999),
    "real": (numbers(RAGGED, np.float32, 1, 9), "HWC"),
    "flat": [np.full((3, 4), 7, np.uint8)] * BATCH,
    "means_host": numbers((1, 1, 3)),
    "scalar_host": numbers((), np.float32, 1, 5),
}
AXES = [{}, {"axes": [0, 1]}, {"axes": -1, "keep_dims": True}, {"axes": [2, 0]}, {"axes": []}]


@pytest.mark.parametrize("axes", AXES, ids=str)
@pytest.mark.parametrize("name", ["min", "max", "sum", "mean", "mean_square", "rms", "variance", "std_dev"])
def test_reductions(name, axes, device):
    def case(dali, large, signed, real):
        reductions, nodes = dali.fn.reductions, (large, signed, real)
        if name in ("variance", "std_dev"):
            return [getattr(reductions, name)(node, reductions.mean(node, **axes), **axes) for node in nodes]
        return [getattr(reductions, name)(node, **axes) for node in nodes]

    check(case, INPUTS, device, rtol=0 if name in ("min", "max") else 2e-6)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, image: d.fn.reductions.max(image, axis_names="HW"),
        lambda d, large: [d.fn.reductions.sum(large, dtype=t) for t in (None, d.types.UINT8, d.types.FLOAT)],
        lambda d, signed: d.fn.reductions.sum(signed, axes=[1], dtype=d.types.INT16),
    ],
    ids=source_of,
)
def test_exact_reductions(case, device):
    check(case, INPUTS, device)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, image: (
            d.fn.reductions.std_dev(image, 100.0, ddof=1),
            d.fn.reductions.variance(image, 3.0),
        ),
        lambda d, large, real: (d.fn.normalize(large), d.fn.normalize(real, axis_names="HW", ddof=1)),
        lambda d, real: d.fn.normalize(real, axes=[1], epsilon=0.5, scale=3, shift=1),
        lambda d, image: (
            d.fn.normalize(image, batch=True),
            d.fn.normalize(image, batch=True, axes=[0, 1], ddof=1),
        ),
        lambda d, image: (d.fn.normalize(image, mean=100), d.fn.normalize(image, stddev=2, epsilon=5)),
        lambda d, image: d.fn.normalize(image, mean=100, batch=True),
        lambda d, image: d.fn.normalize(
            image, mean=np.float32([[[1, 2, 3]]]), stddev=np.float32([[[4, 5, 6]]])
        ),
        lambda d, image, means_host: (
            d.fn.normalize(image, mean=means_host),
            d.fn.normalize(image, stddev=means_host),
        ),
        lambda d, image, scalar_host: d.fn.normalize(
            image, mean=scalar_host[d.newaxis, d.newaxis, d.newaxis], stddev=2
        ),
        lambda d, flat: (
            d.fn.normalize(flat, shift=2),
            d.fn.normalize(flat + np.uint8([0, 1, 2, 3]), ddof=12),
            d.fn.normalize(flat + np.uint8([0, 1, 2, 3]), ddof=12, epsilon=0.5),
            d.fn.normalize(flat + np.uint8([0, 1, 2, 3]), mean=1.0, stddev=np.float32([[0, 1, -2, 3]])),
            d.fn.reductions.mean(flat, axis_names=""),
        ),
    ],
    ids=source_of,
)
def test_deviations_and_normalize(case, device):
    check(case, INPUTS, device, rtol=2e-5, atol=2e-5)


def test_normalize_to_integers(device):
    check(
        lambda d, large: d.fn.normalize(large, scale=90, shift=128, dtype=d.types.UINT8),
        INPUTS,
        device,
        atol=1,
    )


def test_types_that_dali_lacks(device):
    def case(dali, image):
        reductions, halves = dali.fn.reductions, dali.fn.cast(image, dtype=dali.types.FLOAT16)
        rounded = reductions.mean(image, dtype=dali.types.UINT8)
        return reductions.sum(image > 99), reductions.min(image > 99), reductions.max(halves), rounded

    count, every, top, mean = samples_of(case, INPUTS, device)
    images = INPUTS["image"][0]
    assert_samples(count, [np.uint64((image > 99).sum()) for image in images])
    assert_samples(every, [(image > 99).all() for image in images])
    assert_samples(top, [np.float16(image.max()) for image in images])
    assert_samples(mean, [np.uint8(image.mean() + 0.5) for image in images])


def test_empty_samples_and_nan(device):
    inputs = {"x": [np.float32(values) for values in ([], [1, np.nan, 2], [], [3])]}
    total, top = samples_of(lambda d, x: (d.fn.reductions.sum(x), d.fn.reductions.max(x)), inputs, device)
    assert_samples(total + top, np.float32([0, np.nan, 0, 3, -np.inf, 2, -np.inf, 3]))


def test_a_sum_does_not_depend_on_the_rest_of_the_batch(device):
    def first_sum(samples):
        [sums] = samples_of(lambda d, x: d.fn.reductions.sum(x, axes=[0]), {"x": samples}, device)
        return sums[0].tobytes()

    uniform = numbers((300, 5), np.float64, -1e9, 1e9)
    assert first_sum(uniform) == first_sum([uniform[0], *numbers([(9000, 5)] * 3, np.float64)])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda d, image: d.fn.reductions.sum(image, axes=3), "no axis 3"),
        (lambda d, image: d.fn.reductions.variance(image, [1.0, 2.0]), r"`mean` has the shape \(2,\)"),
        (lambda d, image: d.fn.normalize(image, batch=True, axes=[2]), "must agree on the axes"),
        (lambda d, image: d.fn.normalize(image, mean=np.ones((2, 1, 1, 1)), stddev=1), "must not be larger"),
    ],
    ids=source_of,
)
def test_wrong_data_is_named(case, message):
    with pytest.raises(OperatorError, match=message):
        samples_of(case, INPUTS)
