"""However steps are grouped, each gets the bytes that it would get alone."""

import contextlib

import numpy as np
import pytest

from raydali import SampleError, fn, pipeline_def, types
from raydali.engine.device import borrowed_lane, open_device
from raydali.engine.engine import Engine, Settings
from raydali.operators.values import move
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from support.images import encode, picture, write_files
from support.loading import digest
from support.running import compute

BAD, IRREGULAR = 9, 2


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    contents = [
        encode(picture(20 + seed, 50 - seed, seed), "PNG" if seed % 5 == 0 else "JPEG") for seed in range(14)
    ]
    contents[BAD] = contents[BAD][:-100]
    contents[IRREGULAR] = contents[IRREGULAR][:-2] + b"\x12\x34" * 40 + b"\xff\xd9"
    return write_files(tmp_path_factory.mktemp("files"), contents)


def resized(images):
    return fn.resize(images, size=(8, 8))


def in_branches(images):
    if fn.random.coin_flip():
        images = fn.flip(images)
    else:
        images = fn.brightness(images, brightness=fn.random.uniform(range=(0.5, 1)))
        images = fn.python_function(images, function=lambda image: image[::2])
    return images


def retyped(shapes):
    return np.array([shape[0] for shape in shapes], np.int32 if shapes[0][0] % 2 else np.float32)


def branch_on_a_function(images):
    if fn.python_function(images.shape(), function=lambda shape: shape[0] % 2):
        images = fn.flip(images)
    return images


TAILS = {
    "per sample": fn.flip,
    "of one size": lambda x: fn.crop_mirror_normalize(resized(x), mean=fn.random.uniform(range=(0, 9))),
    "whole batch": fn.pad,
    "mixed, then per sample": lambda x: fn.flip(fn.mixup(resized(x), types.Constant(np.float32([1])))[0]),
    "function": lambda x: fn.python_function(x, function=lambda image: 255 - image),
    "function of shapes": lambda x: x + fn.python_function(x.shape(), function=lambda shape: shape[0]),
    "function, then per sample": lambda x: fn.flip(fn.python_function(x.cpu(), function=np.copy).gpu()),
    "a type for each step": lambda x: (
        x + fn.python_function(x.shape(), function=retyped, batch_processing=True)
    ),
    "branch on a function": branch_on_a_function,
    "read twice": lambda x: fn.cat(x, fn.pad(x, axes=[2], align=3), axis=2),
    "branches": in_branches,
    "sequences": lambda x: fn.pad(fn.random_resized_crop(fn.stack(x, fn.flip(x), axis_name="F"), size=6)),
    "sequences, normalised": lambda x: fn.crop_mirror_normalize(
        fn.stack(x, fn.flip(x), axis_name="F"), mean=fn.random.uniform(range=(0, 9)), output_layout="CFHW"
    ),
}


def outcomes(files, device, tail, replace):
    """Each step of an epoch, as a digest or an error: computed together, and computed alone."""

    @pipeline_def(batch_size=4, enable_conditionals=True)
    def cropping():
        encoded, labels = fn.readers.file(files=files)
        return TAILS[tail](fn.decoders.image_random_crop(encoded, device=device)), labels

    program, gpu = program_of(cropping()), 0 if device == "gpu" else None
    schedule = rank_schedule(program.ordering(), 0, 1, 4, "partial")
    requests = [schedule.request(Step(0, 0, delivered)) for delivered in range(0, len(files), 4)]
    settings = Settings(2, schedule.ordering if replace else None)
    with contextlib.closing(Engine(program, open_device(gpu), settings)) as engine:
        engine.want(group := engine.submit(0, requests))
        result = group.future.result()
        with borrowed_lane(engine.device):
            together = [
                result.errors.get(step)
                or digest([move(result.batch(number, step), False) for number in range(2)])
                for step in range(len(requests))
            ]
    # Given its substitutes from the start, a step has nothing to mend.
    alone = [
        None if step in result.errors else digest(compute(program, request, gpu).outputs)
        for step, request in enumerate(group.requests)
    ]
    return together, alone, result


@pytest.mark.parametrize("tail", TAILS)
def test_steps_computed_together_equal_steps_computed_alone(files, device, tail, caplog):
    together, alone, result = outcomes(files, device, tail, replace=True)
    assert together == alone
    assert {step: list(rows) for step, rows in result.replaced.items()} == {BAD // 4: [BAD % 4]}
    assert "one by one" not in caplog.text


@pytest.mark.parametrize("tail", ["per sample", "whole batch", "function"])
def test_an_error_stays_with_its_own_step(files, device, tail):
    together, alone, _ = outcomes(files, device, tail, replace=False)
    assert isinstance(together[2], SampleError)
    assert (together.pop(2).name, alone.pop(2), together) == (files[BAD], None, alone)


def test_no_sound_image_is_decoded_twice(files, device):
    counters = outcomes(files, device, "of one size", replace=True)[2].counters
    assert sum(count for name, count in counters.items() if name.startswith("images.")) == len(files)
