"""`fn.mixup` and `fn.cutmix`."""

import numpy as np
import pytest

import raydali
from raydali.errors import ArgumentError, OperatorError
from support.tensors import RAGGED, check, numbers, samples_of

COUNT = 6
INPUTS = {
    "images": (numbers([(40, 50, 3)] * COUNT, np.uint8, 0, 256), "HWC"),
    "labels_host": [np.int32([row]) for row in range(COUNT)],
}


def mixed(name, device, prepare=lambda dali, images: images, **arguments):
    def case(dali, images, labels_host):
        images = prepare(dali, images)
        return images, *getattr(dali.fn, name)(images, labels_host, num_classes=COUNT, **arguments)

    return map(np.stack, samples_of(case, INPUTS, device, batch_size=COUNT, seed=1))


def shares_of(labels):
    """Each sample's own share, once it is seen that the rest went to the sample before it."""
    shares, own = labels.diagonal()[:, None], np.eye(COUNT, dtype=np.float32)
    np.testing.assert_allclose(labels, shares * own + (1 - shares) * np.roll(own, 1, axis=0), atol=1e-7)
    assert labels.dtype == np.float32 and len(set(shares.ravel())) == COUNT
    return shares.ravel()


@pytest.mark.parametrize(("dtype", "tolerance"), [("UINT8", 0.501), ("FLOAT16", 0.063), ("FLOAT", 1e-4)])
def test_mixup_blends_images_as_it_blends_labels(dtype, tolerance, device):
    before, after, labels = mixed("mixup", device, lambda d, x: d.fn.cast(x, dtype=getattr(d.types, dtype)))
    shares = shares_of(labels).reshape(-1, 1, 1, 1)
    assert after.dtype == before.dtype
    np.testing.assert_allclose(after, shares * before + (1 - shares) * np.roll(before, 1, 0), 0, tolerance)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_cutmix_pastes_one_box_and_weighs_labels_by_its_area(order, device):
    before, after, labels = mixed("cutmix", device, lambda d, x: d.fn.transpose(x, perm=order))
    for row, share in enumerate(shares_of(labels)):
        own, partner, result = (
            x.transpose(np.argsort(order)) for x in (before[row], before[row - 1], after[row])
        )
        rows, columns = np.nonzero((result != own).any(axis=2))
        box = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        np.testing.assert_array_equal(result[box], partner[box])
        assert 1 - share == pytest.approx(result[box].size / result.size, abs=1e-6)


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_probability_zero_changes_nothing(name, device):
    before, after, labels = mixed(name, device, probability=0)
    np.testing.assert_array_equal(after, before)
    np.testing.assert_array_equal(labels, np.eye(COUNT))


def test_shares_follow_alpha_and_probability():
    inputs = {"x": [np.float32([row % 2]) for row in range(4000)]}
    _, labels = samples_of(
        lambda d, x: d.fn.mixup(x, x, alpha=0.5, probability=0.75), inputs, batch_size=4000, seed=1
    )
    given_away = np.ravel(labels[::2])
    assert (given_away == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert given_away[given_away > 0].var() == pytest.approx(1 / (4 * (2 * 0.5 + 1)), rel=0.06)


@pytest.mark.gpu
def test_the_gpu_mixes_as_the_cpu_does():
    def case(dali, images, labels_host):
        smooth = dali.fn.one_hot(labels_host, num_classes=COUNT, on_value=0.9, off_value=0.02)
        return dali.fn.cutmix(*dali.fn.mixup(images, smooth, alpha=0.2))

    check(case, INPUTS, "gpu", batch_size=COUNT, seed=1)


@pytest.mark.parametrize(
    ("images", "labels", "arguments", "message"),
    [
        (numbers(RAGGED), 1, {"num_classes": 2}, "one shape throughout the batch"),
        (numbers((2, 2)), 1, {}, "need `num_classes`"),
        (numbers((2, 2)), 2, {"num_classes": 2}, "label 2 is not one of 2 classes"),
        (numbers((2, 2)), 1.0, {"num_classes": 2}, "Cast class numbers"),
        (numbers((2,)), 1, {"num_classes": 2}, "no axis 'H'"),
    ],
)
def test_wrong_data_is_named(images, labels, arguments, message):
    with pytest.raises(OperatorError, match=message):
        samples_of(lambda d, x: d.fn.cutmix(x, labels, **arguments), {"x": images})


def test_alpha_must_be_positive():
    with pytest.raises(ArgumentError, match="`alpha` must be positive"):
        raydali.fn.mixup(1.0, 1.0, alpha=0)
