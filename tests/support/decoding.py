"""Decodes files through the engine, keeping the result's counters and replacements."""

import numpy as np
from PIL import Image, ImageOps

from raydali import fn, pipeline_def
from raydali.engine.executor import Executor, Settings
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from support.running import ToHost


def decode(paths, gpu=0, operator=fn.decoders.image, replace=False, memory=None, **arguments):
    """The decoded images, and the result that they came in."""

    @pipeline_def(batch_size=len(paths))
    def decoding():
        return operator(fn.readers.file(files=paths)[0], device="mixed", **arguments)

    program = program_of(decoding())
    ordering = program.ordering()
    settings = Settings(2, substitutes=ordering if replace else None, lane_memory_limit=memory)
    executor = Executor(program, gpu, settings)
    request = rank_schedule(ordering, 0, 1, len(paths)).request(Step(0, 0))
    result = executor.run(request, ToHost())
    executor.close()
    return [result.outputs[0].sample(row) for row in range(len(paths))], result


def libjpeg_turbo(path):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def assert_equal(ours, theirs):
    assert [
        row for row, (a, b) in enumerate(zip(ours, theirs, strict=True)) if not np.array_equal(a, b)
    ] == []


def load_nvjpeg(major, may_use_hardware):
    """Makes this process use that major version of nvJPEG, and returns its description."""
    from raydali.cuda.nvjpeg import library

    library.wanted_major = lambda: major
    if not may_use_hardware:
        library._BACK_ENDS = library._BACK_ENDS[1:]
    return library.version()
