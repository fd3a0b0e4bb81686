"""Image operators on sequences."""

import numpy as np
import pytest

import raydali
from raydali import types
from raydali.errors import OperatorError
from support.tensors import assert_samples, check, numbers, outputs_of, samples_of, source_of

SHAPES = [(3, 20, 26, 3), (1, 17, 15, 3), (4, 16, 31, 3), (2, 24, 24, 3)]
LENGTHS = [shape[0] for shape in SHAPES]
CLIPS = numbers(SHAPES, np.uint8, 0, 256)


def laid_out(layout):
    return [clip.transpose(["FHWC".index(axis) for axis in layout]).copy() for clip in CLIPS], layout


def by_frame(*shape, low=0.5, high=1.5):
    return numbers([(length, *shape) for length in LENGTHS], np.float32, low, high, seed=1)


INPUTS = {
    "x": laid_out("FHWC"),
    "planar": laid_out("FCHW"),
    "channels_first": laid_out("CFHW"),
    "share_host": numbers((), high=1),
    "flag_host": [np.int32(flag) for flag in (1, 0, 1, 1)],
    "factors_host": by_frame(),
    "one_factor_host": numbers((1,), low=0.5, high=1.5),
    "angles_host": by_frame(low=-90, high=90),
    "offsets_host": by_frame(2, low=-3, high=3),
    "order_host": [np.int32(order) for order in ([2, 2, 0, 1], [0], [3, 1], [1, 0, 1])],
}
NORMAL = {"mean": [100.0, 110.0, 120.0], "std": [50.0, 60.0, 70.0], "crop": (12, 14)}


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x, share_host: d.fn.crop(x, crop=(9, 12), crop_pos_x=share_host),
        lambda d, planar: d.fn.crop(planar, crop=(9, 12)),
        lambda d, channels_first: d.fn.crop(channels_first, crop=(9, 12)),
        lambda d, x: d.fn.crop(x, crop=(30, 20), out_of_bounds_policy="pad", fill_values=[1, 2, 3]),
        lambda d, x, flag_host: d.fn.flip(x, horizontal=flag_host, vertical=1),
        lambda d, planar, flag_host: d.fn.flip(planar, horizontal=flag_host),
        lambda d, x, flag_host: d.fn.crop_mirror_normalize(
            x, mirror=flag_host, output_layout="FCHW", **NORMAL
        ),
        lambda d, x, flag_host: d.fn.crop_mirror_normalize(
            x, mirror=flag_host, output_layout="CFHW", **NORMAL
        ),
        lambda d, planar: d.fn.crop_mirror_normalize(planar, output_layout="FHWC", **NORMAL),
        lambda d, channels_first: d.fn.crop_mirror_normalize(channels_first, output_layout="", **NORMAL),
        lambda d, x, share_host: d.fn.crop_mirror_normalize(x, mean=share_host, output_layout="CFHW"),
        lambda d, x: d.fn.erase(x, anchor=[2, 3], shape=[5, 6], axis_names="HW", fill_value=[1, 2, 3]),
        lambda d, x: d.fn.cast(d.fn.flip(x), dtype=d.types.FLOAT),
        lambda d, x: d.fn.transpose(d.fn.flip(x), perm=[3, 0, 1, 2]),
        lambda d, x: d.fn.transpose(d.fn.flip(x), perm=[0, 3, 1, 2]),
        lambda d, x: d.fn.sequence_rearrange(x, new_order=[0, 0]),
        lambda d, x, order_host: d.fn.sequence_rearrange(d.fn.flip(x), new_order=order_host),
        lambda d, x: d.fn.element_extract(x, element_map=0),
        lambda d, x: d.fn.element_extract(d.fn.cat(x, d.fn.flip(x), axis=0), element_map=[1, 0]),
        lambda d, offsets_host: d.fn.per_frame(offsets_host),
        lambda d, channels_first: d.fn.per_frame(d.fn.reshape(channels_first, layout="ABHW"), replace=True),
        lambda d, angles_host, offsets_host: d.fn.transforms.combine(
            d.fn.transforms.scale(scale=[2, 1]),
            d.fn.transforms.rotation(angle=d.fn.per_frame(angles_host), center=d.fn.per_frame(offsets_host)),
        ),
    ],
    ids=source_of,
)
def test_sequences_as_in_dali(case, device):
    check(case, INPUTS, device, atol=0 if device == "gpu" else 1e-4)


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x: d.fn.resize(x, size=(11, 13)),
        lambda d, x, share_host: d.fn.resize(x, resize_shorter=share_host * 9 + 8),
        lambda d, planar: d.fn.resize(planar, resize_x=12),
        lambda d, channels_first: d.fn.resize(channels_first, resize_y=30),
        lambda d, x: d.fn.resize_crop_mirror(x, size=(18, 20), crop=(10, 12)),
        lambda d, x, factors_host: d.fn.brightness_contrast(x, brightness=d.fn.per_frame(factors_host)),
        lambda d, x, one_factor_host: d.fn.contrast(x, contrast=d.fn.per_frame(one_factor_host)),
        lambda d, x, angles_host, share_host: d.fn.hsv(x, hue=d.fn.per_frame(angles_host), value=share_host),
        lambda d, x, factors_host: d.fn.color_twist(d.fn.flip(x), saturation=d.fn.per_frame(factors_host)),
        lambda d, x, factors_host: d.fn.gaussian_blur(x, sigma=d.fn.per_frame(factors_host)),
        lambda d, planar, factors_host: d.fn.gaussian_blur(planar, sigma=d.fn.per_frame(factors_host)),
        lambda d, channels_first: d.fn.gaussian_blur(channels_first, sigma=1.0),
        lambda d, x, angles_host: d.fn.rotate(x, angle=d.fn.per_frame(angles_host), fill_value=0),
        lambda d, x, offsets_host: d.fn.warp_affine(
            x, matrix=d.fn.transforms.translation(offset=d.fn.per_frame(offsets_host))
        ),
    ],
    ids=source_of,
)
def test_sequences_within_a_level_of_dali(case, device):
    check(case, INPUTS, device, atol=1)


def augment(d, images):
    images = d.fn.random_resized_crop(images, size=(14, 12))
    images = d.fn.crop(images, crop=(10, 9), crop_pos_y=d.fn.random.uniform(range=(0, 1)))
    images = d.fn.resize_crop_mirror(images, size=11, crop=(9, 8), mirror=d.fn.random.coin_flip())
    images = d.fn.flip(images, vertical=d.fn.random.coin_flip())
    images = d.fn.paste(images, ratio=1.3, fill_value=7, paste_x=d.fn.random.uniform(range=(0, 1)))
    images = d.fn.hue(images, hue=d.fn.random.uniform(range=(-30, 30)))
    mean = d.fn.random.uniform(range=(0, 99), shape=[3])
    return d.fn.crop_mirror_normalize(images, mirror=d.fn.random.coin_flip(), mean=mean, std=50.0)


@pytest.mark.parametrize("seed", range(3))
def test_a_sequence_is_its_frames_one_by_one_with_the_same_draws(seed, device):
    clips = numbers([(3, *shape[1:]) for shape in SHAPES], np.uint8, 0, 256, seed)
    (together,) = samples_of(lambda d, x: augment(d, x), {"x": (clips, "FHWC")}, device, seed=seed)
    for number in range(3):
        frames = {"x": ([clip[number] for clip in clips], "HWC")}
        (alone,) = samples_of(lambda d, x: augment(d, x), frames, device, seed=seed)
        assert_samples([clip[number] for clip in together], alone)


@pytest.mark.parametrize("layout", ["FHWC", "FCHW", "CFHW"])
def test_fused_steps_give_the_bytes_of_separate_ones(layout, device):
    def case(d, x, flag_host):
        def chain(between):
            resized = between(d.fn.resize(between(d.fn.crop(x, crop=(14, 15))), size=(19, 17)))
            flipped = between(d.fn.flip(resized, vertical=flag_host))
            return d.fn.crop_mirror_normalize(flipped, output_layout=layout, dtype=types.FLOAT16, **NORMAL)

        return [chain(lambda clips: clips), chain(lambda clips: d.fn.reshape(clips, layout="FHWC"))]

    assert_samples(*samples_of(case, INPUTS, device))


def test_branches_take_whole_sequences(device):
    def case(d, x, flag_host, factors_host):
        x, factors = d.fn.resize(x, size=(8, 9)), d.fn.per_frame(factors_host)
        first, second = d.fn.brightness(d.fn.flip(x), brightness=factors), d.fn.crop(x, crop=(5, 6))
        if flag_host:
            flipped = d.fn.flip(x)
            chosen = d.fn.brightness(flipped, brightness=factors)
        else:
            chosen = d.fn.crop(x, crop=(5, 6))
        return [chosen, first, second]

    chosen, first, second = samples_of(case, INPUTS, device, enable_conditionals=True)
    flags = INPUTS["flag_host"]
    assert_samples(
        chosen, [one if flag else other for flag, one, other in zip(flags, first, second, strict=True)]
    )


@pytest.mark.parametrize("layout", ["CFHW", "FCHW", ""])
def test_further_inputs_are_sequences_in_the_same_layouts(layout, device):
    def case(d, x):
        flipped = d.fn.flip(x)
        return [d.fn.multi_paste(x, flipped), flipped]

    assert_samples(*samples_of(case, {"x": laid_out(layout) if layout else CLIPS}, device))


def test_any_argument_of_a_transform_may_have_one_value_for_all_frames():
    def case(d, angles_host, offsets_host):
        angles, centre = d.fn.per_frame(angles_host), offsets_host[:1]
        centres = d.fn.per_frame(centre), centre[0]
        return [d.fn.transforms.rotation(angle=angles, center=center) for center in centres]

    assert_samples(*samples_of(case, INPUTS))


@pytest.mark.parametrize(
    "case",
    [
        lambda d, x, three: d.fn.gaussian_blur(x[0, 0], sigma=three[:2]),
        lambda d, x, three: d.fn.crop_mirror_normalize(x[0, 0], mean=three),
        lambda d, x, three: d.fn.crop_mirror_normalize(x[0], mean=three),
        lambda d, x, three: d.fn.crop(x, crop=three),
        lambda d, x, three: d.fn.resize(x, size=three),
        lambda d, x, three: d.fn.flip(x, horizontal=three),
        lambda d, x, three: d.fn.tensor_resize(x, sizes=three, axis_names="DHW"),
        lambda d, x, three: d.fn.erase(x, anchor=three, shape=three, axis_names="H"),
    ],
    ids=source_of,
)
def test_values_for_frames_are_never_taken_for_those_of_axes_or_channels(case):
    inputs = {"x": (numbers((3, 4, 5, 6, 3)), "FDHWC"), "three": (numbers((3,), low=1, high=4), "F")}
    with pytest.raises(OperatorError, match="has values for each frame"):
        samples_of(case, inputs)


def test_four_unnamed_axes_are_a_sequence():
    ((samples, layout),) = outputs_of(raydali, lambda d, x: d.fn.flip(x), {"x": CLIPS})
    assert_samples(samples, [clip[:, :, ::-1] for clip in CLIPS])
    assert layout == "FHWC"


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (lambda d, x: d.fn.crop_mirror_normalize(x[0], output_layout="FCHW"), "can only reorder axes"),
        (lambda d, x: d.fn.flip(x[:0]), "A sequence has no frames"),
        (
            lambda d, x, factors_host: d.fn.hue(x[:1], hue=d.fn.per_frame(factors_host)),
            "`hue` has values for 3",
        ),
        (lambda d, x, factors_host: d.fn.resize(x, size=d.fn.per_frame(factors_host * 20)), "keep one shape"),
        (lambda d, x: d.fn.sequence_rearrange(x, new_order=[1]), "names frame 1, but a sequence has 1"),
        (lambda d, x, factors_host: d.fn.sequence_rearrange(x, new_order=factors_host), "integers"),
        (lambda d, channels_first: d.fn.element_extract(channels_first, element_map=0), "first axis is F"),
        (lambda d, channels_first: d.fn.per_frame(channels_first), "replace=True"),
        (lambda d, share_host: d.fn.per_frame(share_host), "scalars"),
    ],
    ids=source_of,
)
def test_errors_name_the_cause(case, message):
    with pytest.raises(OperatorError, match=message):
        samples_of(case, INPUTS)
