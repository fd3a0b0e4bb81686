"""Moves jobs through stages, each on threads of its own and as far ahead as its bytes allow."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from raydali.engine.group import Job

QUEUE_BYTES = 512 << 20
"""The `budget` of READ, and that of PREPARE. LAUNCH and FINISH are bounded by the device's lanes instead."""


@dataclass(frozen=True)
class Stage:
    """One thing that is done to every job.

    Attributes:
        name: Names its threads.
        work: Returns the bytes that the job then holds. It must not raise.
        threads: How many jobs it works on at once.
        budget: The most bytes for the jobs that it has begun and the next stage has not. One job may pass it.
        most_jobs: The most jobs in this stage and all after it.
        needs_room: Whether it writes outputs, and so waits until the job is wanted.
    """

    name: str
    work: Callable[[Job], int]
    threads: int = 1
    budget: float = math.inf
    most_jobs: float = math.inf
    needs_room: bool = False


@dataclass(eq=False)
class _Entry:
    """A job, the stage that it waits for or is in, and the bytes that count against a stage for it."""

    job: Job
    stage: int = 0
    is_running: bool = False
    held: float = 0

    @property
    def charged_stage(self) -> int:
        return self.stage if self.is_running else self.stage - 1


class Scheduler:
    """Each stage takes the earliest job that waits for it. A dropped job skips all stages but the last."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = list(stages)
        self._threads = [
            ThreadPoolExecutor(it.threads, thread_name_prefix=f"raydali-{it.name}") for it in stages
        ]
        self._bytes_a_row = [math.inf] * len(stages)
        self._entries: list[_Entry] = []
        self._lock = threading.Lock()
        self._waits: dict[str, float] = {}
        self._awaited: tuple[str, float] | None = None

    def add(self, job: Job) -> None:
        with self._lock:
            if self._stages:
                self._entries.append(_Entry(job))
                self._entries.sort(key=lambda entry: entry.job.order)
                self._advance()

    def update(self) -> None:
        """Takes note of jobs that have come to be wanted, or dropped."""
        with self._lock:
            self._advance()

    def take_waits(self) -> dict[str, float]:
        """By stage, how long since the last call the earliest wanted job has been in it or queued for it."""
        with self._lock:
            self._observe()
            waits, self._waits = self._waits, {}
        return waits

    def close(self, interrupt: Callable[[], None]) -> list[Job]:
        """Starts no more work, interrupts and awaits what is in progress, and returns the unfinished jobs."""
        with self._lock:
            entries, self._entries, self._stages = self._entries, [], []
        interrupt()
        for threads in self._threads:
            threads.shutdown(cancel_futures=True)
        return [entry.job for entry in entries]

    def _advance(self) -> None:
        last = len(self._stages) - 1
        self._entries = [
            it for it in self._entries if it.is_running or it.stage == last or not it.job.group.is_dropped
        ]
        for number in range(last, -1, -1):  # A stage that starts a job makes room in the one before it.
            while entry := self._next_for(number):
                entry.is_running, entry.held = True, self._bytes_a_row[number] * entry.job.size
                self._threads[number].submit(self._run, self._stages[number], entry)
        self._observe()

    def _next_for(self, number: int) -> _Entry | None:
        stage, entries = self._stages[number], self._entries
        here = [entry for entry in entries if entry.stage == number]
        waiting = [
            it for it in here if not it.is_running and (it.job.group.is_wanted or not stage.needs_room)
        ]
        if not waiting or sum(entry.is_running for entry in here) == stage.threads:
            return None
        if sum(entry.charged_stage >= number for entry in entries) >= stage.most_jobs:
            return None
        held = sum(entry.held for entry in entries if entry.charged_stage == number)
        if not held or held + self._bytes_a_row[number] * waiting[0].job.size <= stage.budget:
            return waiting[0]
        # The jobs that fill the budget may stay until this one has been delivered.
        first = self._first_wanted()
        return first if first in waiting else None

    def _run(self, stage: Stage, entry: _Entry) -> None:
        held = stage.work(entry.job)
        with self._lock:
            if self._stages:
                if held or math.isinf(self._bytes_a_row[entry.stage]):  # A job that failed holds nothing.
                    self._bytes_a_row[entry.stage] = held / entry.job.size
                entry.stage, entry.is_running, entry.held = entry.stage + 1, False, held
                if entry.stage == len(self._stages):
                    self._entries.remove(entry)
                self._advance()

    def _first_wanted(self) -> _Entry | None:
        return next((entry for entry in self._entries if entry.job.group.is_wanted), None)

    def _observe(self) -> None:
        now, first = time.perf_counter(), self._first_wanted()
        if self._awaited is not None:
            name, since = self._awaited
            self._waits[name] = self._waits.get(name, 0) + now - since
        self._awaited = None if first is None else (self._stages[first.stage].name, now)
