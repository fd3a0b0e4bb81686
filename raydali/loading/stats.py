"""What a loader has done, where its time went, and what would speed it up."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from raydali.counters import TIMES, share_of

SUMMED = ("stage_seconds", "stage_working_seconds", "stage_awaited_seconds", "images", "clips", "bytes")
"""The figures whose entries add up over loaders, and over time."""
_ROUTES = ("gpu", "gpu_progressive", "gpu_png", "nvjpeg", "cpu")
_STARVED = 0.05


class Tally:
    """Adds up the counters of delivered batches.

    The first batch is counted but not timed, since starting and compiling would hide everything else.
    """

    def __init__(self) -> None:
        self.totals: dict[str, float] = Counter()  # type: ignore[assignment]
        self._delivered_at: float | None = None
        self._group: Mapping[str, float] = {}
        self._rows = self._rows_delivered = self._rows_counted = 0

    def begin_group(self, counters: Mapping[str, float], rows: int) -> None:
        """Takes what a group of so many rows has counted, which is added as they are delivered."""
        self._catch_up()
        is_timed = self._delivered_at is not None
        self._group = {name: n for name, n in counters.items() if is_timed or not name.startswith(TIMES)}
        self._rows, self._rows_delivered, self._rows_counted = rows, 0, 0

    def add(self, rows: int, asked_at: float, is_behind: bool) -> None:
        """Counts a batch. If the trainer's GPU `is_behind` its Python, the wait for it cost nothing."""
        now, totals = time.perf_counter(), self.totals
        self._rows_delivered += rows
        totals["samples"] += rows
        totals["batches"] += 1
        if self._delivered_at is None:
            totals["trainer.starting"] = now - asked_at
        else:
            totals["trainer.working"] += asked_at - self._delivered_at
            totals["trainer.working" if is_behind else "trainer.waiting"] += now - asked_at
        self._delivered_at = now

    def figures(self) -> dict[str, Any]:
        """The running totals, each a number or a dictionary of numbers."""
        self._catch_up()
        totals = self.totals
        trainer = {state: float(totals[f"trainer.{state}"]) for state in ("starting", "working", "waiting")}
        stages, working, awaited = map(self._by_stage, TIMES)
        return {
            "batches": int(totals["batches"]),
            "samples": int(totals["samples"]),
            "trainer_seconds": trainer,
            "stage_seconds": stages,
            # The processor's clock can be the coarser one.
            "stage_working_seconds": {name: min(working.get(name, 0.0), stages[name]) for name in stages},
            "stage_awaited_seconds": awaited,
            "images": {route: int(totals[f"images.{route}"]) for route in _ROUTES},
            "clips": {route: int(totals[f"clips.{route}"]) for route in ("nvdec", "cpu")},
            "bytes": {way: int(totals[f"bytes.{way}"]) for way in ("ipc", "object_store")},
            "actors_replaced": int(totals["actors_replaced"]),
        }

    def report(self, transport: str, actors: int, on_gpu: bool) -> dict[str, Any]:
        report = {**self.figures(), "transport": transport, "actors": actors}
        return {**report, "bottleneck": bottleneck(report, on_gpu)}

    def _catch_up(self) -> None:
        if rows := range(self._rows_counted, self._rows_delivered):
            self._rows_counted = rows.stop
            for name, amount in share_of(self._group, rows, self._rows).items():
                self.totals[name] += amount

    def _by_stage(self, prefix: str) -> dict[str, float]:
        stages = {name.removeprefix(prefix): n for name, n in self.totals.items() if name.startswith(prefix)}
        whole = stages.pop("total", 0.0)
        timed = sum(seconds for stage, seconds in stages.items() if stage != "receive")
        return {**stages, "other": max(whole - timed, 0.0)}


def bottleneck(report: Mapping[str, Any], on_gpu: bool) -> str:
    """One sentence on what limits the rate, and what to change."""
    if report["batches"] < 2:
        return "Too few batches have been delivered to tell."
    trainer, stages, images = report["trainer_seconds"], report["stage_awaited_seconds"], report["images"]
    elapsed = trainer["waiting"] + trainer["working"]
    share = trainer["waiting"] / elapsed
    if share < _STARVED:
        return f"The trainer is the bottleneck: it waits for data {share:.0%} of the time, so change nothing."
    stage = max(stages, key=stages.get)
    more_cores = 'raise num_threads if cores are idle, or add actors with placement="cluster"'
    cpu_images = images["cpu"] / max(sum(images.values()), 1)
    if stage == "read":
        cause = "reading samples; put the data on faster storage, or raise actors to read more at once"
    elif stage == "receive":
        cause = "copying out of the object store; deliver a smaller dtype, or use a colocated GPU actor"
    elif stage == "search":
        cause = "random_bbox_crop's search for windows; lower its num_attempts, or raise actors"
    elif stage == "audio":
        cause = f"decoding sound and computing its features on the CPU; {more_cores}"
    elif stage == "video":
        cause = f"decoding video; store it smaller or with more key frames, or {more_cores}"
    elif stage == "user":
        cause = "your own Python: a python_function, a dataset or an external source; raise actors"
    elif on_gpu and stage in ("cpu_decode", "render") and cpu_images:
        cause = (
            f'the {cpu_images:.0%} of images that the CPU decodes; use device="mixed" and JPEG or PNG files, '
            "or raise num_threads"
        )
    elif stage == "gpu" and images["nvjpeg"] > images["gpu"]:
        cause = 'nvJPEG; use decoder="auto", which is faster'
    elif stage == "gpu":
        cause = 'the GPU\'s work on images; store smaller ones, or use other GPUs with placement="cluster"'
    elif stage == "other" or (on_gpu and stage == "parse"):
        cause = "operators' Python code, which runs on one core an actor; raise actors or the batch size"
    else:
        cause = f"decoding and resizing on the CPU; {more_cores}"
    return f"The trainer waits for data {share:.0%} of the time, mostly for {cause}."
