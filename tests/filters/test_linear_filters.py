"""`fn.filter` and `fn.laplacian`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from raydali.errors import ArgumentError, OperatorError
from support.filters import PerFrame, apply, compare, names, noise
from support.oracle import pictures
from support.tensors import assert_samples

SHAPES = [(37, 50), (9, 12), (21, 8), (8, 8)]
WEIGHTS = [weights / 500 for weights in noise([(3, 3), (1, 5), (4, 2), (7, 6)], np.float32)]
PADS = {"reflect_101": "reflect", "reflect_1001": "symmetric", "clamp": "edge", "constant": "constant"}


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"border": "reflect_1001", "anchor": (0, 1)},
        {"border": "clamp", "anchor": np.array([[2, -1], [0, 4], [3, 0], [-1, -1]])},
        {"border": "wrap", "dtype": "FLOAT"},
        {"border": "constant"},
        {"mode": "valid"},
    ],
    ids=names,
)
@pytest.mark.parametrize(("layout", "dtype"), [("HWC", np.uint8), ("CHW", np.float32), ("HW", np.int16)])
def test_filter(device, arguments, layout, dtype):
    images, tolerance = pictures(SHAPES, layout=layout, dtype=dtype), 1e-3 if dtype == np.float32 else 1
    compare(device, "filter", images, WEIGHTS, layout=layout, tolerance=tolerance, **arguments)


def test_halves_round_to_even(device):
    compare(device, "filter", pictures(SHAPES), [np.full((2, 2), 0.25, np.float32)] * 4)


def test_each_frame_can_have_its_own_filter_and_fill(device):
    clips, weights = (
        noise([(2, 9, 7, 3), (3, 5, 8, 1)], np.float32),
        noise([(2, 3, 3), (3, 2, 5)], np.float32),
    )
    inputs = PerFrame(weights), PerFrame(noise([2, 3], np.float32))
    compare(device, "filter", clips, *inputs, layout="FHWC", border="constant", tolerance=0.1)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([*PADS, "wrap"]))
def test_any_filter_over_any_volume_equals_numpy(device, seed, rank, border):
    rng = np.random.default_rng(seed)
    volume = rng.integers(-9, 10, (*rng.integers(1, 6, rank), 2)).astype(np.float32)
    weights = rng.integers(-9, 10, rng.integers(1, 8, rank)).astype(np.float32)
    anchor = rng.integers(0, weights.shape)
    indices = [
        np.pad(np.arange(1, size + 1), (6, 6), PADS.get(border, border))[6 - at : 6 - at + size + extent - 1]
        for size, extent, at in zip(volume.shape, weights.shape, anchor, strict=False)
    ]
    padded = np.pad(volume, [(1, 0)] * rank + [(0, 0)], constant_values=5)[np.ix_(*indices)]
    expected = np.tensordot(sliding_window_view(padded, weights.shape, range(rank)), weights, rank)
    arguments = {"layout": "DHWC"[3 - rank :], "border": border, "anchor": anchor[None]}
    assert_samples(apply(device, "filter", [volume], [weights], [np.float32(5)], **arguments), [expected])


@pytest.mark.parametrize(
    ("layout", "shape", "arguments"),
    [
        ("HWC", (9, 14, 3), {}),
        ("HWC", (9, 14, 3), {"window_size": (3, 5), "scale": (0.5, 0.125), "dtype": "FLOAT"}),
        ("CHW", (2, 9, 14), {"window_size": np.array([[7, 5], [3, 9]]), "normalized_kernel": True}),
        ("HW", (5, 3), {"window_size": 23, "smoothing_size": (1, 7), "normalized_kernel": True}),
        ("", (17,), {"window_size": 5, "scale": np.array([1.0, -2.0])}),
        ("", (4, 6, 5), {"smoothing_size": 1}),
        ("DHWC", (4, 6, 5, 2), {"window_size": (3, 5, 7), "smoothing_size": (5, 1, 3), "scale": 2**-7}),
        ("FCHW", (2, 3, 6, 5), {"window_size": PerFrame([np.int32([3, 5]), np.int32([7, 3])])}),
    ],
    ids=names,
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_laplacian(device, layout, shape, arguments, dtype):
    samples = [sample // 2 for sample in noise([shape, shape], dtype)]
    compare(device, "laplacian", samples, layout=layout, tolerance=1e-3, **arguments)


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "message"),
    [
        ("filter", [WEIGHTS[3:]], {"mode": "valid"}, "must fit inside"),
        ("filter", [WEIGHTS[:1]], {"mode": "full"}, "'same' or 'valid'"),
        ("filter", [WEIGHTS[:1]], {"border": "mirror"}, "`border` must be one of"),
        ("filter", [WEIGHTS[:1]], {"anchor": 3}, "index into the filter"),
        ("filter", [WEIGHTS[:1]], {"anchor": (0, 0, 0)}, "needs 1 or 2"),
        ("filter", [WEIGHTS[:1]], {"layout": ""}, "3 axes to filter"),
        ("filter", [[np.ones((0, 3), np.float32)]], {}, "none of them empty"),
        ("filter", [[np.ones((3, 3), np.uint8)]], {}, "must be float32"),
        ("laplacian", [], {"window_size": 4}, "must be odd"),
        ("laplacian", [], {"smoothing_size": np.array([25])}, "from 1 to 23"),
        ("laplacian", [], {"scale": 2, "normalized_kernel": True}, "exclude each other"),
        ("laplacian", [], {"layout": "HCW"}, "channels first or last"),
    ],
)
def test_what_is_refused(name, inputs, arguments, message):
    with pytest.raises((ArgumentError, OperatorError), match=message):
        apply("cpu", name, pictures([(5, 5)]), *inputs, **arguments)
