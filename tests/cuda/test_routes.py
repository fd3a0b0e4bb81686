"""How the cores and the GPU share the decoding."""

import contextlib
import time
from dataclasses import replace

import numpy as np
import pytest

from raydali import fn, pipeline_def
from raydali.cpu.decode import decode
from raydali.cuda import routes
from raydali.cuda.routes import Route, decoded_ahead, routed, routes_of
from raydali.engine.device import borrowed_lane, open_device
from raydali.engine.engine import Engine, Settings
from raydali.operators.values import move
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from raydali.sources.storage.ragged import host_bytes
from support.decoding import opened
from support.images import encode, picture, write_files
from support.loading import digest
from support.running import compute

KINDS = [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("WEBP", {})]
FILES = [encode(picture(20 + 3 * n, 40, n), KINDS[n % 4][0], **KINDS[n % 4][1]) for n in range(16)]


def images_of(files):
    return replace(opened(files), decoder="auto")


def test_each_kind_has_its_route_and_huge_files_stay_on_the_cores():
    huge = [encode(np.zeros((2049, 2048, 3), np.uint8), kind, **options) for kind, options in KINDS[:3]]
    usual = [Route.GPU, Route.GPU_PROGRESSIVE, Route.GPU_PNG, Route.CPU]
    assert routes_of(images_of(FILES[:4] + huge)).tolist() == [*usual, Route.GPU, Route.CPU, Route.CPU]
    assert not routes_of(opened(FILES)).any()


@pytest.mark.parametrize("turns", [0, 1, 3, 100])
def test_the_cores_take_the_largest_files_for_as_long_as_they_may(turns, monkeypatch):
    monkeypatch.setattr(routes, "_TURN_BYTES", 1)
    asked = []
    images = decoded_ahead(
        routed(images_of(FILES), host_bytes),
        host_bytes,
        lambda size: asked.append(size) or len(asked) <= turns,
    )
    serial = sorted((row for row in range(16) if row % 4 in (1, 2)), key=lambda row: -len(FILES[row]))
    found = {int(row): it.sample(row) for it in images.pixels for row in np.flatnonzero(it.shapes[:, 0])}
    assert list(found) == [3, 7, 11, 15, *serial[:turns]]
    assert np.flatnonzero(images.routes == Route.CPU).tolist() == sorted(found)
    assert all(np.array_equal(pixels, decode(images, row)) for row, pixels in found.items())
    assert asked == [sum(found[row].size for row in serial[:turn]) for turn in range(len(asked))]


@pytest.mark.gpu
def test_a_group_that_waits_is_decoded_by_the_cores_to_the_same_bytes(tmp_path, monkeypatch):
    files, decoded, host_pixels = write_files(tmp_path, FILES), [], routes.host_pixels

    @pipeline_def(batch_size=len(files))
    def cropping():
        return fn.decoders.image_random_crop(fn.readers.file(files=files)[0], device="mixed")

    program = program_of(cropping())
    request = rank_schedule(program.ordering(), 0, 1, len(files)).request(Step(0, 0))
    at_once = compute(program, request, 0)
    monkeypatch.setattr(routes, "_TURN_BYTES", 1)
    monkeypatch.setattr(routes, "host_pixels", lambda *given: decoded.extend(given[1]) or host_pixels(*given))
    with contextlib.closing(Engine(program, open_device(0), Settings(2))) as engine:
        group = engine.submit(0, [request])
        while len(decoded) < 12:
            time.sleep(0.01)
        engine.want(group)
        result = group.future.result()
        with borrowed_lane(engine.device):
            assert digest([move(result.batch(0, 0), False)]) == digest(at_once.outputs)
    names = [f"images.{route.name.lower()}" for route in Route]
    assert [at_once.counters[name] for name in names] == [4, 4, 4, 4]
    assert [result.counters.get(name, 0) for name in names] == [12, 4, 0, 0]
