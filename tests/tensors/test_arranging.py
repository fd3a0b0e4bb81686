"""Constants, conversions, and the operators that rearrange or relabel samples."""

import numpy as np
import pytest

import raydali
from raydali import types
from raydali.errors import ArgumentError, OperatorError
from support.tensors import BATCH, RAGGED, assert_samples, check, numbers, samples_of, source_of

EDGES = [-1e30, -300.5, -2.5, -0.5, -0.2, 0, 0.2, 0.49999997, 0.5, 1.5, 2.5, 127.5, 255.5, 7e4, 1e30]
INPUTS = {
    "image": (numbers(RAGGED, np.uint8, 0, 256), "HWC"),
    "mask": (numbers([(*shape[:2], 1) for shape in RAGGED], np.uint8, 0, 4), "HWC"),
    "boxes": numbers([(2, 4), (0, 4), (5, 4), (1, 4)]),
    "more": numbers([(1, 4), (0, 4), (0, 4), (3, 4)], seed=1),
    "volume": numbers((3, 4, 5, 2), np.int64, -99, 99),
    "label": numbers((1,), np.int32, 0, 5),
    "scalar": numbers((), np.float32, 0, 5),
    "edges": [np.float32(EDGES)] * BATCH,
    "wide": [np.int64([-(2**40), -129, -1, 0, 1, 2, 256, 2**40])] * BATCH,
    "shape_host": [np.int32([-1, 3])] * BATCH,
    "count_host": numbers((2,), np.int32, 0, 4),
}


@pytest.mark.parametrize(
    "case",
    [
        lambda d, image: (d.fn.copy(image), d.fn.copy(image * 2)),
        lambda d, image, boxes: d.fn.cast_like(boxes, image),
        lambda d, image: (
            d.fn.reshape(image, shape=[-1]),
            d.fn.reshape(image, shape=[1, -1, 3], layout="ABC"),
        ),
        lambda d, image: (
            d.fn.reshape(image, rel_shape=[1, -1]),
            d.fn.reshape(image, src_dims=[1, -1, 0, 2], layout="WXHC"),
        ),
        lambda d, volume, shape_host: (
            d.fn.reshape(volume, shape_host),
            d.fn.reshape(volume, shape=shape_host),
        ),
        lambda d, label, image: (d.fn.reshape(label, shape=[]), d.fn.reshape(image, layout="XYZ")),
        lambda d, image: (d.fn.transpose(image), d.fn.transpose(image, perm=[2, 0, 1])),
        lambda d, image: d.fn.transpose(image, perm=[1, 0, 2], transpose_layout=False),
        lambda d, volume, boxes: (
            d.fn.transpose(volume, perm=[0, 2, 3, 1], output_layout="ABCD"),
            d.fn.transpose(boxes),
        ),
        lambda d, image, mask: (d.fn.cat(image, mask, image, axis=-1), d.fn.cat(mask, image, axis_name="C")),
        lambda d, boxes, more: (d.fn.cat(boxes, more), d.fn.cat(boxes), d.fn.cat(more, np.ones((2, 4)))),
        lambda d, image: d.fn.stack(image, ~image),
        lambda d, image: (
            d.fn.stack(image, ~image, axis=-1),
            d.fn.stack(image, image, axis=1, axis_name="F"),
        ),
        lambda d, volume: (d.fn.cat(volume, volume[:, 1:], axis=1), d.fn.stack(volume, -volume, axis=2)),
        lambda d, scalar: (d.fn.stack(scalar, scalar * 2, 7.0), d.fn.stack(scalar, axis_name="A")),
        lambda d, mask, label: (d.fn.squeeze(mask, axis_names="C"), d.fn.squeeze(label, axes=[0])),
        lambda d, image, scalar: (d.fn.expand_dims(image, axes=1), d.fn.expand_dims(scalar, axes=[0, 1])),
        lambda d, image: d.fn.expand_dims(image, axes=[4, 0], new_axis_names="AB"),
        lambda d, image, scalar: (image.shape(), d.fn.shapes(image, dtype=d.types.FLOAT), scalar.shape()),
        lambda d, label, scalar: (d.fn.one_hot(label, num_classes=4), d.fn.one_hot(scalar, num_classes=5)),
        lambda d, label: (
            d.fn.one_hot(label, num_classes=5, axis=0),
            d.fn.one_hot(label, num_classes=5, axis=-1),
        ),
        lambda d, label: d.fn.one_hot(label, num_classes=5, on_value=0.9, off_value=0.025, axis_name="K"),
        lambda d, mask: d.fn.one_hot(
            mask[:, :, 0], num_classes=3, axis=1, axis_name="C", dtype=d.types.UINT8
        ),
        lambda d, image: d.fn.lookup_table(image, keys=list(range(99)), values=[k * 0.5 for k in range(99)]),
        lambda d, wide: d.fn.lookup_table(
            wide, keys=[1, 2, 1], values=[9, 300, 1.6], default_value=2.5, dtype=d.types.UINT8
        ),
        lambda d: (
            5,
            5.5,
            True,
            np.array([[1, 2]]),
            np.array([1.5]),
            np.uint8([1]),
            d.types.Constant(3).uint8(),
        ),
        lambda d: (
            d.types.Constant([1, 2.5]),
            d.types.Constant([True, False]),
            d.types.Constant(2, device="cpu"),
        ),
        lambda d: (
            d.types.Constant(1, shape=[2, 3], layout="HW"),
            d.types.Constant([1.6, 300], d.types.UINT8),
        ),
        lambda d: (
            d.fn.constant(idata=3),
            d.fn.constant(fdata=[1, 2, 3, 4], shape=[2, 2], dtype=d.types.FLOAT16),
        ),
        lambda d, count_host: (d.fn.zeros(), d.fn.ones(shape=count_host, dtype=d.types.UINT8, layout="HW")),
        lambda d, label: (d.fn.full(7), d.fn.full(label.cpu(), shape=[2, 3])),
        lambda d, image: (
            d.fn.zeros_like(image),
            d.fn.ones_like(image, dtype=d.types.FLOAT),
            d.fn.full_like(image, 1.5),
        ),
    ],
    ids=source_of,
)
def test_results(case, device):
    check(case, INPUTS, device)


@pytest.mark.parametrize("dtype", [dtype.name for dtype in types.DALIDataType])
def test_cast(dtype, device):
    def case(dali, edges, wide, image):
        return [dali.fn.cast(node, dtype=getattr(dali.types, dtype)) for node in (edges, wide, image)]

    check(case, INPUTS, device)


def test_constants_are_made_on_their_device_and_keep_their_value(device):
    array = np.arange(6.0).reshape(2, 3)

    def case(dali):
        node = dali.types.Constant(array, dtype=dali.types.FLOAT64, device=device)
        array[:] = 0
        return node, node + 1, dali.fn.cat(node, node), dali.types.Constant(np.array([2**40]))

    plain, added, joined, big = samples_of(case, device=device)
    expected = np.arange(6.0).reshape(2, 3)
    assert_samples(plain + added, [expected] * BATCH + [expected + 1] * BATCH)
    assert_samples(joined + big, [np.vstack([expected] * 2)] * BATCH + [np.int64([2**40])] * BATCH)


def test_a_scalar_constant_serves_as_a_number():
    constant = types.Constant(3.7).int16()
    assert (constant.dtype, int(constant), constant == 3, bool(constant)) == (types.INT16, 3, True, True)
    assert samples_of(lambda d: d.fn.zeros(shape=[constant]))[0][0].shape == (3,)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda d, image, boxes: d.fn.cat(image, boxes), "3-D uint8 HWC, 2-D float32"),
        (lambda d, image, mask: d.fn.cat(image, mask), r"\(6, 7, 3\) and \(6, 7, 1\) cannot be joined"),
        (lambda d, boxes, more: d.fn.stack(boxes, more), "cannot be joined"),
        (lambda d, boxes: d.fn.stack(boxes, axis_name="A"), "needs samples with a layout"),
        (lambda d, image: d.fn.squeeze(image, axes=[2]), "do not all have extent 1"),
        (lambda d, image: d.fn.expand_dims(image, axes=[4]), "no axis 4 among 4"),
        (lambda d, image: d.fn.transpose(image, perm=[1, 0]), "2 entries, but the samples have 3 axes"),
        (lambda d, image: d.fn.reshape(image, shape=[5]), r"cannot become \(5,\)"),
        (lambda d, boxes: d.fn.lookup_table(boxes), "takes integers"),
        (lambda d, label: d.fn.full(label, shape=[]), "larger than the samples"),
    ],
    ids=source_of,
)
def test_wrong_data_is_named(case, message):
    with pytest.raises(OperatorError, match=message):
        samples_of(case, INPUTS)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda fn, x: fn.cat(), "at least one input"),
        (lambda fn, x: fn.cat((x, x)), "`inputs` must be a DataNode"),
        (lambda fn, x: fn.transpose(x, perm=[0, 0]), "each of 0 to 1 once"),
        (lambda fn, x: fn.squeeze(x), "pass `axes`"),
        (lambda fn, x: fn.one_hot(x), "`num_classes` is required"),
        (lambda fn, x: fn.lookup_table(x, keys=[1, 2], values=[1]), "`values` needs 2"),
        (lambda fn, x: fn.lookup_table(x, keys=[-1], values=[1]), "`keys` must lie in"),
        (lambda fn, x: fn.constant(), "either `fdata` or `idata`"),
        (lambda fn, x: fn.constant(idata=[1, 2], shape=[3]), "do not fill"),
        (lambda fn, x: fn.constant(idata=1, shape=(2**32, 2**32)), "passes the limit"),
        (lambda fn, x: fn.constant(idata=1, shape=(0, 2**62, 4)), "passes the limit"),
        (lambda fn, x: fn.transforms.scale(scale=2.0, ndim=2**31), "`ndim` must lie in"),
        (lambda fn, x: types.Constant("a"), "must be a number"),
        (lambda fn, x: types.Constant([[1], [2, 3]]), "must be a number"),
        (lambda fn, x: types.Constant(300).uint8(), "out of range for uint8"),
    ],
    ids=source_of,
)
def test_wrong_arguments_fail_at_definition(case, message):
    with pytest.raises(ArgumentError, match=message):
        case(raydali.fn, raydali.fn.zeros(shape=[3]))
