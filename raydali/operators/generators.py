"""Seeds the global generators of `random`, NumPy and PyTorch for users' code, and puts them back afterwards.

A process has one of each, which code such as `from random import random` reaches past any patch. So code that
draws runs one call at a time, and in the trainer's process only while the trainer waits for a batch.
"""

from __future__ import annotations

import ctypes
import math
import pickle
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, thread  # noqa: F401  (Its exit hook must run after ours.)
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np

from raydali.order.draws import derive_key

T = TypeVar("T")
States: TypeAlias = dict[str, Any]
Seed: TypeAlias = Callable[[int], None]
"""Seeds every global generator from a key."""
_TWISTER_BYTES = 625 * 4  # Its words, and its place among them.


class Generators:
    """Lends the global generators to the users' code of one engine.

    Args:
        beside_trainer: Whether the trainer runs in this process, and so has to call `lent` as it waits.
    """

    def __init__(self, beside_trainer: bool = False) -> None:
        self._changed = threading.Condition()
        self._is_closed = False
        self._arrivals, self._admitted = 0, 0 if beside_trainer else math.inf
        self._waiting: set[int] = set()
        self._has_drawn = self._is_exclusive = False
        self._users = 0
        self._saved: States = {}
        self._numpy, self._is_beside_trainer = _NumpyState(), beside_trainer
        if beside_trainer:
            _beside_trainer.add(self)

    def run(self, work: Callable[[Seed | None], T]) -> T:
        """The result of `work`, which calls the seed that it is given before each call of the user's.

        Most code draws nothing, and seeding would cost more than it does. So `work` runs unseeded, and beside
        other work, until some is seen to have drawn. That is then done again.
        """
        if not self._has_drawn:
            with self._borrowed(exclusive=False):
                try:
                    result = work(None)
                except Exception:
                    if not self._notice_draws():
                        raise
                else:
                    if not self._notice_draws():
                        return result
        with self.exclusive() as seed:
            return work(seed)

    @contextmanager
    def exclusive(self) -> Iterator[Seed]:
        """Gives the generators to the block alone, which seeds them."""
        with self._borrowed(exclusive=True):
            yield _seed

    @contextmanager
    def resumed(self, states: States, key: int) -> Iterator[Seed]:
        """Gives the block the generators as it left them in `states`. Those not there yet start at `key`."""
        with self.exclusive() as seed:
            seed(key)
            _restore(states)
            try:
                yield seed
            finally:
                states.update(_capture(_NumpyState()))

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Lets users' code run during the block, which ends once all that was waiting to has run."""
        with self._changed:
            self._admitted = math.inf
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._admitted = last = self._arrivals
        with self._changed:
            self._changed.wait_for(lambda: not self._users and min(self._waiting, default=math.inf) > last)

    def close(self) -> None:
        """Cancels the work that waits for its turn."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _notice_draws(self) -> bool:
        if _capture(self._numpy) != self._saved:
            self._has_drawn = True
        return self._has_drawn

    @contextmanager
    def _borrowed(self, exclusive: bool) -> Iterator[None]:
        def is_free() -> bool:
            return ticket <= self._admitted and not (self._users and (exclusive or self._is_exclusive))

        with self._changed:
            self._arrivals = ticket = self._arrivals + 1
            self._waiting.add(ticket)
            self._changed.wait_for(lambda: self._is_closed or is_free())
            self._waiting.remove(ticket)
            if self._is_closed:
                self._changed.notify_all()
                raise CancelledError
            if not self._users:
                if self._is_beside_trainer:
                    self._numpy.forget()
                self._saved, self._is_exclusive = _capture(self._numpy), exclusive
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users and (self._is_exclusive or self._has_drawn):
                    _restore(self._saved)
                    self._numpy.forget()
                self._changed.notify_all()


def global_generators() -> dict[str, Any]:
    """This process's own, by names that another process shares."""
    return {"random": vars(random)["_inst"], "numpy": vars(np.random.mtrand)["_rand"], **_torch_generators()}


def _close_all() -> None:
    for generators in list(_beside_trainer):
        generators.close()


_beside_trainer: weakref.WeakSet[Generators] = weakref.WeakSet()
# Python waits for the threads that wait for a turn before it calls `atexit`'s functions.
vars(threading)["_register_atexit"](_close_all)


def _torch_generators() -> dict[str, Any]:
    cuda = getattr(torch := sys.modules.get("torch"), "cuda", None)
    if torch is None or not hasattr(cuda, "default_generators"):  # It may be halfway through its import.
        return {}
    return {str(it.device): it for it in (torch.default_generator, *torch.cuda.default_generators)}


class _NumpyState:
    """NumPy takes longer to tell its state than a small function to run, so it is asked only after a draw.

    Whoever may have set the state calls `forget`.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._last: tuple[bytes | None, bytes] = None, b""

    def pickled(self) -> bytes:
        twister, words = vars(np.random.mtrand)["get_bit_generator"](), None
        if type(twister) is np.random.MT19937:
            words = ctypes.string_at(twister.ctypes.state_address, _TWISTER_BYTES)
        last_words, pickled = self._last
        if words is None or words != last_words:
            pickled = pickle.dumps(state := np.random.get_state(legacy=False))
            # A normal number that is kept from a pair can be drawn without a change to the words.
            self._last = None if state["has_gauss"] else words, pickled
        return pickled


def _capture(numpy: _NumpyState) -> States:
    """The generators' states, in forms that `==` compares."""
    states = {name: it.get_state().numpy().tobytes() for name, it in _torch_generators().items()}
    return {**states, "random": random.getstate(), "numpy": numpy.pickled()}


def _restore(states: States) -> None:
    if states:
        random.setstate(states["random"])
        np.random.set_state(pickle.loads(states["numpy"]))
    for name, generator in _torch_generators().items():
        if name in states:
            generator.set_state(sys.modules["torch"].from_numpy(np.frombuffer(states[name], np.uint8).copy()))


def _seed(key: int) -> None:
    # All three are Mersenne twisters, which one key would make draw alike.
    random.seed(derive_key("random", key))
    np.random.seed(divmod(derive_key("numpy", key), 1 << 32))
    for generator in _torch_generators().values():
        generator.manual_seed(key)
