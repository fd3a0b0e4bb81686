"""Publishes a loader's totals as Ray metrics, for the dashboard and Prometheus."""

import time

from raydali.loading.stats import Tally

_PUBLISH_SECONDS = 1.0
_TAGS_AND_DESCRIPTIONS = {
    "batches": (None, "Batches delivered."),
    "samples": (None, "Samples delivered."),
    "actors_replaced": (None, "Actors that died or hung."),
    "images": ("route", "Images by decoder."),
    "bytes": ("transport", "Bytes from actors."),
    "stage_seconds": ("stage", "Time spent on batches, by stage."),
    "stage_working_seconds": ("stage", "The part of that time which was not waiting."),
    "trainer_seconds": ("state", "The trainer's time working and waiting for data."),
}


class Metrics:
    """One counter for each of a tally's figures."""

    def __init__(self) -> None:
        from ray.util.metrics import Counter

        self._published: dict[tuple[str, str], float] = {}
        self._published_at = 0.0
        self._counters = {
            name: (Counter(f"raydali_{name}", description, (tag,) if tag else None), tag)
            for name, (tag, description) in _TAGS_AND_DESCRIPTIONS.items()
        }

    def publish(self, tally: Tally, at_once: bool = False) -> None:
        now = time.monotonic()
        if now - self._published_at < _PUBLISH_SECONDS and not at_once:
            return
        self._published_at = now
        for name, figure in tally.figures().items():
            counter, tag = self._counters[name]
            for value, total in figure.items() if tag else [("", figure)]:
                if (added := total - self._published.get((name, value), 0)) > 0:
                    counter.inc(added, {tag: value} if tag else {})
                    self._published[name, value] = total
