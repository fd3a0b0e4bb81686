"""Actors that die or hang, and pools that change size, leave the stream as it would have been."""

import os
import random
import signal
import threading
import time

import numpy as np
import psutil
import pytest

from raydali.actors import supervisor
from raydali.actors.faults import ActorError
from support.clusters import actor_pids, shared_ray, still_running  # noqa: F401
from support.loading import Stream, augmented, by_step, numbered, undisturbed

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_kills_stops_and_scaling_change_no_byte(image_folder, device):
    pipeline, steps, seen, victims = augmented(image_folder, device), random.Random(3), [], []
    undisturbed(pipeline, 1)  # Fills the compilers' caches, which can take longer than this timeout.
    with Stream(pipeline, timeout=3) as stream:
        seen += stream.digests(steps.randrange(1, 30))
        for number in (signal.SIGKILL, signal.SIGSTOP):
            victims.append(psutil.Process(*actor_pids(stream.loader)))
            victims[-1].send_signal(number)
            while stream.loader.stats()["actors_replaced"] < len(victims):
                seen += stream.digests(1)
            seen += stream.digests(steps.randrange(1, 30))
        for actors in (3, 1):
            stream.loader.scale(actors)
            seen += stream.digests(steps.randrange(1, 30))
            pids = actor_pids(stream.loader)
            assert len(pids) == actors
            victims += map(psutil.Process, pids)
            seen += stream.digests(steps.randrange(30, 60))
    assert seen == undisturbed(pipeline, len(seen))
    assert not still_running(victims, after=10)


def test_a_batch_that_kills_its_actors_is_an_error_at_its_own_step():
    def fatal(step):
        if step == 6:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.02)
        return numbered(step)

    with Stream(by_step(fatal)) as stream:
        assert stream.numbers(6) == list(range(6))
        with pytest.raises(ActorError, match=r"(?s)3 actors were lost on the batch at position 12.*died"):
            next(stream)


def test_a_batch_that_always_hangs_is_an_error(monkeypatch):
    monkeypatch.setattr(supervisor, "_COMPILE_SECONDS", 0)
    with (
        Stream(by_step(lambda step: time.sleep(600)), timeout=0.5) as stream,
        pytest.raises(ActorError, match=r"silent for 0\.5 s.*raise `timeout`"),
    ):
        next(stream)


def test_a_trainer_that_pauses_loses_no_actor():
    with Stream(by_step(numbered), timeout=2) as stream:
        stream.numbers(5)
        time.sleep(2.5)
        assert stream.numbers(200) == list(range(5, 205))
        assert stream.loader.stats()["actors_replaced"] == 0


def test_actors_that_die_as_they_start_give_the_cause():
    class Fatal:
        def __call__(self, step):
            return numbered(step)

        def __reduce__(self):
            return os._exit, (1,)

    with Stream(by_step(Fatal())) as stream, pytest.raises(ActorError, match=r"(?s)failed to start.*died"):
        next(stream)


def test_a_request_that_cannot_be_met_says_what_is_needed_and_free():
    options = {"num_cpus": 4096, "resources": {"tape_drive": 1}}
    with (
        Stream(by_step(numbered), placement="cluster", actor_options=options, timeout=2) as stream,
        pytest.raises(ActorError, match=r"needs 4096 CPU, 1 tape_drive .* \d+ of \d+ CPU, 0 of 0 tape_drive"),
    ):
        next(stream)


@pytest.mark.parametrize("ending", ["close", "scale"])
def test_an_actor_that_is_no_longer_needed_finishes_its_calls(ending, tmp_path, monkeypatch):
    """Ray can abort, with a long stack trace, in an actor that it kills between two calls."""
    monkeypatch.setattr(supervisor, "_FINISH_SECONDS", 60)

    def marking(step):
        (mark := tmp_path / f"{os.getpid()}-{step}").touch()
        time.sleep(0.2)
        mark.unlink()
        return np.full((2, 1), os.getpid())

    with Stream(by_step(marking), actors=2) as stream:
        pids, working = set(actor_pids(stream.loader)), set()
        while working != pids:
            working.update(stream.numbers(1))
        stream.numbers(4)
        if ending == "scale":
            stream.loader.scale(1)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_while_calls_finish_still_ends_the_actors(monkeypatch):
    def interrupt(members):
        raise KeyboardInterrupt

    before = set(threading.enumerate())
    large = by_step(lambda _: np.full((2, 100_000), os.getpid()))  # For the receiver's threads to copy.
    with pytest.raises(KeyboardInterrupt), Stream(large) as stream:
        actor = psutil.Process(*stream.numbers(1))
        monkeypatch.setattr(supervisor, "_let_finish", interrupt)
    assert actor.pid != os.getpid()
    assert psutil.wait_procs([actor], timeout=30) == ([actor], [])
    assert not [thread for thread in set(threading.enumerate()) - before if "receiver" in thread.name]
