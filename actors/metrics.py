"""Publishes a loader's totals as Ray metrics, for the dashboard and Prometheus."""

import time
from collections.abc import Callable
from typing import Any

_PUBLISH_SECONDS = 1.0
_TAGS_AND_DESCRIPTIONS = {
    "batches": (None, "Batches delivered."),
    "samples": (None, "Samples delivered."),
    "actors_replaced": (None, "Actors that died or hung."),
    "images": ("route", "Images by decoder."),
    "clips": ("route", "Video clips by decoder."),
    "bytes": ("transport", "Bytes from actors."),
    "stage_seconds": ("stage", "Time spent on batches, by stage."),
    "stage_working_seconds": ("stage", "The part of that time which was not waiting."),
    "stage_awaited_seconds": ("stage", "Time for which the next batch was held up, by stage."),
    "trainer_seconds": ("state", "The trainer's time working and waiting for data."),
}


class Metrics:
    """One counter for each of the totals that `figures` gives."""

    def __init__(self, figures: Callable[[], dict[str, Any]]) -> None:
        from ray.util.metrics import Counter

        self._figures = figures
        self._published: dict[tuple[str, str], float] = {}
        self._published_at = 0.0
        self._counters = {
            name: (Counter(f"raydali_{name}", description, (tag,) if tag else None), tag)
            for name, (tag, description) in _TAGS_AND_DESCRIPTIONS.items()
        }

    def publish(self, at_once: bool = False) -> None:
        now = time.monotonic()
        if now - self._published_at < _PUBLISH_SECONDS and not at_once:
            return
        self._published_at = now
        for name, figure in self._figures().items():
            counter, tag = self._counters[name]
            for value, total in figure.items() if tag else [("", figure)]:
                if (added := total - self._published.get((name, value), 0)) > 0:
                    counter.inc(added, {tag: value} if tag else {})
                    self._published[name, value] = total
