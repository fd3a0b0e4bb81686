"""Decodes files through the engine, keeping the result's counters and replacements."""

import numpy as np
from PIL import Image, ImageOps

from raydali import fn, pipeline_def, types
from raydali.batch import Batch
from raydali.cpu import decode as decoding
from raydali.engine.engine import Settings
from raydali.errors import BadRowsError
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from support.running import compute


def decode(paths, gpu=0, operator=fn.decoders.image, replace=False, memory=None, **arguments):
    """The decoded images, and the result that they came in."""

    @pipeline_def(batch_size=len(paths))
    def graph():
        return operator(fn.readers.file(files=paths)[0], device="mixed", **arguments)

    program = program_of(graph())
    ordering = program.ordering()
    request = rank_schedule(ordering, 0, 1, len(paths)).request(Step(0, 0))
    result = compute(program, request, gpu, Settings(2, ordering if replace else None), memory)
    return [result.outputs[0].sample(row) for row in range(len(paths))], result


def opened(files, colour=types.RGB, dtype=np.uint8):
    batch = Batch.from_samples([np.frombuffer(file, np.uint8) for file in files])
    return decoding.open_images(batch, colour, True, "cpu", np.dtype(dtype))


def decode_bytes(file, colour=types.RGB, dtype=np.uint8):
    """One file's pixels, or why it is bad. It skips the engine, for tests of thousands of files."""
    try:
        return decoding.decode(opened([file], colour, dtype), 0)
    except BadRowsError as error:
        return error.reasons[0]


def shape_of(file, colour=types.RGB):
    """The shape that a file's header gives, or why it is bad."""
    try:
        return tuple(opened([file], colour).shapes[0].tolist())
    except BadRowsError as error:
        return error.reasons[0]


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
