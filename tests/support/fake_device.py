"""A device that queues work as a GPU does, with seeded delays and failures, and operators to go with it."""

import random
import threading
import time
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch
from raydali.engine.device import Host
from raydali.errors import BadRowsError, DeviceError
from raydali.graph.functions import function_of
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.readers.reader import Reader
from raydali.sources.source import Source


class FakeDevice(Host):
    """Each wait for one of its lanes takes a while, and fails with the chance `failures`."""

    lanes = 3

    def __init__(self, seed=0, delay=0.002, failures=0.0):
        self._random, self._delay, self._failures = random.Random(seed), delay, failures
        self._lock = threading.Lock()
        self.taken = self.most_taken = 0

    def take_lane(self):
        with self._lock:
            self.taken += 1
            self.most_taken = max(self.most_taken, self.taken)
        return self

    def give_back(self, lane):
        with self._lock:
            self.taken -= 1

    def wait(self):
        time.sleep(self._random.random() * self._delay)
        if self._random.random() < self._failures:
            raise DeviceError("the device fell over")


class Script:
    """What the operators do to each sample, and what they have been seen to do.

    Attributes:
        calls: By stage, the samples of each call.
        threads: By stage, the kinds of thread that it ran on.
    """

    def __init__(self, seed=0, delays=None, width=1, missing=(), broken=(), irregular=(), corrupt=()):
        self._random, self.delays, self.width = random.Random(seed), delays or {}, width
        self.missing, self.broken, self.irregular, self.corrupt = missing, broken, irregular, corrupt
        self.calls = {stage: [] for stage in ("read", "decode", "draw", "parameter")}
        self.threads = {stage: set() for stage in self.calls}

    def note(self, stage, samples):
        self.calls[stage].append(np.asarray(samples).tolist())
        self.threads[stage].add(threading.current_thread().name.partition("_")[0])
        time.sleep(self._random.random() * self.delays.get(stage, 0))

    def count(self, stage):
        return sum(map(len, self.calls[stage]))


def _refuse(samples, bad, reason):
    if rows := np.flatnonzero(np.isin(samples, list(bad))).tolist():
        raise BadRowsError(dict.fromkeys(rows, reason))


class _Numbers(Source):
    def __init__(self, script):
        self._script = script

    def __len__(self):
        return 10_000

    def read(self, indices, allocate):
        self._script.note("read", indices)
        _refuse(indices, self._script.missing, "it is missing")
        return (Batch.from_dense(indices[:, None].repeat(self._script.width, axis=1)),)

    def describe(self, index):
        return f"number {index}"

    def fingerprint(self):
        return "numbers"


class _Scripted(Op):
    _: KW_ONLY
    script: Script


class _Read(Reader, _Scripted, name="_test.read"):
    def open(self):
        return _Numbers(self.script)


class _Decode(_Scripted, name="_test.decode"):
    data: DataNode

    decodes = True

    def run(self, context):
        batch = context.input(self.data)
        self.script.note("decode", batch.dense()[:, 0])
        return batch


class _Parameter(_Scripted, name="_test.parameter"):
    def run(self, context):
        self.script.note("parameter", context.request.positions)
        return Batch.from_dense(context.request.positions * 0)


class _Draw(_Scripted, name="_test.draw"):
    """Doubles each number. Like the GPU's decoder, it gives rubbish for some, and says so only later."""

    data: DataNode
    offset: DataNode

    def run(self, context):
        script, positions = self.script, context.request.positions
        samples = context.input(self.data).dense()[:, 0]
        script.note("draw", samples)
        if np.isin(samples, list(script.broken)).any():
            raise KeyError("a bug")
        is_judged = np.isin(positions, list(context.verdicts.suspects))
        _refuse(np.where(is_judged, samples, -1), script.corrupt, "it is corrupt")
        is_refused = np.isin(samples, [*script.irregular, *script.corrupt]) & ~is_judged
        context.verdicts.defer(positions[is_refused].tolist)
        return Batch.from_dense(np.where(is_refused, -1, 2 * samples + context.input(self.offset).data))


def doubled(script):
    """A node that holds twice each sample's number, after work in each of the stages."""
    data = function_of(_Decode)(function_of(_Read)(script=script), script=script, device="mixed")
    return function_of(_Draw)(data, function_of(_Parameter)(script=script), script=script)
