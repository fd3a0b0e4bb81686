"""The loader's threads make no context on a GPU that they do not use, and the user's keep their own GPU.

That takes two GPUs to see, so CUDA is a model here: selecting a GPU makes a context on it.
"""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from raydali.cuda import device
from raydali.cuda.device import on_gpu, release_with


class Cuda:
    def __init__(self):
        self.contexts, self._thread = set(), threading.local()

    def current(self):
        return getattr(self._thread, "gpu", None)

    def select(self, gpu):
        self.contexts.add(gpu)
        self._thread.gpu = gpu

    @contextmanager
    def selected(self, gpu):
        former = self.current() or 0
        self.select(gpu)
        yield
        self.select(former)


@pytest.fixture
def cuda(monkeypatch):
    model = Cuda()
    runtime = SimpleNamespace(setDevice=model.select, CUDARuntimeError=OSError)
    api = SimpleNamespace(Device=model.selected, runtime=runtime)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=api))
    monkeypatch.setattr(device, "_thread", threading.local())
    monkeypatch.setattr(device, "_thread_has_context", lambda: model.current() is not None)
    return model


def on_new_thread(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def visit(cuda, gpu, after=None):
    """The current GPU inside a block and after it."""
    if after is not None:
        cuda.select(after)
    with on_gpu(gpu):
        inside = cuda.current()
    return inside, cuda.current()


def test_a_new_thread_leaves_gpu_0_alone(cuda):
    assert on_new_thread(visit, cuda, 3) == (3, 3)
    assert cuda.contexts == {3}


@pytest.mark.parametrize("chosen", [0, 1])
def test_a_thread_that_chose_a_gpu_gets_it_back(cuda, chosen):
    assert on_new_thread(visit, cuda, 3, chosen) == (3, chosen)


def test_the_main_thread_keeps_its_default_gpu(cuda):
    assert visit(cuda, 3) == (3, 0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_memory_is_released_on_its_gpu_and_not_by_a_forked_child(cuda):
    owners, released = [Cuda()], []
    release_with(owners[0], 3, lambda: released.append(cuda.current()))
    if not (child := os.fork()):
        owners.clear()
        os._exit(len(released))
    assert os.waitpid(child, 0)[1] == 0
    assert released == []
    on_new_thread(owners.clear)
    assert (released, cuda.contexts) == ([3], {3})


@pytest.mark.gpu
def test_the_driver_knows_whether_a_thread_has_a_context():
    def before_and_inside():
        before = device._thread_has_context()
        with on_gpu(0):
            return before, device._thread_has_context()

    assert on_new_thread(before_and_inside) == (False, True)
