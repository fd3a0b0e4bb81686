"""A loader that is collected closes itself, whatever the collector has interrupted."""

import sys
from types import SimpleNamespace

import pytest

from raydali.loading import closing
from support.programs import run_python

PROGRAM = """
import gc, threading, time
import numpy as np
from raydali import fn, pipeline_def
from raydali.loading import closing

closing._PATIENCE_SECONDS = 0.2
gc.disable()
lock, prefetching = threading.Lock(), threading.Event()

def source(sample):
    if sample.iteration:
        prefetching.set()
        with lock:
            pass
    return np.zeros(1)

@pipeline_def(batch_size=1, device_id=None)
def define(source):
    return fn.external_source(source=source, batch=source is None, name="data")

def started(source):
    pipeline = define(source)
    pipeline.cycle = pipeline
    if source is None:
        pipeline.feed_input("data", [np.zeros(1)])
    pipeline.run()
    return pipeline

def readers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("raydali-read")]

{scene}
while readers():
    time.sleep(0.01)
"""
HOLDING_WHAT_A_READER_NEEDS = """
with lock:
    pipeline = started(source)
    prefetching.wait()
    del pipeline
    gc.collect()
    assert readers()
"""
INSIDE_THREADING = """
started({source})
assert readers()
with threading._shutdown_locks_lock:
    gc.collect()
"""


def test_collection_under_a_lock_that_a_reader_waits_for():
    run_python("-c", PROGRAM.format(scene=HOLDING_WHAT_A_READER_NEEDS))


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="threading has no such lock")
@pytest.mark.parametrize("source", ["source", "None"])
def test_collection_under_the_lock_that_joining_a_thread_needs(source):
    run_python("-c", PROGRAM.format(scene=INSIDE_THREADING.format(source=source)))


def test_collection_where_no_thread_can_start(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(closing, "_thread", SimpleNamespace(start_new_thread=refuse))
    owner, closed = set(), []
    closing.Closer(owner, lambda: closed.append(True))
    assert not closed
    del owner
    assert closed == [True]
