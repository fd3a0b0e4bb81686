"""`fn.multi_paste` and `fn.grid_mask`, and the boxes that follow a paste or a rotation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali import fn, pipeline_def
from raydali.errors import ArgumentError, OperatorError
from support.filters import apply, compare, names, noise
from support.oracle import check, feed, pictures
from support.running import run
from support.tensors import assert_samples

SHAPES = [(37, 50), (64, 48), (21, 90), (30, 30)]
IDS = [np.int32(ids) for ids in ([3, 0, 1], [1], [], [2, 2, 0, 1])]
EACH = np.array([0, 0.23, 0.77, 1])


def pairs(high, dtype=np.int32, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0, high, (len(ids), 2)).astype(dtype) for ids in IDS]


def boxes_for(counts, ltrb=True):
    rng = np.random.default_rng(0)
    corners = [np.sort(rng.random((count, 2, 2), np.float32), axis=1) for count in counts]
    return [np.hstack([box[:, 0], box[:, 1] - box[:, 0] * (not ltrb)]) for box in corners]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"in_anchors": pairs(9), "out_anchors": pairs(6, seed=1), "dtype": "FLOAT"},
        {"in_anchors": pairs(9), "shapes": pairs(12, seed=1), "out_anchors": pairs(50, seed=2)},
        {
            "in_anchors_rel": pairs(0.5, np.float32),
            "shapes_rel": pairs(0.5, np.float32, seed=1),
            "out_anchors_rel": pairs(0.5, np.float32, seed=2),
            "dtype": "INT16",
        },
    ],
    ids=names,
)
def test_regions_come_from_any_rows_of_the_batch(device, arguments):
    compare(device, "multi_paste", pictures(SHAPES), in_ids=IDS, output_size=(70, 96), **arguments)


def test_regions_come_from_several_inputs(device):
    first, second = (noise([(6, 8, 3)] * 2, np.float32, seed) for seed in (0, 1))

    def define(dali, device):
        inputs = [feed(dali, images, "HWC", device) for images in (first, second)]
        regions = {"out_anchors": np.int32([[0, 1], [3, 4]]), "shapes": np.int32([[4, 6], [2, 3]])}
        return dali.fn.multi_paste(*inputs, **regions, dtype=dali.types.UINT8)

    check(define, 2, device)


def test_a_region_can_move_from_frame_to_frame(device):
    below, above = noise([(3, 6, 8), (3, 2, 2)])
    anchors, expected = np.int32([[[0, 0], [frame, 2 * frame]] for frame in range(3)]), below.copy()
    for frame, (y, x) in enumerate(anchors[:, 1]):
        expected[frame, y : y + 2, x : x + 2] = above[frame]

    def define(dali):
        inputs = [feed(dali, [clip], "FHW", device) for clip in (below, above)]
        return dali.fn.multi_paste(*inputs, out_anchors=dali.fn.per_frame(feed(dali, [anchors])))

    assert_samples(run(define, 1)[0], [expected])


def test_ids_name_whole_sequences(device):
    clips = noise([(2, 3, 4, 5)] * 3)
    ours = apply(device, "multi_paste", clips, layout="FCHW", in_ids=np.array([[2], [0], [0]]))
    assert_samples(ours, [clips[2], clips[0], clips[0]])
    with pytest.raises(OperatorError, match="as many frames"):
        apply(device, "multi_paste", [clips[0], clips[1][:1]], layout="FCHW", in_ids=0)


@pytest.mark.parametrize(
    "arguments",
    [
        {"ratio": 0.305},
        {"tile": np.array([7, 10, 16, 33]), "ratio": 0.01 + 0.98 * EACH, "shift_x": 3.4, "shift_y": -20.3},
        {"tile": 13, "angle": 6 * EACH + 0.1, "shift_x": 9 * EACH + 0.1, "shift_y": 0.3},
    ],
    ids=names,
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_grid_mask(device, arguments, dtype):
    compare(device, "grid_mask", pictures([(20, 35), (33, 18), (1, 7), (25, 25)], dtype=dtype), **arguments)


@pytest.mark.parametrize(("tile", "side"), [(10, 3), (6, 3), (100, 50), (7, 0), (7, 7)])
def test_the_squares_of_an_upright_grid_are_all_alike(device, tile, side):
    (ours,) = apply(device, "grid_mask", [np.ones((2, 230, 310))], layout="FHW", tile=tile, ratio=side / tile)
    assert ((ours == 0) == (np.indices((230, 310)) % tile < side).all(axis=0)).all()


@pytest.mark.parametrize("ltrb", [False, True])
def test_bbox_paste(device, ltrb):
    arguments = {"ratio": 1 + 3 * EACH, "paste_x": EACH, "paste_y": 0.3, "ltrb": ltrb}
    compare(device, "bbox_paste", boxes_for([3, 0, 1, 9], ltrb), layout="", tolerance=1e-6, **arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"mode": "fixed", "bbox_layout": "xyWH"},
        {"mode": "halfway", "keep_size": True, "remove_threshold": 0.8},
        {"size": (40, 30), "remove_threshold": 0},
        {"size": (40, 30), "bbox_normalized": False, "input_shape": (3, 50, 60), "shape_layout": "CHW"},
    ],
    ids=names,
)
def test_bbox_rotate(device, arguments):
    scale = 1 if arguments.get("bbox_normalized", True) else 50
    boxes = [scale * box for box in boxes_for([30, 0, 1, 19], "bbox_layout" not in arguments)]
    labels = [np.arange(len(box), dtype=np.int32) for box in boxes]
    arguments = {"angle": 300 * EACH - 110, "input_shape": list(np.int64(SHAPES))} | arguments
    compare(device, "bbox_rotate", boxes, labels, layout="", tolerance=1e-5 * scale, **arguments)


@settings(max_examples=15)
@given(st.floats(-360, 360, width=32), st.sampled_from([{}, {"keep_size": True}, {"size": (70.6, 80.5)}]))
def test_a_box_stays_around_its_object_when_both_are_rotated(angle, canvas):
    image, box = np.zeros((50, 60, 1), np.uint8), np.float32([[18, 15, 40, 28]])
    image[15:28, 18:40] = 255

    def define(dali):
        node, options = feed(dali, [image], "HWC"), {"angle": angle, **canvas}
        boxes = dali.fn.bbox_rotate(box / np.float32([60, 50] * 2), input_shape=node.shape(), **options)
        return dali.fn.rotate(node, fill_value=0, **options), boxes

    (turned,), (boxes,) = run(define, 1)
    rows, columns, _ = np.nonzero(turned > 63)
    found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(boxes[0] * (turned.shape[1::-1] * 2), found, atol=1)


def test_a_box_without_an_area_is_kept_while_it_is_on_the_canvas():
    points = np.float32([[0.5, 0.5, 0.5, 0.5], [0, 0, 0, 0]])
    ours = apply("cpu", "bbox_rotate", [points], layout="", angle=45, input_shape=(9, 9), keep_size=True)
    assert_samples(ours, [points[:1]])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("multi_paste", {"in_ids": 2}, "from 0 to 1, but holds 2"),
        ("multi_paste", {"in_ids": (0, 1)}, "same number of channels"),
        (
            "multi_paste",
            {"shapes": (6, 1)},
            r"\(6, 1\) at \(0, 0\) does not lie inside its image of \(5, 4\)",
        ),
        ("multi_paste", {"in_anchors": (6, 0)}, "does not lie inside its image"),
        ("multi_paste", {"out_anchors": (0, 1)}, "does not lie inside its canvas"),
        ("multi_paste", {"out_anchors": (-1, 0)}, "must lie in"),
        ("multi_paste", {"shapes_rel": (np.nan, 1)}, r"must lie in \[0, 1\]"),
        ("multi_paste", {"shapes": (1, 1, 1, 1)}, "2 values for each of 1 regions"),
        ("multi_paste", {"shapes": (1, 1), "shapes_rel": (1, 1)}, "exclude each other"),
        ("multi_paste", {"output_size": (2**40, 1)}, "`output_size` needs"),
        ("multi_paste", {"output_size": (2**24, 2**24)}, "too large for any memory"),
        ("grid_mask", {"tile": np.array([4, 0])}, "`tile` must lie in"),
        ("grid_mask", {"angle": np.inf}, "must be finite"),
        ("bbox_paste", {"ratio": 0.5}, "`ratio` must lie in"),
        ("bbox_rotate", {"angle": 1, "input_shape": (4, 4), "shape_layout": "CHW"}, "too few extents"),
        ("bbox_rotate", {"angle": 1, "input_shape": (0, 4)}, "`input_shape` needs a height"),
        ("bbox_rotate", {"angle": 1, "input_shape": (4, 4), "size": (4, 4), "keep_size": True}, "exclude"),
    ],
)
def test_what_is_refused(name, arguments, message):
    samples = boxes_for([1, 2]) if name.startswith("bbox") else noise([(5, 4, 3), (5, 4, 1)])
    with pytest.raises((ArgumentError, OperatorError), match=message):
        apply("cpu", name, samples, layout="", **arguments)


@pytest.mark.parametrize(("layout", "shape"), [("HWC", (8, 9, 3)), ("CHW", (3, 8, 9))])
def test_a_whole_shape_as_the_output_size_follows_the_layout(layout, shape):
    assert apply("cpu", "multi_paste", noise([(3, 3, 3)]), layout=layout, output_size=shape)[0].shape == shape


def test_ids_stay_within_their_step_when_steps_are_computed_together():
    def define():
        number = fn.readers.dataset(source=[np.full((1, 1), index, np.uint8) for index in range(48)])
        return fn.multi_paste(number, in_ids=(3, 0), out_anchors=(0, 0, 0, 1), output_size=(1, 2))

    pipeline = pipeline_def(define, batch_size=4, device_id=None)()
    for step in range(12):
        assert pipeline.run()[0].as_array().tolist() == [[[4 * step + 3, 4 * step]]] * 4
