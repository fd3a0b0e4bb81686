"""Dynamic mode's random operators, and the generators that they draw from."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from raydali.errors import StateError
from raydali.graph.arguments import require_integer
from raydali.order.draws import derive_key

__all__ = ["RNG", "get_default_rng", "set_seed"]

_lock, _local = threading.Lock(), threading.local()


class RNG:
    """Keys one operator call after another. Pass it as `rng=`; equal generators give equal draws."""

    def __init__(self, seed: int = 0) -> None:
        self._restart(seed)

    @property
    def seed(self) -> Callable[[int], None]:
        """`rng.seed(5)`, or DALI's `rng.seed = 5`, starts afresh from that seed."""
        return self._restart

    @seed.setter
    def seed(self, seed: int) -> None:
        self._restart(seed)

    def __call__(self) -> int:
        """The key of the next call."""
        with _lock:
            self._calls += 1
            return derive_key("dynamic", self._seed, self._calls)

    def clone(self) -> RNG:
        """A generator that will draw what this one will."""
        twin = RNG()
        twin.set_state(self.get_state())
        return twin

    def get_state(self) -> dict[str, int]:
        return {"seed": self._seed, "calls": self._calls}

    def set_state(self, state: Mapping[str, int]) -> None:
        if not isinstance(state, Mapping) or state.keys() != {"seed", "calls"}:
            raise StateError(f"Expected what RNG.get_state() returned, but got {state!r:.200}.")
        self._seed, self._calls = state["seed"], state["calls"]

    state = property(get_state, set_state)

    def _restart(self, seed: int) -> None:
        self._seed, self._calls = require_integer("seed", seed, 0), 0


_default = RNG()


def get_default_rng() -> RNG:
    """The generator of operators that are given none."""
    return getattr(_local, "rng", _default)


def set_seed(seed: int) -> None:
    """Seeds the default generator, whose seed is otherwise 0."""
    get_default_rng().seed(seed)


@contextmanager
def drawing_from(rng: RNG) -> Iterator[None]:
    """Makes `rng` this thread's default generator."""
    outer, _local.rng = get_default_rng(), rng
    try:
        yield
    finally:
        _local.rng = outer


if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
