"""`fn.random`: DALI's distributions, from numbers that are keyed by position."""

import numpy as np
import pytest

import raydali
from raydali.errors import ArgumentError, OperatorError
from support.running import real_dali
from support.tensors import BATCH, RAGGED, assert_samples, check, numbers, outputs_of, samples_of, source_of

MANY = {"shape": [5000]}
INPUTS = {
    "image": (numbers(RAGGED, np.uint8), "HWC"),
    "level_host": [np.float32(level) for level in (0.1, 0.5, 0.9, 0.3)],
    "bounds_host": [np.float32([row, 2 * row + 1]) for row in range(BATCH)],
    "counts_host": [np.int32([row + 1, 2]) for row in range(BATCH)],
    "elements_host": [np.int16([3, 5, 8, 13][: row + 1]) for row in range(BATCH)],
    "chances_host": [np.float32(row) for row in ([1], [0.2, 0.8], [0.5, 0, 0.5], [0.1, 0.2, 0.7, 0])],
    "pairs_host": [np.uint8([[1, 2], [3, 4], [5, 6]])] * BATCH,
}
DISTRIBUTIONS = [
    lambda d: d.fn.random.uniform(**MANY),
    lambda d: d.fn.random.uniform(range=(256, 480), **MANY),
    lambda d: d.fn.random.uniform(range=(0, 3), dtype=d.types.INT32, **MANY),
    lambda d: d.fn.random.uniform(values=[1, 2, 7], **MANY),
    lambda d, bounds_host: d.fn.random.uniform(range=bounds_host, **MANY),
    lambda d, bounds_host: d.fn.random.uniform(values=bounds_host, dtype=d.types.UINT8, **MANY),
    lambda d: d.fn.random.coin_flip(**MANY),
    lambda d, level_host: d.fn.random.coin_flip(probability=level_host, dtype=d.types.BOOL, **MANY),
    lambda d: d.fn.random.normal(**MANY),
    lambda d, level_host: d.fn.random.normal(mean=level_host * 9, stddev=level_host, **MANY),
    lambda d: d.fn.random.normal(mean=3, stddev=4, dtype=d.types.UINT8, **MANY),
    lambda d: d.fn.random.beta(**MANY),
    lambda d: d.fn.random.beta(alpha=0.2, beta=0.4, dtype=d.types.FLOAT64, **MANY),
    lambda d, level_host: d.fn.random.beta(alpha=level_host * 30, beta=level_host + 1, **MANY),
    lambda d: d.fn.random.choice(5, **MANY),
    lambda d: d.fn.random.choice([1.5, 2, 9], p=[0.1, 0.6, 0.3], **MANY),
    lambda d, elements_host: d.fn.random.choice(elements_host, **MANY),
    lambda d, elements_host, chances_host: d.fn.random.choice(elements_host, p=chances_host, **MANY),
    lambda d, pairs_host: d.fn.random.choice(pairs_host, **MANY),
]


def distance(ours, theirs):
    """The Kolmogorov-Smirnov statistic."""
    points = np.concatenate([ours, theirs], axis=None)
    shares = (np.sort(each, axis=None).searchsorted(points, "right") / each.size for each in (ours, theirs))
    return abs(np.subtract(*shares)).max()


@pytest.mark.parametrize("case", DISTRIBUTIONS, ids=source_of)
def test_distributions_are_dalis(case):
    [(ours, _)], [(theirs, _)] = (outputs_of(each, case, INPUTS, seed=1) for each in (raydali, real_dali()))
    for our, their in zip(ours, theirs, strict=True):
        assert (our.shape, our.dtype) == (their.shape, their.dtype)
        assert distance(our, their) < 0.045  # Equal distributions exceed it once in 12,000 times.


def test_shapes_and_types_are_dalis():
    def case(dali, image, counts_host):
        random, results = dali.fn.random, []
        for draw in (random.uniform, random.normal, random.coin_flip, random.beta):
            results += [draw(), draw(image), draw(shape=counts_host), draw(shape=[0, 2])]
        results += [random.choice(3), random.choice([0.5], image), random.choice(3, shape=counts_host)]
        return [dali.fn.zeros_like(result) for result in results]

    check(case, INPUTS, "cpu")


@pytest.mark.gpu
def test_the_gpu_draws_what_the_cpu_draws():
    def case(dali, image, level_host, bounds_host):
        random = dali.fn.random
        return (
            random.uniform(image, range=bounds_host),
            random.uniform(image, values=bounds_host),
            random.coin_flip(image, probability=level_host),
            random.normal(image, stddev=level_host),
            random.beta(image),
            random.choice(4, image),
            random.coin_flip(device=image.device),
        )

    check(case, INPUTS, "gpu", rtol=2e-7, seed=1)


def test_a_sample_does_not_depend_on_its_batch():
    def case(dali, counts_host):
        random, shape = dali.fn.random, {"shape": counts_host}
        return (
            random.uniform(**shape),
            random.normal(**shape),
            random.beta(**shape),
            random.choice(99, **shape),
        )

    few, all_four = (samples_of(case, INPUTS, batch_size=size, seed=3) for size in (2, 4))
    for short, long in zip(few, all_four, strict=True):
        assert_samples(short, long[:2])
        assert not np.array_equal(long[0][0], long[1][0])


def test_a_lone_number_is_the_first_of_a_longer_draw():
    def case(dali, level_host):
        random = dali.fn.random
        draws = [(random.uniform, {"values": [1, 5, 9]}), (random.uniform, {"range": (2, 7)})]
        draws += [(random.normal, {"mean": level_host}), (random.coin_flip, {"probability": level_host})]
        return [draw(**given, seed=1) == draw(**given, seed=1, shape=[3])[0] for draw, given in draws]

    assert np.all(samples_of(case, INPUTS))


def test_only_operators_with_one_seed_draw_alike():
    def case(dali):
        return [dali.fn.random.uniform(seed=seed) for seed in (7, 7, 8, None, None)]

    draws = [tuple(map(float, samples)) for samples in samples_of(case, seed=1)]
    assert draws[0] == draws[1] and len(set(draws)) == 4


def test_a_range_never_reaches_its_bound():
    [draws] = samples_of(
        lambda d: d.fn.random.uniform(range=(1, 1.002), dtype=d.types.FLOAT16, **MANY), seed=1
    )
    assert np.max(draws) < np.float16(1.002)


def test_beta_survives_tiny_parameters():
    [draws] = samples_of(lambda d: d.fn.random.beta(alpha=1e-4, beta=1e-4, **MANY), seed=1)
    assert np.mean(draws) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("error", "case", "message"),
    [
        (ArgumentError, lambda d: d.fn.random.uniform(range=(2, 1)), r"must be \(low, high\)"),
        (ArgumentError, lambda d: d.fn.random.beta(alpha=0), "must be positive"),
        (ArgumentError, lambda d: d.fn.random.choice(2, p=[0.5, 0.6]), "adds up to 1.1"),
        (
            OperatorError,
            lambda d, bounds_host: d.fn.random.uniform(range=-bounds_host),
            r"must be \(low, high\)",
        ),
        (
            OperatorError,
            lambda d, level_host: d.fn.random.coin_flip(probability=level_host * 2),
            "must lie in",
        ),
        (OperatorError, lambda d, level_host: d.fn.random.normal(stddev=level_host - 0.2), "but is -0.1 for"),
        (
            OperatorError,
            lambda d, image, level_host: d.fn.noise.gaussian(image, stddev=-level_host),
            "`stddev` must lie in",
        ),
        (OperatorError, lambda d, level_host: d.fn.random.beta(alpha=-level_host), "must be positive"),
        (OperatorError, lambda d: d.fn.random.choice(3, p=[0.5, 0.5]), "2 chances for 3 elements"),
        (OperatorError, lambda d, bounds_host: d.fn.random.choice(2, p=bounds_host), "must add up to 1"),
        (OperatorError, lambda d: d.fn.random.choice(0), "at least one element"),
        (OperatorError, lambda d: d.fn.random.choice(2.5), "must be an integer"),
    ],
    ids=lambda value: source_of(value) if getattr(value, "__name__", "") == "<lambda>" else "",
)
def test_wrong_parameters_are_named(error, case, message):
    with pytest.raises(error, match=message):
        samples_of(case, INPUTS)
