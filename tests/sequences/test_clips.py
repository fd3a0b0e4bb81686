"""Pending sequences in the engine."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from raydali import SampleError, fn, pipeline_def
from raydali.engine.device import open_device
from raydali.engine.engine import Engine, Settings
from raydali.fusion.clips import Clips, with_finish
from raydali.fusion.plan import ImagePlan
from raydali.graph.functions import function_of
from raydali.operators.decoders import Image
from raydali.operators.selection import Selection
from raydali.operators.values import realise
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from support.images import encode, picture, write_files
from support.running import compute

BAD = 2


class Still(Image):
    """Decodes each file as a clip that shows it once more than its position says."""

    canonical_name = "_still"

    def run(self, context):
        images, lengths = super().run(context).source, context.request.positions % 4 + 1
        rows = np.arange(len(lengths)).repeat(lengths)
        files = Selection(images.files, rows, False).render()
        tables = {name: getattr(images, name)[rows] for name in ("headers", "shapes", "positions")}
        return Clips(ImagePlan.of(replace(images, files=files, **tables), False), lengths)


def first_step(contents, folder, tail):
    files = write_files(folder, contents)

    @pipeline_def(batch_size=4)
    def clips():
        return tail(function_of(Still)(fn.readers.file(files=files)[0]))

    program = program_of(clips())
    schedule = rank_schedule(program.ordering(), 0, 1, 4)
    return program, schedule.request(Step(0, 0)), files


def normalised(clips):
    resized = fn.random_resized_crop(clips, size=9)
    return fn.crop_mirror_normalize(resized, mean=fn.random.uniform(range=(0, 9)), output_layout="CFHW")


@pytest.fixture
def contents():
    return [encode(picture(40 + seed, 50, seed), "JPEG") for seed in range(4)]


@pytest.mark.parametrize("tail", [normalised, lambda clips: fn.resize(fn.flip(clips), size=9)])
def test_a_frame_that_fails_is_its_clips_failure(contents, tmp_path, tail):
    contents[BAD] = contents[BAD][:-100]
    program, request, files = first_step(contents, tmp_path, tail)
    with pytest.raises(SampleError) as raised:
        compute(program, request)
    assert raised.value.name == files[BAD]
    assert list(compute(program, request, settings=Settings(1, program.ordering())).replaced) == [BAD]


def test_clips_that_the_receiver_finishes_travel_as_bytes(contents, tmp_path):
    program, request, _ = first_step(contents, tmp_path, normalised)
    with contextlib.closing(Engine(program, open_device(None), Settings(finishes=False))) as engine:
        engine.want(group := engine.submit(0, [request]))
        ((piece,),) = group.future.result().pieces
    assert (piece.batch.dtype, piece.batch.layout) == (np.uint8, "FHWC")
    finished, (expected,) = (
        realise(with_finish(piece.batch, *piece.finish)),
        compute(program, request).outputs,
    )
    assert (finished.layout, finished.shapes.tolist()) == ("CFHW", expected.shapes.tolist())
    np.testing.assert_array_equal(finished.data, expected.data)
