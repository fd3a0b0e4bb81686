"""Arithmetic on nodes, `raydali.math`, and their fusion."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raydali
from raydali.cpu import pointwise
from raydali.errors import ArgumentError, OperatorError
from support.oracle import feed
from support.running import run
from support.tensors import BATCH, RAGGED, assert_samples, check, numbers, samples_of, source_of

INTEGERS = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, "float32", "float64"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.truediv, operator.floordiv, operator.mod]
BITWISE = [operator.and_, operator.or_, operator.xor]
LARGE = [(70, 60, 3), (50, 90, 3), (1, 1, 3), (64, 64, 3)]


def spanning(dtype, seed):
    """Samples that reach both ends of their type. They hold neither 0 nor -1, by which DALI cannot divide."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return [np.array([True] * 7)] * BATCH if seed else numbers((7,), int, 0, 2, seed)
    ends = (-1e6, 1e6) if kind == "f" else (np.iinfo(dtype).min or 3, np.iinfo(dtype).max)
    values = np.array([*ends, 1, 2, 7, 100, 5 if kind == "u" else -7], dtype)
    return [np.random.default_rng(seed + row).permutation(values) for row in range(BATCH)]


def operand_pairs():
    # Each formula is compiled for the GPU, so it gets one pair of each kind.
    for_gpu = [
        ("uint8", "int8"),
        ("int64", "uint64"),
        ("int32", "float32"),
        ("bool", "bool"),
        ("uint8", "uint8"),
    ]
    yield from (pytest.param(*pair, "cpu") for pair in itertools.combinations_with_replacement(TYPES, 2))
    yield from (pytest.param(*pair, "gpu", marks=pytest.mark.gpu) for pair in for_gpu)


@pytest.mark.parametrize(("first", "second", "device"), list(operand_pairs()))
def test_every_operator_promotes_as_dali_does(first, second, device):
    def case(dali, a, b):
        results = [function(a, b) for function in (*COMPARISONS, operator.mul)]
        if second != "bool":
            results += [function(a, b) for function in (*ARITHMETIC, dali.math.min, dali.math.max)]
        return results + [function(a, b) for function in BITWISE if "float" not in second]

    a = [sample.astype(first) for sample in spanning(first, 0)]
    if first.startswith("int") and "float" in second:  # DALI takes a negative integer as less than any float.
        a = [abs(sample // 2) for sample in a]
    check(case, {"a": a, "b": spanning(second, 9)}, device)


def test_negative_integers_compare_rightly_with_floats(device):
    inputs = {"a": [np.int8([-7, -7, -7])] * BATCH}
    results = samples_of(lambda d, a: (a < [-8.0, -7, -6.5], a == -7.0), inputs, device)
    assert [result[0].tolist() for result in results] == [[False, False, True], [True] * 3]


INPUTS = {
    "image": (numbers(RAGGED, np.uint8, 0, 256), "HWC"),
    "large": (numbers(LARGE, np.uint8, 0, 256), "HWC"),
    "signed": numbers(RAGGED, np.int8, -128, 128),
    "small": numbers(RAGGED, np.uint8, 0, 8, seed=1),
    "real": numbers(RAGGED, np.float32, -3, 3),
    "double": numbers(RAGGED, np.float64, -3, 3),
    "scalar": numbers((), np.float32),
    "scalar_host": numbers((), np.float32, seed=2),
    "coin": [np.array(value) for value in (True, False, False, True)],
    "channels": (numbers((3,)), "C"),
    "columns": numbers([(width, 1) for _, width, _ in RAGGED]),
    "rows": numbers([(height, 1, 1) for height, _, _ in LARGE], np.int16),
    "empty": numbers([(0, 3), (2, 3), (0, 3), (1, 1)]),
    "unordered": [np.float32([np.nan, 1, -np.inf, 0])] * BATCH,
}


@pytest.mark.parametrize(
    "case",
    [
        lambda d, image: (image + 1, 1.5 * image, 255 - image, image / 255, 7 // (image + 1), image > True),
        lambda d, image: (image + d.types.Constant(200).uint8(), image * np.uint8(3), image + np.int64(1)),
        lambda d, image: (
            image + d.types.Constant(1.6, d.types.UINT8),
            image - d.types.Constant(2).float32(),
        ),
        lambda d, image: (image * np.array([1, 2, 3]), image - [0.5, 1, 2], image * np.ones((1, 1, 1, 1))),
        lambda d, double: (double + 0.1, double // 2, double % 0.7),
        lambda d, signed, image: (-signed, -image, +image, abs(signed), ~signed, ~image),
        lambda d, signed, small: (signed << small, signed >> small, small << 9, 1 << small),
        lambda d, signed, small: (signed**small, small ** (small - 4), 2**small),
        lambda d, coin: (~coin, coin ^ True, coin * coin, coin + 1, coin << coin, coin == 1),
        lambda d, coin, image, small: coin * image + (coin ^ True) * small,
        lambda d, image, channels, columns, scalar: (image * channels + columns) / scalar,
        lambda d, large, channels, rows: (large * channels - rows, rows > channels),
        lambda d, image, scalar_host: image * (scalar_host * 2 - 1),
        lambda d, coin, channels: (coin * channels * np.float32([[1], [2]]) + [1, 2, 3], channels - coin),
        lambda d: d.types.Constant([1, 2]) * 2 + d.types.Constant([0.5]),
        lambda d, empty, channels: empty + channels,
        lambda d, real, small: (d.math.clamp(real, -1, small), d.math.clamp(small, 5, 2), d.math.abs(real)),
        lambda d, unordered: (d.math.min(unordered, 0.5), d.math.max(0.5, unordered), unordered >= unordered),
        lambda d, unordered: (d.math.clamp(unordered, 0.25, 0.5), unordered != unordered),
        lambda d, real, signed: (d.math.floor(real), d.math.ceil(real), d.math.fabs(signed)),
        lambda d, image: d.fn.cast(image * 1.3 - 20, dtype=d.types.UINT8) + image,
    ],
    ids=source_of,
)
def test_exact_results(case, device):
    check(case, INPUTS, device)


@pytest.mark.parametrize("name", sorted(set(raydali.math.__all__) - {"clamp", "min", "max", "abs"}))
def test_math_functions(name, device):
    def case(dali, real, double, small):
        function = getattr(dali.math, name)
        if name in ("pow", "fpow", "atan2"):
            return function(real, small), function(small, double), function(small, small), function(real, 2)
        return [function(operand) for operand in ((real, double, small + 1) if device == "cpu" else (real,))]

    check(case, INPUTS, device, rtol=1e-6)


def test_an_array_may_come_first(device):
    [scaled] = samples_of(lambda d, real: np.array([1.0, 2, 3]) * real, INPUTS, device)
    assert_samples(scaled, [np.float32([1, 2, 3]) * sample for sample in INPUTS["real"]])


def test_float16_rounds_after_every_step(device):
    halves = numbers(RAGGED, np.float16, -3, 3)
    chained, widened = samples_of(lambda d, x: ((x * x + x) / x, x * 0.1), {"x": halves}, device)
    assert_samples(chained, [(x * x + x) / x for x in halves])
    assert_samples(widened, [x.astype(np.float32) * np.float32(0.1) for x in halves])


def test_what_c_leaves_undefined_has_one_answer(device):
    inputs = {"a": [np.int32([7, -(2**31), -5])] * BATCH, "b": [np.int32([0, -1, 40])] * BATCH}
    results = samples_of(lambda d, a, b: (a // b, a % b, a << b, a >> b, a + 2**40), inputs, device)
    assert [result[0].tolist() for result in results] == [
        [0, -(2**31), 0],
        [0, 0, -5],
        [7, 0, 0],
        [7, -1, -1],
        [2**40 + 7, 2**40 - 2**31, 2**40 - 5],
    ]


LINKS = [
    lambda d, x: x * 1.7,
    lambda d, x: x + np.uint8(200),
    lambda d, x: x * np.float32([0.3, 1.1, 2.3]) + 0.7,
    lambda d, x: x / 3,
    lambda d, x: d.math.sqrt(d.math.fabs(x)),
    lambda d, x: d.fn.cast(x, dtype=d.types.UINT8),
    lambda d, x: d.fn.cast(x, dtype=d.types.FLOAT16),
    lambda d, x: d.fn.normalize(x, mean=3.0, stddev=0.7),
]


@pytest.mark.parametrize(("device", "examples"), [("cpu", 25), pytest.param("gpu", 5, marks=pytest.mark.gpu)])
def test_fusion_never_changes_a_result(device, examples):
    @settings(max_examples=examples)
    @given(st.lists(st.sampled_from(LINKS), min_size=2, max_size=6))
    def compare(links):
        def steps(dali, large):  # A node that is also an output cannot be fused away.
            return list(itertools.accumulate(links, lambda node, link: link(dali, node), initial=large))

        [fused] = samples_of(lambda dali, large: steps(dali, large)[-1], INPUTS, device)
        assert_samples(fused, samples_of(steps, INPUTS, device)[-1])

    compare()


def test_a_chain_is_evaluated_in_one_pass(monkeypatch):
    passes = []
    for_each_row = pointwise.for_each_row
    monkeypatch.setattr(pointwise, "for_each_row", lambda *work: passes.append(for_each_row(*work)))

    def define(dali):
        large, scalar = feed(dali, *INPUTS["large"]), feed(dali, INPUTS["scalar"])
        levels = dali.fn.cast((large / 255) ** (scalar / 50) * 255, dtype=dali.types.UINT8)
        return dali.fn.normalize(dali.fn.lookup_table(levels, keys=[1], values=[2]), mean=1.0, stddev=2.0)

    run(define, BATCH)
    assert len(passes) == 1


def test_a_very_long_chain_is_cut_into_formulas():
    def case(dali, large):
        for _ in range(1200):
            large = large + np.uint8(1)
        return large

    assert_samples(
        samples_of(case, INPUTS)[0], [image + np.uint8(1200 % 256) for image in INPUTS["large"][0]]
    )


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda d, image: image + np.ones(4), r"shapes \(6, 7, 3\) and \(4,\) do not broadcast"),
        (lambda d, channels: channels + np.ones(4), r"shapes \(3,\) and \(4,\) do not broadcast"),
        (lambda d, coin: coin + coin, "`add` does not take bools"),
        (lambda d, real: real & 1, "takes integers or bools, but got float32"),
        (lambda d, image: image + d.fn.reshape(image, layout="CHW"), "layouts 'HWC' and 'CHW' do not match"),
    ],
    ids=source_of,
)
def test_wrong_data_is_reported_at_the_line_that_defined_it(case, message):
    with pytest.raises(
        OperatorError, match=rf"test_arithmetic.py:{case.__code__.co_firstlineno}\).*{message}"
    ):
        samples_of(case, INPUTS)


def test_a_node_is_not_a_python_value():
    node = feed(raydali, INPUTS["real"])
    with pytest.raises(ArgumentError, match="`add` got 'a'"):
        node + "a"
    with pytest.raises(ArgumentError, match="enable_conditionals"):
        bool(node > 0)
    with pytest.raises(ArgumentError, match="cannot be unpacked"):
        _, _ = node
    assert node not in (None, "auto")
    assert {node: 1}[node] == 1
