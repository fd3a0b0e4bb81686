"""`fn.segmentation`, and the operators that draw crop windows."""

import collections
import itertools

import numpy as np
import pytest

import raydali
from raydali import fn, pipeline_def, types
from raydali.cpu.detection.objects import find_objects
from raydali.errors import RaydaliError
from support.running import real_dali
from support.tensors import assert_samples, check, numbers, outputs_of, samples_of, source_of

MAP = np.int32([[1, 0, 0, 3, 3], [0, 1, 2, 3, 0], [1, 0, 2, 0, 0], [1, 1, 2, 2, 0]])
DRAWS = 600
INPUTS = {"x": [MAP] * DRAWS}


def shares(library, case):
    """How often each result comes, and the outputs' types."""
    outputs = [samples for samples, _ in outputs_of(library, case, INPUTS, batch_size=DRAWS, seed=1)]
    counts = collections.Counter(str([it.tolist() for it in row]) for row in zip(*outputs, strict=True))
    return {result: count / DRAWS for result, count in counts.items()}, [
        output[0].dtype for output in outputs
    ]


def bbox(d, x, **arguments):
    return d.fn.segmentation.random_object_bbox(x, **arguments)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x: bbox(d, x, output_class=True, cache_objects=True),
        lambda d, x: bbox(d, x, ignore_class=True, format="start_end", foreground_prob=0.6),
        lambda d, x: bbox(d, x, ignore_class=True, k_largest=1, format="box"),
        lambda d, x: bbox(d, x, k_largest=1, classes=[1, 3, 9], class_weights=[3.0, 1.0, 5.0]),
        lambda d, x: bbox(d, x, threshold=[2, 2], output_class=True),
        lambda d, x: bbox(d, x, threshold=[4], output_class=True, background=7),
        lambda d, x: bbox(d, x, class_weights=[0.0, 1.0], background=1, output_class=True),
        lambda d, x: bbox(d, x, classes=[0, 2], foreground_prob=0.5, output_class=True),
        lambda d, x: bbox(d, x > 1),
        lambda d, x: d.fn.segmentation.random_mask_pixel(x),
        lambda d, x: d.fn.segmentation.random_mask_pixel(x, foreground=1, threshold=1.5),
        lambda d, x: d.fn.segmentation.random_mask_pixel(x, foreground=1, value=3),
        lambda d, x: d.fn.segmentation.random_mask_pixel(x, foreground=1, value=8),
        lambda d, x: d.fn.roi_random_crop(x, roi_start=[0, 2], roi_end=[1, 3], crop_shape=[2, 3]),
        lambda d: d.fn.roi_random_crop(roi_start=[0, 2], roi_shape=[1, 5], crop_shape=[2, 3]),
        lambda d: d.fn.roi_random_crop(roi_start=[6], roi_end=[8], crop_shape=[5], in_shape=[9]),
    ],
    ids=source_of,
)
def test_results_and_their_chances_are_dalis(case):
    (ours, our_types), (theirs, their_types) = shares(raydali, case), shares(real_dali(), case)
    assert our_types == their_types
    assert ours == pytest.approx(theirs, abs=0.09)


def flooded(labels):
    """Each object's label and corners, by the plainest method."""
    waiting, objects = {place for place in np.ndindex(labels.shape) if labels[place]}, []
    while waiting:
        members = [min(waiting)]
        waiting.remove(members[0])
        for place, axis, step in ((it, *move) for it in members for move in moves(labels.ndim)):
            neighbour = (*place[:axis], place[axis] + step, *place[axis + 1 :])
            if neighbour in waiting and labels[neighbour] == labels[place]:
                waiting.remove(neighbour)
                members.append(neighbour)
        objects.append([labels[members[0]], *np.min(members, axis=0), *np.max(members, axis=0) + 1])
    return objects


def moves(rank):
    return itertools.product(range(rank), (-1, 1))


@pytest.mark.parametrize("seed", range(20))
def test_objects_are_those_of_a_flood_fill(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(np.int32([0, 1, 1, -2]), rng.integers(1, 8, 1 + seed % 4))
    assert np.column_stack(find_objects(labels, 0)).tolist() == flooded(labels)


def test_an_empty_map_gives_itself():
    (boxes,) = samples_of(lambda d, x: bbox(d, x, format="box"), {"x": numbers((3, 0), np.int32)})
    assert boxes[0].tolist() == [0, 0, 3, 0]


POLYGONS = {
    "ids": [np.int32(ids) for ids in ([2, 0], [1], [], [0, 1, 2])],
    "polygons": [np.int32([[0, 0, 3], [3, 3, 7], [1, 7, 10], [2, 10, 14]])] * 4,
    "vertices": numbers((14, 2)),
}


@pytest.mark.parametrize("reindex", [False, True])
def test_select_masks_as_in_dali(reindex, device):
    def case(d, ids, polygons, vertices):
        return d.fn.segmentation.select_masks(ids, polygons, vertices, reindex_masks=reindex)

    check(case, POLYGONS, device)


def test_a_mask_keeps_all_its_polygons():
    """DALI keeps only the last."""
    inputs = POLYGONS | {"polygons": [np.int32([[0, 0, 3], [0, 3, 7], [1, 7, 10], [2, 10, 14]])] * 4}
    polygons, vertices = samples_of(
        lambda d, ids, polygons, vertices: d.fn.segmentation.select_masks(ids, polygons, vertices), inputs
    )
    assert polygons[0].tolist() == [[2, 0, 4], [0, 4, 7], [0, 7, 11]]
    np.testing.assert_array_equal(vertices[0], POLYGONS["vertices"][0][np.r_[10:14, 0:7]])


def test_the_generated_window_is_that_of_random_resized_crop():
    def case(d, x):
        corner, extents = d.fn.random_crop_generator(x.shape(), seed=5)
        start, end = (d.fn.cast(point, dtype=types.FLOAT) for point in (corner, corner + extents))
        nearest = {"size": (32, 32), "interp_type": types.INTERP_NN}
        return [
            d.fn.resize(x, roi_start=start, roi_end=end, **nearest),
            d.fn.random_resized_crop(x, seed=5, **nearest),
        ]

    assert_samples(*samples_of(case, {"x": (numbers([(30, 41, 3), (50, 20, 3)] * 2, np.uint8), "HWC")}))


def test_patches_of_volumes_keep_scans_and_labels_together(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(4):
        labels = np.zeros((1, *rng.integers(20, 30, 3)), np.uint8)
        z, y, x = rng.integers(0, 16, 3)
        labels[:, z : z + 4, y : y + 4, x : x + 4] = 1
        np.save(tmp_path / f"{number}_y.npy", labels)
        np.save(tmp_path / f"{number}_x.npy", labels.repeat(2, axis=0).astype(np.float32))

    @pipeline_def(batch_size=4)
    def patches():
        scans, labels = (
            fn.reshape(fn.readers.numpy(file_root=tmp_path, file_filter=f"*_{part}.npy"), layout="CDHW")
            for part in "xy"
        )
        start, end = fn.segmentation.random_object_bbox(labels, format="start_end")
        corner = fn.roi_random_crop(labels, roi_start=start, roi_end=end, crop_shape=[1, 8, 8, 8])[1:]
        flips = {name: fn.random.coin_flip() for name in ("depthwise", "vertical", "horizontal")}
        scans, labels = (
            fn.flip(fn.slice(volumes, start=corner, shape=[8, 8, 8], axis_names="DHW"), **flips)
            for volumes in (scans, labels)
        )
        return scans, labels

    scans, labels = (output.as_array() for output in patches().run())
    assert labels.sum(axis=(1, 2, 3, 4)).tolist() == [64] * 4
    np.testing.assert_array_equal(scans, labels.repeat(2, axis=1))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda d, x: bbox(d, x * 0.5), "maps of integers"),
        (lambda d, x: bbox(d, x, classes=[1], background=1), "cannot be one of `classes`"),
        (lambda d, x: bbox(d, x, classes=[1], class_weights=[1, 2]), "each of the 1 classes"),
        (lambda d, x: bbox(d, x * np.int64([2**32]), output_class=True), "int32, which cannot hold"),
        (lambda d, x: bbox(d, x, threshold=[1, 1, 1]), "3 values for 2 axes"),
        (lambda d, x: bbox(d, x, ignore_class=True, classes=[1]), "`ignore_class` excludes"),
        (lambda d, x: d.fn.segmentation.random_mask_pixel(x[:0]), "at least one element"),
        (lambda d, x: d.fn.segmentation.select_masks(x[0, :1] + 7, x[:, :3], x), "masks that have polygons"),
        (lambda d, x: d.fn.segmentation.select_masks(x[0, :1], x[:, :3] * 9 - 8, x), "lie outside"),
        (lambda d, x: d.fn.roi_random_crop(x, roi_start=[0, 0], roi_end=[1, 1], crop_shape=[5, 5]), "fn.pad"),
        (lambda d, x: d.fn.roi_random_crop(x, roi_start=0, roi_end=1, crop_shape=2), "`data` has 2"),
        (lambda d, x: d.fn.random_crop_generator(x), "an image's shape"),
    ],
    ids=source_of,
)
def test_errors_name_the_cause(case, message):
    with pytest.raises(RaydaliError, match=message):
        samples_of(case, INPUTS)
