"""Computes batches in four stages: READ, PREPARE, LAUNCH and FINISH."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import InvalidStateError
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from raydali import counters
from raydali.batch import Array, offsets_of
from raydali.cpu.buffers import HostBuffers
from raydali.cpu.threads import Workers
from raydali.engine.cut import Phase
from raydali.engine.device import Device, borrowed_lane
from raydali.engine.group import Group, Job
from raydali.engine.parameters import Parameters
from raydali.engine.passes import Course, Pass
from raydali.engine.program import Program
from raydali.engine.results import Piece
from raydali.engine.scheduler import QUEUE_BYTES, Scheduler, Stage
from raydali.fusion.clips import Clips
from raydali.fusion.plan import ImagePlan
from raydali.fusion.verdicts import Verdicts
from raydali.operators.context import Context
from raydali.operators.generators import Generators
from raydali.operators.values import Value, realise
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request, merged
from raydali.sources.storage.patience import Patience

_READ_THREADS = 8  # They mostly wait for storage.
_PREPARE_THREADS = 3  # Each feeds one pass's samples to the cores, which one slow sample then cannot idle.


@dataclass(frozen=True)
class Settings:
    """How an engine works.

    Attributes:
        threads: The cores that it may keep busy.
        substitutes: The order from which a bad sample's stand-in is drawn, or None to raise instead.
        beside_trainer: Whether the trainer runs in this process.
        finishes: Whether images are normalised and converted here, or left as uint8 for the receiver.
        queue_bytes: The most that READ and PREPARE each hold for the next stage.
        timeout: The seconds for which a store's outage is waited out.
    """

    threads: int = 1
    substitutes: Ordering | None = None
    beside_trainer: bool = False
    finishes: bool = True
    queue_bytes: int = QUEUE_BYTES
    timeout: float = Patience.seconds


class Engine:
    """Runs a program on a device. It has no cursor: a batch is a pure function of its request.

    Attributes:
        generators: Lends the global random generators to users' code.
    """

    def __init__(self, program: Program, device: Device, settings: Settings) -> None:
        self._program, self.device, self._settings = program, device, settings
        self._course, self._ordinals = Course(program.graph, bool(device.lanes)), program.graph.ordinals()
        self._parameters, self._workers = Parameters(self._course), Workers(settings.threads)
        self._buffers, self.generators = HostBuffers(), Generators(settings.beside_trainer)
        self._patience = Patience(settings.timeout)
        is_serial = program.reads_in_order or any(reader.needs_one_thread for reader in program.readers)
        readers, budget = 1 if is_serial else _READ_THREADS, settings.queue_bytes
        on_host = not device.lanes  # Then PREPARE writes the outputs.

        def stage(name: str, work: Callable[[Job], None], **rules: Any) -> Stage:
            return Stage(name, partial(self._work, name, work), **rules)

        self._scheduler = Scheduler(
            [
                stage("read", self._read, threads=readers, budget=budget),
                stage("prepare", self._prepare, threads=_PREPARE_THREADS, budget=budget, needs_room=on_host),
                stage("launch", self._launch, most_jobs=device.lanes or 1, needs_room=True),
                Stage("finish", self._finish),
            ]
        )

    def submit(self, serial: int, requests: Sequence[Request]) -> Group:
        """Starts on consecutive steps of one seed and epoch. Those with a lower `serial` go first."""
        group = Group(serial, requests, len(self._program.graph.outputs))
        self._parameters.expect(job := Job(group, range(len(requests))))
        self._scheduler.add(job)
        return group

    def want(self, group: Group, room: Array | None = None) -> None:
        """Lets a group's outputs be written: those on the GPU to the bytes `room`, as far as they fit."""
        group.room, group.is_wanted = room, True
        self._scheduler.update()

    def drop(self, group: Group) -> None:
        group.future.cancel()
        self._scheduler.update()

    def close(self) -> None:
        self._patience.end()
        unfinished = self._scheduler.close(self.generators.close)
        self._workers.close()
        self._buffers.close()
        try:
            self.device.close()
        finally:
            for job in unfinished:
                job.let_go()
                job.group.future.cancel()

    def _read(self, job: Job) -> None:
        context = self._context(merged(job.requests), job.group)
        job.work = Pass(self._course, job.requests, context)
        # An external source may make arrays on the GPU.
        with borrowed_lane(self.device) if self._program.external_sources else nullcontext():
            self._run(job, Phase.READ)

    def _prepare(self, job: Job) -> None:
        self._run(job, Phase.PREPARE)

    def _launch(self, job: Job) -> None:
        assert job.work is not None
        job.lane = self.device.take_lane()
        with job.lane.in_use(wait=False):
            self._parameters.provide(job, self._context)
            job.work.whole.outer = job.parameters
            self._run(job, Phase.LAUNCH)

    def _finish(self, job: Job) -> int:
        group = job.group
        with suppress(InvalidStateError):  # The group has been dropped.
            try:
                with self.device.current():
                    self._conclude(job)
            except Exception as error:
                group.future.set_exception(error)
            else:
                if group.is_done:
                    group.future.set_result(group.result)
        return 0

    def _conclude(self, job: Job) -> None:
        """Waits for the device's verdicts, keeps the outputs, and sends what failed round again."""
        group, failed = job.group, set[int]()

        def check(job: Job) -> None:
            assert job.work is not None and job.work.whole.verdicts is not None and job.lane is not None
            job.lane.wait()
            failed.update(job.work.whole.verdicts.failed())
            with job.lane.in_use(wait=job.is_repair):
                group.keep_outputs(job, job.work)

        self._work("finish", check, job)
        if job.lane is not None:
            if job.failure is not None:
                with suppress(RuntimeError):  # The job has failed already, and only its memory is at stake.
                    job.lane.wait()
            self.device.give_back(job.lane)
        by_rows = self._course.cut.mends_rows and self._settings.finishes
        jobs = group.follow_up(job, failed, self._settings.substitutes, by_rows)
        self._account(job, jobs)
        job.let_go()
        for next_job in jobs:
            self._scheduler.add(next_job)

    def _work(self, stage: str, work: Callable[[Job], None], job: Job) -> int:
        """Does a stage's work on a job that has not failed. A failure travels with the job, to FINISH."""
        if job.failure is not None:
            return 0
        result, start, held = job.group.result, time.perf_counter(), 0
        with counters.collecting() as job.totals[stage], counters.timed("total"):
            try:
                with self._workers.in_use(), self._patience.in_use(), self.device.current():
                    work(job)
                if job.work is not None and job.lane is None:  # Later on, lanes bound it and not bytes.
                    held = job.work.held_bytes()
                    result.queued_bytes = max(result.queued_bytes, held)
            except BaseException as error:  # Even SystemExit, from a user's function, is raised at its step.
                job.failure = error
        result.seconds += time.perf_counter() - start
        return held

    def _run(self, job: Job, phase: Phase) -> None:
        assert job.work is not None
        job.work.run(phase, job.lane.wait if job.lane else lambda: None)
        # Which side finishes an image must not depend on the other steps of its group.
        job.work.write(phase, not self._settings.finishes, partial(self._write, job))

    def _write(self, job: Job, value: Value, first: int, sizes: tuple[int, ...]) -> Piece:
        """An output in memory of its own, since a value may share a constant's or the user's array."""
        finish = None
        if not self._settings.finishes and isinstance(value, ImagePlan | Clips) and value.dtype.itemsize > 1:
            bare = value.without_finish()
            if bare is not None and value.finish is not None:
                finish, value = (value.finish, value.layout), bare
        count = int(offsets_of(value.shapes)[-1])
        room: Array
        if not value.on_gpu:
            room = self._buffers.empty(count, value.dtype)
        elif job.is_repair or (room := job.group.take_room(count, value.dtype)) is None:
            room = self.device.empty(count, value.dtype)
        return Piece(realise(value, room), first, sizes, finish)

    def _account(self, job: Job, next_jobs: list[Job]) -> None:
        result = job.group.result
        redone = sum(other.size for other in next_jobs if other.rows is None or job.rows is not None)
        waits = self._scheduler.take_waits()
        for stage, totals in job.totals.items():
            counters.add_stage(result.counters, totals, waits.get(stage, 0), 1 - redone / job.size)
        if job.work is not None:
            result.digests |= job.work.whole.digests
            result.largest_bytes = max(result.largest_bytes, job.work.largest)

    def _context(self, request: Request, group: Group | None = None) -> Context:
        program = self._program
        return Context(
            request,
            request.seed if program.graph.seed is None else program.graph.seed,
            self._ordinals,
            program.sources,
            self.device.is_gpu,
            self.device.host_bytes,
            program.unpaired,
            self.generators,
            replaces=self._settings.substitutes is not None,
            attempts={} if group is None else group.attempts.copy(),
            verdicts=Verdicts(() if group is None else group.suspects.copy()),
            may_work_ahead=partial(_may_work_ahead, group, self._settings.queue_bytes // 2),
            video_engines=self.device.video_engines,
        )


def _may_work_ahead(group: Group | None, most_bytes: int, size: int) -> bool:
    return group is not None and not (group.is_wanted or group.is_dropped) and size < most_bytes
