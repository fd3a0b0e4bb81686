"""`raydali.auto_aug`."""

import importlib
from collections import Counter

import numpy as np
import pytest

import raydali
from raydali import auto_aug
from raydali.auto_aug import augmentations as standard
from raydali.auto_aug.auto_augment import apply_auto_augment, auto_augment
from raydali.auto_aug.core import Policy, augmentation, select, signed_bin
from raydali.auto_aug.rand_augment import apply_rand_augment, rand_augment
from raydali.auto_aug.trivial_augment import apply_trivial_augment, trivial_augment_wide
from raydali.errors import ArgumentError, OperatorError
from raydali.operators.context import Context
from support.oracle import check, feed, pictures
from support.running import assert_same, real_dali, run

BINS = np.array([0, 2, 5, 7, 9, 10], np.int32)
SIGNS = np.array([0, 1, 0, 1, 1, 0], np.int32)
IMAGES = [image // 2 + 30 if row % 2 else image for row, image in enumerate(pictures())]
BLACK = [np.zeros((1, 1, 3), np.uint8)]
NAMES = [
    name for name in standard.__all__ if isinstance(getattr(standard, name), auto_aug.core._Augmentation)
]
ROUNDING = ("shear", "translate", "rotate", "color", "contrast", "sharpness")


def module(dali, name):
    return importlib.import_module(f"{dali.__name__}.auto_aug.{name}")


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in NAMES]
    + [("rotate", {"rotate_keep_size": False}), ("shear_y", {"fill_value": None})],
)
def test_each_augmentation(device, name, options):
    def define(dali, device):
        magnitude = module(dali, "core").signed_bin(feed(dali, BINS), random_sign=feed(dali, SIGNS))
        apply = getattr(module(dali, "augmentations"), name)
        images = feed(dali, IMAGES, "HWC", device)
        return apply(images, magnitude_bin=magnitude, num_magnitude_bins=11, shape=(20, 30), **options)

    check(define, 6, device, int(device == "cpu" and name.startswith(ROUNDING)))


def assert_alike(ours, theirs, bins):
    assert (ours.name, ours.randomly_negate) == (theirs.name, theirs.randomly_negate)
    assert (ours.mag_range is None) == (theirs.mag_range is None)
    if ours.mag_range is not None:
        magnitudes = np.linspace(*theirs.mag_range, bins, dtype=np.float32)
        expected = [theirs.mag_to_param(magnitude) for magnitude in magnitudes]
        np.testing.assert_allclose(ours.parameters(bins)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("image_net", (True,)), ("reduced_image_net", ()), ("reduced_cifar10", (False, (10, 20))), ("svhn", ())],
)
def test_the_learned_policies_are_dalis(name, arguments):
    ours, theirs = (
        getattr(module(dali, "auto_augment"), f"get_{name}_policy")(*arguments)
        for dali in (raydali, real_dali())
    )
    assert (ours.name, ours.num_magnitude_bins) == (theirs.name, theirs.num_magnitude_bins)
    assert ours.augmentations.keys() == theirs.augmentations.keys()
    for our_steps, their_steps in zip(ours.sub_policies, theirs.sub_policies, strict=True):
        for our, their in zip(our_steps, their_steps, strict=True):
            assert our[1:] == their[1:]
            assert_alike(our[0], their[0], 11)


@pytest.mark.parametrize("use_shape", [False, True])
@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("rand_augment", "get_rand_augment_suite"),
        ("rand_augment", "get_rand_augment_non_monotonic_suite"),
        ("trivial_augment", "get_trivial_augment_wide_suite"),
    ],
)
def test_the_suites_are_dalis(place, name, use_shape):
    ours, theirs = (getattr(module(dali, place), name)(use_shape) for dali in (raydali, real_dali()))
    for our, their in zip(ours, theirs, strict=True):
        assert_alike(our, their, 31)


def as_branches(each):
    """The same augmentation, as if a user had written it."""

    def apply(data, parameter, **options):
        return each.op(data, parameter, **each.options(options))

    return augmentation(
        apply, mag_range=each.mag_range, randomly_negate=each.randomly_negate, mag_to_param=each.mag_to_param
    )


def test_a_mixed_batch_equals_a_branch_for_each_augmentation(device):
    suite, images = [getattr(standard, name) for name in NAMES], pictures([(12, 15), (9, 7)] * 30)

    def define(dali, suite, device):
        data = feed(dali, images, "HWC", device)
        return apply_rand_augment(suite, data, 2, 9, seed=1, shape=(9, 9), rotate_keep_size=False)

    branches = run(lambda dali: define(dali, [as_branches(each) for each in suite], "cpu"), 60)
    assert_same(run(lambda dali: define(dali, suite, device), 60), branches)
    halves = [as_branches(each) if number % 2 else each for number, each in enumerate(suite)]
    assert_same(run(lambda dali: define(dali, halves, device), 60), branches)


@pytest.mark.parametrize(
    ("apply", "stages"),
    [
        (lambda data: auto_augment(data, "reduced_cifar10"), 2),
        (lambda data: rand_augment(data, n=3, m=9, shape=(8, 8), excluded=["rotate"]), 3),
        (trivial_augment_wide, 1),
    ],
)
def test_a_stage_calls_at_most_four_kernels(device, monkeypatch, apply, stages):
    images = pictures([(8, 8)]) * 100
    expected = run(lambda dali: apply(feed(dali, images, "HWC")), 100)
    calls, kernel = Counter(), Context.kernel
    monkeypatch.setattr(
        Context, "kernel", lambda self, each: calls.update([each.__name__]) or kernel(self, each)
    )
    assert_same(run(lambda dali: apply(feed(dali, images, "HWC", device)), 100), expected)
    assert calls.keys() == {"allocate", "map_levels", "apply_chain", "filter_3x3", "warp"}
    assert max(calls.values()) == stages
    assert len({image.tobytes() for image in expected[0]}) > 20


def marker(core, weight, signed=False):
    """An augmentation whose result tells which ones a sample got, in what order and with what magnitude."""

    @core.augmentation(mag_range=(1, 3), randomly_negate=signed, name=f"mark{weight}")
    def mark(data, magnitude):
        return data * 100 + weight + magnitude

    return mark


@pytest.mark.parametrize("method", ["auto", "rand", "trivial"])
def test_choices_are_distributed_as_in_dali(method):
    def outcomes(dali):
        core = module(dali, "core")
        first, second = marker(core, 10, signed=True), marker(core, 20)

        @dali.pipeline_def(batch_size=3000, num_threads=1, device_id=None, seed=2, enable_conditionals=True)
        def pipeline():
            data = dali.types.Constant(np.zeros(1, np.float32))
            if method == "auto":
                policy = core.Policy("test", 3, [[(first, 0.8, 0), (second, 0.3, 2)], [(second, 0.5, 1)]])
                return module(dali, "auto_augment").apply_auto_augment(policy, data)
            if method == "rand":
                return module(dali, "rand_augment").apply_rand_augment([first, second], data, 2, 1, 3)
            return module(dali, "trivial_augment").apply_trivial_augment([first, second], data, 3)

        return Counter(pipeline().run()[0].as_array().ravel().tolist())

    ours, theirs = outcomes(raydali), outcomes(real_dali())
    assert ours.keys() == theirs.keys()
    for outcome, count in ours.items():
        assert abs(count - theirs[outcome]) < 4 * (count + theirs[outcome]) ** 0.5


def test_select_gives_each_sample_its_own_operation(device):
    def define(dali):
        ops = [standard.invert, standard.identity, standard.solarize]
        data = feed(dali, IMAGES, "HWC", device)
        return select(ops, feed(dali, BINS % 3), data, magnitude_bin=signed_bin(1), num_magnitude_bins=3)

    expected = [
        [255 - image, image, np.where(image < 128, image, 255 - image)][n % 3]
        for image, n in zip(IMAGES, BINS, strict=True)
    ]
    assert_same(run(define, 6), [expected])


@pytest.mark.parametrize(
    ("apply", "error", "message"),
    [
        (lambda data: auto_augment(data, "cifar"), ArgumentError, "`policy_name` must be one of"),
        (
            lambda data: auto_augment(data, "reduced_image_net", shape=(1, 1)),
            ArgumentError,
            "no translations",
        ),
        (lambda data: auto_augment(data, max_translate_rel=0.5), ArgumentError, "needs `shape`"),
        (lambda data: rand_augment(data, 1, 31), ArgumentError, "`m` must be less than"),
        (lambda data: rand_augment(data, 1, 3, excluded=["spin"]), ArgumentError, "names 'spin'"),
        (
            lambda data: apply_rand_augment([standard.invert], data, 0, 3, fill=3),
            ArgumentError,
            "argument `fill`",
        ),
        (lambda data: apply_trivial_augment([], data), ArgumentError, "no augmentation"),
        (lambda data: apply_trivial_augment([standard.translate_x], data), ArgumentError, "argument `shape`"),
        (
            lambda data: apply_trivial_augment([standard.invert], data, fill=3),
            ArgumentError,
            "argument `fill`",
        ),
        (
            lambda data: apply_auto_augment(Policy("p", 2, [[(abs, 1, 0)]]), data),
            ArgumentError,
            "@augmentation",
        ),
        (
            lambda data: standard.rotate(data, num_magnitude_bins=3),
            ArgumentError,
            "`magnitude_bin` is required",
        ),
        (
            lambda data: standard.rotate(data, magnitude_bin=data[0, 0, 0] + 3, num_magnitude_bins=3),
            OperatorError,
            r"\[0, 2\]",
        ),
        (lambda data: standard.invert(data / 2), OperatorError, "takes uint8"),
        (
            lambda data: standard.color(data[:, :, :1], magnitude_bin=0, num_magnitude_bins=1),
            OperatorError,
            "RGB",
        ),
    ],
)
def test_mistakes_are_named(apply, error, message):
    with pytest.raises(error, match=message):
        run(lambda dali: apply(feed(dali, BLACK, "HWC")), 1)
