"""Operators on volumes, and `fn.tensor_resize`."""

import numpy as np
import pytest

from raydali import types
from raydali.errors import RaydaliError
from support.tensors import assert_samples, check, numbers, samples_of, source_of

SHAPES = [(7, 10, 13, 3), (9, 8, 7, 3), (6, 12, 9, 3), (11, 9, 10, 3)]
VOLUMES = numbers(SHAPES, np.float32, 0, 255)
INPUTS = {
    "x": (VOLUMES, "DHWC"),
    "planar": ([volume.transpose(3, 0, 1, 2).copy() for volume in VOLUMES], "CDHW"),
    "labels": (numbers([(1, *shape[:3]) for shape in SHAPES], np.uint8, 0, 5), "CDHW"),
    "grey": (numbers([(*shape[:3], 1) for shape in SHAPES], np.uint8, 0, 256), "DHWC"),
    "clips": (VOLUMES, "FHWC"),
    "series": (numbers([(2, *shape) for shape in SHAPES], np.float32, 0, 255), "FDHWC"),
    "tensor": VOLUMES,
    "line": numbers([(9,), (14,), (5,), (30,)]),
    "share_host": numbers((), high=1),
    "flag_host": [np.int32(flag) for flag in (1, 0, 1, 1)],
    "size_host": numbers((3,), low=3, high=6),
    "angles_host": numbers((2,), low=-90, high=90),
}
NORMAL = {"mean": [100.0, 110.0, 120.0], "std": [50.0, 60.0, 70.0]}
PAD = {"crop": (8, 9, 12), "out_of_bounds_policy": "pad", "fill_values": [1, 2, 3], "crop_pos_x": 0.2}
SKEW = [1.0, 0.2, -0.1, 0.3, -0.15, 0.9, 0.1, 0.6, 0.05, 0.1, 1.1, -0.4]


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x, share_host: d.fn.crop(x, crop=(4, 5, 6), crop_pos_z=share_host),
        lambda d, planar, size_host: d.fn.crop(planar, crop=size_host, dtype=d.types.FLOAT),
        lambda d, planar, share_host: d.fn.crop(planar, crop_d=share_host * 3 + 2, crop_h=5.7, crop_w=4),
        lambda d, x: d.fn.crop(x, crop=(5, 6)),
        lambda d, x: d.fn.crop(x, **PAD),
        lambda d, planar: d.fn.crop(planar, **PAD),
        lambda d, labels: d.fn.crop(labels, crop=(8, 9, 12), out_of_bounds_policy="trim_to_shape"),
        lambda d, clips: d.fn.crop(clips, crop=(4, 5, 6), crop_pos_z=1.0),
        lambda d, tensor: d.fn.crop(tensor, crop=(4, 5, 6)),
        lambda d, x, flag_host: d.fn.flip(x, depthwise=flag_host, horizontal=1 - flag_host),
        lambda d, planar, flag_host: d.fn.flip(planar, depthwise=1, vertical=flag_host),
        lambda d, grey, flag_host: d.fn.flip(grey, horizontal=flag_host, depthwise=1),
        lambda d, series: d.fn.flip(series, depthwise=1),
        lambda d, x, flag_host: d.fn.crop_mirror_normalize(
            x, mirror=flag_host, output_layout="CDHW", **PAD, **NORMAL
        ),
        lambda d, planar: d.fn.crop_mirror_normalize(planar, output_layout="DHWC", pad_output=True, **NORMAL),
        lambda d, series: d.fn.crop_mirror_normalize(series, crop=(4, 5, 6), output_layout="FCDHW", **NORMAL),
        lambda d, clips: d.fn.crop_mirror_normalize(clips, crop=(4, 5, 6), output_layout="FCHW", **NORMAL),
        lambda d, planar: d.fn.erase(planar, anchor=[1, 2, 3], shape=[3, 4, 2], fill_value=[1, 2, 3]),
        lambda d, planar: d.fn.slice(
            planar, start=[-1, 2, 3], shape=[8, 8, 8], axis_names="DHW", out_of_bounds_policy="pad"
        ),
        lambda d, labels: d.fn.resize(labels, size=(8, 16, 8), interp_type=d.types.INTERP_NN),
        lambda d, x: d.fn.resize(x, size=4, save_attrs=True)[1],
        lambda d, clips: d.fn.resize(clips, size=4, save_attrs=True)[1],
    ],
    ids=source_of,
)
def test_moved_voxels_as_in_dali(case, device):
    check(case, INPUTS, device, atol=1e-5)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x, size_host: d.fn.resize(x, size=size_host),
        lambda d, planar: d.fn.resize(planar, size=(12, -13, 14), interp_type=d.types.INTERP_CUBIC),
        lambda d, x: d.fn.resize(x, resize_z=5, resize_x=14),
        lambda d, x: d.fn.resize(x, resize_z=5, mode="stretch", antialias=False),
        lambda d, x: d.fn.resize(x, resize_shorter=8, max_size=14),
        lambda d, series: d.fn.resize(series, resize_longer=8, roi_start=[1, 1, 2], roi_end=[5, 7, 6]),
        lambda d, grey: d.fn.resize(grey, size=9, dtype=d.types.FLOAT),
        lambda d, x, flag_host: d.fn.resize_crop_mirror(x, size=14, crop=(4, 6, 8), mirror=flag_host * 5),
        lambda d, x: d.fn.gaussian_blur(x, sigma=[0.5, 1.0, 1.5]),
        lambda d, planar, share_host: d.fn.gaussian_blur(planar, sigma=share_host + 0.5),
        lambda d, series: d.fn.gaussian_blur(series, window_size=3),
        lambda d, x: d.fn.warp_affine(x, matrix=SKEW, fill_value=7),
        lambda d, x: d.fn.warp_affine(x, matrix=SKEW, size=(5, 6, 7), inverse_map=False),
        lambda d, grey: d.fn.warp_affine(
            grey, matrix=np.add(SKEW, 0.0013).tolist(), interp_type=d.types.INTERP_NN
        ),
        lambda d, x, share_host, size_host: d.fn.rotate(x, angle=share_host * 200, axis=size_host - 4),
        lambda d, x: d.fn.rotate(x, angle=30, axis=[0, 1, 0], keep_size=True, fill_value=0),
        lambda d, series, angles_host: d.fn.rotate(series, angle=d.fn.per_frame(angles_host), axis=[1, 2, 3]),
        lambda d, line: d.fn.tensor_resize(line, sizes=[11]),
        lambda d, x: d.fn.tensor_resize(x, sizes=[6, 15], axis_names="WD"),
        lambda d, tensor, size_host: d.fn.tensor_resize(tensor, sizes=size_host, axes=[0, 1, 2]),
        lambda d, planar: d.fn.tensor_resize(planar, scales=[1, 1, 0.7, -1.3], size_rounding="ceil"),
        lambda d, x: d.fn.tensor_resize(x, scales=0.77, axes=[1, 2], size_rounding="truncate", alignment=0),
        lambda d, x: d.fn.tensor_resize(x, scales=1.3, axes=[-2], alignment=1, roi_start=[1], roi_end=[6]),
        lambda d, x: d.fn.tensor_resize(x, scales=1, dtype=d.types.FLOAT),
    ],
    ids=source_of,
)
def test_blended_voxels_as_in_dali(case, device):
    # DALI looks its filters' weights up in a table.
    check(case, INPUTS, device, atol=1e-3 if device == "gpu" else 0.25)


@pytest.mark.parametrize("layout", ["FDHWC", "FCDHW", "CFDHW"])
def test_each_sample_and_channel_has_its_own_mean_in_any_layout(layout, device):
    means, series = numbers((3,)), INPUTS["series"][0]
    normal, hollow = samples_of(
        lambda d, x, mean_host: [
            d.fn.crop_mirror_normalize(x, mean=mean_host, mirror=1, pad_output=True, output_layout=layout),
            d.fn.crop_mirror_normalize(x[..., :0], output_layout=layout),
        ],
        {"x": (series, "FDHWC"), "mean_host": means},
        device,
    )
    margins, order = [(0, 0)] * 4 + [(0, 1)], list(map("FDHWC".index, layout))
    expected = [np.pad(x[..., ::-1, :] - mean, margins) for x, mean in zip(series, means, strict=True)]
    assert_samples(normal, [sample.transpose(order) for sample in expected])
    assert_samples(hollow, [sample[..., :0].transpose(order) for sample in expected])


def test_large_batches_are_flipped_whole_by_several_threads():
    volumes = numbers([(3, 2, 9000, 3), (40, 50, 60, 3), (1, 1, 1, 3), (70, 40, 40, 3)], np.int32, high=2**30)
    (flipped,) = samples_of(lambda d, x: d.fn.flip(x, depthwise=1), {"x": (volumes, "DHWC")})
    assert_samples(flipped, [volume[::-1, :, ::-1] for volume in volumes])


def test_a_planar_volume_is_warped_channel_by_channel(device):
    def case(d, x, planar):
        warped = [d.fn.rotate(volumes, angle=25, axis=[1, 1, 0], fill_value=0) for volumes in (x, planar)]
        return [d.fn.transpose(warped[0], perm=[3, 0, 1, 2]), warped[1]]

    assert_samples(*samples_of(case, INPUTS, device))


def test_nearest_resizing_of_a_volume_keeps_any_id(device):
    ids = [volume.astype(np.int64) + 2**40 + 1 for volume in INPUTS["labels"][0]]
    (doubled,) = samples_of(
        lambda d, x: d.fn.resize(x, size=d.fn.cast(x.shape()[1:] * 2, dtype=types.FLOAT)),
        {"x": (ids, "CDHW")},
        device,
    )
    assert_samples(doubled, [volume.repeat(2, 1).repeat(2, 2).repeat(2, 3) for volume in ids])


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x, filter_host: d.fn.resize(x, size=8, interp_type=filter_host),
        lambda d, x, filter_host: d.fn.resize(x[0], size=8, interp_type=filter_host),
        lambda d, x, filter_host: d.fn.tensor_resize(x, sizes=8, axes=[0, 2], interp_type=filter_host),
    ],
    ids=source_of,
)
def test_ids_that_are_copied_stay_exact_beside_samples_that_are_blended(case, device):
    def resized(filters):
        ids = numbers([(*shape[:3], 1) for shape in SHAPES], np.int32, 2**30, 2**31)
        return samples_of(case, {"x": (ids, "DHWC"), "filter_host": list(np.int32(filters))}, device)[0]

    copied, blended = resized([0, 0, 0, 0]), resized([1, 1, 1, 1])
    assert_samples(resized([0, 1, 1, 0]), [copied[0], blended[1], blended[2], copied[3]])


def test_tensor_resize_fits_only_the_axes_that_are_named():
    (fitted,) = samples_of(
        lambda d, x: d.fn.tensor_resize(x, sizes=6, axes=[1, 2], mode="not_larger"), INPUTS
    )
    assert [sample.shape for sample in fitted] == [(7, 5, 6, 3), (9, 6, 5, 3), (6, 6, 5, 3), (11, 5, 6, 3)]


def test_depth_arguments_that_ask_for_nothing_suit_images():
    def case(d, clips):
        images = d.fn.resize(clips[0], size=8, resize_z=0)
        return [d.fn.flip(d.fn.crop(images, crop=(8, 8), crop_d=0), horizontal=0, depthwise=0), images]

    assert_samples(*samples_of(case, INPUTS))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda d, x: d.fn.crop(x, crop_d=7), r"\(7, 12, 9\) does not fit a volume of \(6, 12, 9\)"),
        (lambda d, x: d.fn.crop(x[0], crop_d=2), "`crop_d` is for volumes"),
        (lambda d, tensor: d.fn.flip(tensor, depthwise=1), "`depthwise` is for volumes"),
        (lambda d, tensor: d.fn.resize(tensor, resize_z=3), "`resize_z` is for volumes"),
        (lambda d, tensor: d.fn.resize(tensor, size=(3, 4, 5)), "only where their layout has a D"),
        (lambda d, x: d.fn.resize(x, size=(3, 4)), "`size` needs 1 or 3 values"),
        (lambda d, x: d.fn.resize(x[:0], size=3), "no voxels"),
        (lambda d, x: d.fn.resize(d.fn.reshape(x, layout="HWDC"), size=3), "layout 'HWDC'"),
        (lambda d, x: d.fn.crop_mirror_normalize(x, output_layout="FCHW"), "can only reorder axes"),
        (lambda d, x: d.fn.rotate(x, angle=3), "need an `axis`"),
        (lambda d, clips: d.fn.rotate(clips, angle=3, axis=[1, 0, 0]), "`axis` is for volumes"),
        (lambda d, x: d.fn.warp_affine(x, matrix=SKEW[:6]), "3 x 4 numbers"),
        (lambda d, x: d.fn.warp_affine(x, matrix=[0.0] * 12, inverse_map=False), "no inverse"),
        (lambda d, x: d.fn.tensor_resize(d.fn.zeros(shape=[2, 2, 64]), sizes=2**24, axes=[1]), "in parts"),
        (lambda d, x: d.fn.tensor_resize(x), "either `sizes` or `scales`"),
        (lambda d, x: d.fn.tensor_resize(x, sizes=[2, 3]), "`sizes` needs 1 or 4 values"),
        (lambda d, x: d.fn.tensor_resize(x, scales=float("nan")), "A size must be a number"),
    ],
    ids=source_of,
)
def test_errors_name_the_cause(case, message):
    with pytest.raises(RaydaliError, match=message):
        samples_of(case, INPUTS)
