"""Actors give the bytes that this process would, however many there are."""

import contextlib
import importlib
import os
import threading
import time

import numpy as np
import pytest
import ray
from hypothesis import given, settings
from hypothesis import strategies as st

from raydali import SampleError, fn, pipeline_def
from raydali.actors.faults import ActorError
from raydali.actors.options import LoaderOptions
from raydali.errors import ArgumentError
from raydali.loading.loader import Loader
from raydali.order.ordering import Ordering
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from support import images
from support.clusters import actor_pids, shared_ray  # noqa: F401
from support.loading import Stream, augmented, by_step, digest, numbered, undisturbed

pytestmark = pytest.mark.usefixtures("shared_ray")


class SchedulesBySeed(dict):
    """Lets one set of actors serve all of a property test's examples."""

    def request(self, step):
        return self[step.seed].request(step)

    def after(self, step):
        return self[step.seed].after(step)


def test_same_bytes_with_any_actors_and_threads(image_folder):
    program, schedules = program_of(augmented(image_folder)), SchedulesBySeed()
    variants = [(0, 1, 1), (0, 5, None), (1, 3, None), (3, 2, 40)]

    @settings(max_examples=40)
    @given(
        size=st.integers(1, 24),
        world_size=st.integers(1, 4),
        batch_size=st.integers(1, 6),
        last_batch=st.sampled_from(["pad", "partial", "drop"]),
        data=st.data(),
    )
    def check(size, world_size, batch_size, last_batch, data):
        if last_batch == "drop":
            size = max(size, world_size * batch_size)
        rank, seed = data.draw(st.integers(0, world_size - 1)), len(schedules)
        schedules[seed] = rank_schedule(Ordering(size, True), rank, world_size, batch_size, last_batch)
        step = Step(seed, data.draw(st.integers(0, 3)))
        for _ in range(data.draw(st.integers(1, 8))):
            assert len({digest(loader.fetch(step)[1]) for loader in loaders}) == 1
            step = schedules.after(step)

    with contextlib.ExitStack() as stack:
        loaders = []
        for actors, threads, prefetch in variants:
            options = LoaderOptions(actors, threads=threads, prefetch=prefetch)
            loaders.append(Loader(program, schedules, None, options))
            stack.callback(loaders[-1].close)
        assert len(set(actor_pids(loaders[-1]))) == 3
        check()


def test_batches_are_the_callers(image_folder):
    pipeline = augmented(image_folder, side=256)  # Large enough to go through the receiver's threads.
    with Stream(pipeline) as stream:
        kept = [next(stream) for _ in range(8)]
        stats = stream.loader.stats()
    assert [digest(outputs) for outputs in kept] == undisturbed(pipeline, 8)
    assert all(batch.data.flags.writeable for batch in kept[0])
    assert (stats["transport"], stats["images"]["cpu"]) == ("object_store", 32)
    assert stats["bytes"]["object_store"] == sum(batch.data.nbytes for outputs in kept for batch in outputs)


def test_an_actor_lives_where_its_trainer_does(tmp_path, monkeypatch):
    (tmp_path / "offset.txt").write_text("40")
    (tmp_path / "users_own_module.py").write_text(
        "import os, numpy\n"
        "def batch(step):\n"
        "    assert os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] == 'false'\n"
        "    with open('offset.txt') as file:\n"
        "        return numpy.full((2, 1), int(file.read()) + int(os.environ['LATE']) + step)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LATE", "2")
    pipeline = by_step(importlib.import_module("users_own_module").batch)
    with Stream(pipeline) as stream:
        assert stream.numbers(2) == [42, 43]
    (tmp_path / "users_own_module.py").unlink()
    with Stream(pipeline) as stream, pytest.raises(ActorError, match="No module named 'users_own_module'"):
        next(stream)


def test_exceptions_arrive_at_their_own_step_with_their_traceback():
    class NeedsTwoError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def brittle(step):
        if step == 3:
            raise KeyError("no such label")
        if step == 5:
            raise NeedsTwoError("this", "that")
        return numbered(step)

    with Stream(by_step(brittle)) as stream:
        assert stream.numbers(3) == [0, 1, 2]
        with pytest.raises(KeyError, match="no such label") as raised:
            next(stream)
        assert "in brittle" in str(raised.value.__cause__)
        assert stream.numbers(1) == [4]
        with pytest.raises(RuntimeError, match=r"(?s)in brittle.*NeedsTwoError: this and that"):
            next(stream)
        assert stream.numbers(2) == [6, 7]


def test_a_bad_sample_is_named(tmp_path):
    paths = images.write_files(tmp_path / "class", [images.encode(images.picture(40, 40)), b"not an image"])
    with Stream(augmented(tmp_path)) as stream, pytest.raises(SampleError) as raised:
        next(stream)
    assert (raised.value.name, raised.value.index) == (paths[1], 1)


def test_flight_is_bounded_and_scaling_changes_nothing(tmp_path):
    def logged(step):
        (tmp_path / str(step)).touch()
        return numbered(step)

    with Stream(by_step(logged), actors=0, prefetch=5) as stream:
        for actors in (0, 1, 0):
            stream.loader.scale(actors)
            first = stream.step.delivered // 2
            assert stream.numbers(20) == list(range(first, first + 20))
            time.sleep(0.2)
            assert max(map(int, os.listdir(tmp_path))) < first + 20 + 5
            assert len(stream.loader.actor_handles) == actors


def test_small_batches_share_a_call(monkeypatch):
    answers, get = [], ray.get
    monkeypatch.setattr(ray, "get", lambda *args, **kwargs: answers.append(1) or get(*args, **kwargs))
    with Stream(by_step(numbered)) as stream:
        assert stream.numbers(600) == list(range(600))
    assert len(answers) < 400


def test_a_slow_actor_is_given_little(tmp_path):
    def uneven(step):
        time.sleep(0.5 if (tmp_path / str(os.getpid())).exists() else 0.01)
        return np.full((2, 2), [step, os.getpid()])

    with Stream(by_step(uneven), actors=2) as stream:
        slow, _ = actor_pids(stream.loader)
        stream.numbers(20)
        (tmp_path / str(slow)).touch()
        steps, makers = np.array([next(stream)[0].data[:2] for _ in range(150)]).T
    assert steps.tolist() == list(range(20, 170))
    assert (makers == slow).sum() < 15


def test_an_iterable_source_is_read_in_order_and_again_by_a_new_actor():
    def counting():
        for step in range(10**6):
            time.sleep(0.002 * (step % 3))
            yield numbered(step)

    with Stream(by_step(counting)) as stream:
        assert stream.numbers(60) == list(range(60))
        with pytest.raises(ArgumentError, match="iterable source"):
            stream.loader.scale(2)
        ray.kill(*stream.loader.actor_handles)
        assert stream.numbers(200) == list(range(60, 260))


def test_what_cannot_reach_an_actor_is_refused():
    lock = threading.Lock()

    @pipeline_def(batch_size=2)
    def locked():
        return fn.external_source(lambda step: numbered(lock.locked()))

    with pytest.raises(ArgumentError, match=r"cannot be pickled.*lock.*actors=0"):
        Stream(locked())
    for options, message in ({"num_cores": 2}, "num_cores"), ({"num_gpus": 1}, "no GPU operator"):
        with pytest.raises(ArgumentError, match=message):
            Stream(by_step(numbered), placement="cluster", actor_options=options)
