"""`fn.bb_flip`, `fn.box_encoder` and `fn.random_bbox_crop`."""

import logging

import numpy as np
import pytest

from raydali.errors import ArgumentError, OperatorError
from support.oracle import arguments_for, check, feed, ours_and_reference
from support.running import assert_same, run

COUNTS = [3, 0, 1, 12, 2, 5]
TWO = np.array([[0.1, 0.1, 0.5, 0.5], [0.4, 0.5, 0.9, 0.8]], np.float32)
SSD = {"scaling": (0.3, 1), "aspect_ratio": (0.5, 2), "thresholds": (0, 0.1, 0.3, 0.5, 0.7, 0.9)}
FREE = {"scaling": (0.3, 1), "aspect_ratio": (0.5, 2), "allow_no_crop": False}


def boxes_of(count, seed=0):
    corners = np.sort(np.random.default_rng([count, seed]).uniform(size=(count, 2, 2)), axis=1)
    return corners.reshape(count, 4).astype(np.float32)


def names(value):
    return ",".join(value) if isinstance(value, dict) else ""


BOXES = [boxes_of(count) for count in COUNTS]
LABELS = [np.arange(1, count + 1, dtype=np.int32) for count in COUNTS]


@pytest.mark.parametrize("ltrb", [False, True])
def test_bb_flip(device, ltrb):
    boxes = BOXES if ltrb else [np.hstack([each[:, :2], each[:, 2:] - each[:, :2]]) for each in BOXES]
    flips = {"horizontal": np.array([1, 1, 0, 0, 1, 1]), "vertical": np.array([0, 1, 1, 0, 1, 0])}

    def define(dali, device):
        return dali.fn.bb_flip(feed(dali, boxes, device=device), ltrb=ltrb, **arguments_for(dali, flips))

    check(define, 6, device, 1e-7)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"criteria": 0.2},
        {"offset": True, "scale": 300, "means": (0, 0.1, 0.2, 0), "stds": (0.1, 0.1, 0.2, 0.2)},
    ],
    ids=names,
)
def test_box_encoder(device, arguments):
    # Repeated anchors and boxes make ties, which must fall as DALI's do.
    anchors = np.vstack([boxes_of(300, seed=1)] * 2).ravel().tolist()
    boxes = [*BOXES[:-1], BOXES[-1][[0, 1, 0, 2, 1]]]

    def define(dali, device):
        inputs = feed(dali, boxes, device=device), feed(dali, LABELS, device=device)
        return tuple(dali.fn.box_encoder(*inputs, anchors=anchors, **arguments))

    ours, theirs = ours_and_reference(define, 6, device)
    assert_same(ours[:1], theirs[:1], 1e-4)
    assert_same(ours[1:], theirs[1:])
    assert [bool(labels.any()) for labels in ours[1]] == [count > 0 for count in COUNTS]


def crop(boxes, labels=None, **arguments):
    def define(dali, _="cpu"):
        inputs = [feed(dali, samples) for samples in (boxes, labels) if samples is not None]
        return tuple(dali.fn.random_bbox_crop(*inputs, seed=5, **arguments))

    return define


def distance(first, second):
    """The Kolmogorov-Smirnov statistic."""
    first, second = np.sort(np.round(first, 4)), np.sort(np.round(second, 4))
    points = np.concatenate([first, second])
    return np.abs(first.searchsorted(points, "right") - second.searchsorted(points, "right")).max() / len(
        first
    )


@pytest.mark.parametrize(
    ("boxes", "arguments"),
    [
        (TWO, {**SSD, "num_attempts": 50}),
        (TWO, {**SSD, "all_boxes_above_threshold": False, "threshold_type": "overlap"}),
        (TWO, {**SSD, "bbox_prune_threshold": 0.6}),
        (TWO, {**FREE, "aspect_ratio": (1.2, 1.2)}),
        (TWO, {**FREE, "input_shape": (200, 300), "shape_layout": "HW"}),
        (TWO, {"scaling": (0.5, 1), "input_shape": (300, 200)}),
        (TWO, {**FREE, "thresholds": 0.9, "total_num_attempts": 10, "quiet": True}),
        (TWO, {"crop_shape": (400, 100), "input_shape": (300, 200)}),
        (TWO[:0], SSD),
        (TWO.take([0, 1, 0, 2, 3, 2], axis=1), {**FREE, "aspect_ratio": (0.5, 2, 1, 3, 0.8, 1.5)}),
    ],
    ids=names,
)
def test_crop_windows_are_distributed_as_in_dali(boxes, arguments):
    count = 1500
    ours, theirs = ours_and_reference(crop([boxes] * count, **arguments), count, "cpu")

    def measures(anchors, shapes, kept):
        assert {each.dtype for each in (anchors[0], shapes[0], kept[0])} == {np.dtype(np.float32)}
        return np.column_stack(
            [anchors, shapes, [len(each) for each in kept], [each.sum() for each in kept]]
        ).T

    for our, their in zip(measures(*ours), measures(*theirs), strict=True):
        assert distance(our, their) < 0.075  # Equal distributions pass this 9,995 times in 10,000.


@pytest.mark.parametrize("layout", ["xyXY", "yxHW"])
def test_boxes_and_labels_follow_the_window(layout):
    def written(corners):
        return (
            corners
            if layout == "xyXY"
            else np.hstack([corners[:, 1::-1], (corners[:, 2:] - corners[:, :2])[:, ::-1]])
        )

    labels = [np.column_stack([each, -each]) for each in LABELS] * 5
    define = crop(
        [written(each) for each in BOXES * 5], labels, bbox_layout=layout, output_bbox_indices=True, **FREE
    )
    for boxes, own, (anchor, shape, moved, kept, indices) in zip(
        BOXES * 5, labels, zip(*run(define, 30), strict=True), strict=True
    ):
        relative = (boxes.reshape(-1, 2, 2) - anchor) / shape
        centres = relative.mean(axis=1)
        assert indices.tolist() == np.flatnonzero(((centres >= 0) & (centres < 1)).all(axis=1)).tolist()
        assert len(indices) or not len(boxes)
        np.testing.assert_allclose(moved, written(relative[indices].clip(0, 1).reshape(-1, 4)), atol=1e-5)
        np.testing.assert_array_equal(kept, own[indices])


def test_an_uncropped_sample_has_the_shapes_and_types_that_it_has_in_dali():
    check(crop(BOXES, LABELS, output_bbox_indices=True), 6, "cpu")


def test_a_window_does_not_depend_on_the_rest_of_the_batch():
    define = crop(BOXES, **SSD)
    assert_same(run(define, 3), [output[:3] for output in run(define, 6)])


def test_a_search_that_cannot_succeed_ends(caplog):
    with pytest.raises(OperatorError, match="total_num_attempts"):
        run(crop([TWO] * 50, thresholds=0.99, **FREE), 50)
    with caplog.at_level(logging.WARNING):
        run(crop([TWO], thresholds=0.99, total_num_attempts=5, **FREE), 1)
    assert "no window suited 1 sample" in caplog.text


@pytest.mark.parametrize(
    ("define", "error", "message"),
    [
        (crop([TWO * 100]), OperatorError, "ratio=True"),
        (crop([TWO[:, :3]]), OperatorError, r"shape \(n, 4\)"),
        (crop([TWO], LABELS), OperatorError, r"2 box\(es\) but 3 label"),
        (crop([TWO], input_shape=(20, 30, 3)), OperatorError, "without the channels"),
        (crop([TWO], crop_shape=(2, 2)), ArgumentError, "needs `input_shape`"),
        (crop([TWO], bbox_layout="xyXH"), ArgumentError, "bbox_layout"),
        (crop([TWO], scaling=(1, 0.5)), ArgumentError, "low <= high"),
        (lambda dali: dali.fn.bb_flip(feed(dali, [TWO.astype(np.int32)])), OperatorError, "float32"),
        (
            lambda dali: dali.fn.box_encoder(feed(dali, [TWO]), feed(dali, LABELS), anchors=[0, 0, 1, 1]),
            OperatorError,
            "3 label",
        ),
    ],
)
def test_bad_boxes_and_arguments_are_refused(define, error, message):
    with pytest.raises(error, match=message):
        run(define, 1)
