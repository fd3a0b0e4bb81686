"""Checks that the ranks of a job divide one dataset in one way, without ever waiting for a rank.

The first rank to arrive posts its terms in the job's key-value store, and each later one compares its own
with them. A collective would be simpler, but it hangs when one rank has an iterator that the others lack.
"""

from __future__ import annotations

import hashlib
import json
import os
import queue
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, TypeAlias

from raydali.errors import ArgumentError
from raydali.loading.ranks import train_context
from raydali.order.schedule import Step
from raydali.printable import log

Board: TypeAlias = Callable[[str, str], str]
"""Stores a value under a key unless one is there already, and returns what is then stored."""

_PATIENCE_SECONDS = 10.0
_SAME_LOOPS = (
    "Every rank must run the same loops, set the same epoch and load the same state. After a loop that only "
    "some ranks ran, call set_epoch() on all."
)
_made_at: Counter[str] = Counter()


def _identity() -> str:
    """Names the iterator being made, alike on all ranks: by the calls that led here, and their count.

    A plain count would pair the wrong iterators once a single rank had made one of its own.
    """
    calls = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        calls.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
        frame = frame.f_back
    site = hashlib.blake2b(" ".join(calls).encode(), digest_size=12).hexdigest()
    _made_at[site] += 1
    return f"{site}-{_made_at[site]}"


def has_store() -> bool:
    """Whether this process's job has a store in which ranks can be compared."""
    return _board() is not None


class Agreement:
    """One rank's checks for one iterator. It is made where the iterator is, which is what names it."""

    def __init__(self) -> None:
        self._name = _identity()
        self._has_failed = False
        self._passed: set[str] = set()
        self._expected: dict[int | None, int] = {}
        self._first_expected = self._aims = 0
        self._reached: dict[int | None, int] = {}
        self._after_aim: int | None = None
        self._posted_by: str | None = None

    def check(
        self, topic: str, rank: int, terms: Mapping[str, Any], advice: str, by: str | None = None
    ) -> None:
        """Raises if another rank has posted other terms on this topic, and has not withdrawn them since."""
        if topic in self._passed:
            return
        first = self._post(topic, {"rank": rank, "by": by, "terms": terms})
        differences = [
            f"{term} is {first['terms'].get(term)!r} on rank {first['rank']} and {value!r} on rank {rank}"
            for term, value in terms.items()
            if first["terms"].get(term) != value
        ]
        if differences and not (first["by"] and self._post(f"withdrawn/{first['by']}", False)):
            raise ArgumentError(
                f"The ranks disagree, so they would repeat or miss samples: {'; '.join(differences)}. "
                f"{advice}"
            )
        self._passed.add(topic)

    def check_place(self, rank: int, steps: int | None, step: Step, is_aimed: bool) -> None:
        """Compares where the ranks stand once a loop has had so many steps, or with None, has run out.

        It does so at powers of two, which costs next to nothing and still comes soon after ranks have parted.
        The first step is left out, since one rank may peek. Loops are matched by the epoch that they would
        have if no shorter loop had come between. `is_aimed` says that the user set this one's.
        """
        if steps is not None and (steps < 2 or steps.bit_count() > 1):
            return
        expected = self._expected.get(steps, self._first_expected)
        if is_aimed:
            expected = min(expected, step.epoch)
        self._posted_by = f"{rank}/{self._aims}"
        terms = {"the epoch": step.epoch, "the position": step.delivered}
        self.check(f"place/{expected}/{steps}", rank, terms, _SAME_LOOPS, self._posted_by)
        if is_aimed:
            self._after_aim = step.epoch + 1
        else:
            self._reached[steps] = expected + 1

    def begin_loop(self) -> None:
        if self._after_aim is not None:
            self._expected, self._first_expected = {}, self._after_aim
        self._expected, self._reached, self._after_aim = self._expected | self._reached, {}, None

    def withdraw_places(self) -> None:
        """Takes back what this rank's loops have posted, since it has now been told where to go."""
        if self._posted_by is not None:
            self._post(f"withdrawn/{self._posted_by}", True)
            self._posted_by, self._aims = None, self._aims + 1

    def _post(self, topic: str, value: Any) -> Any:
        """What the first rank posted, which is `value` where there is no other."""
        if self._has_failed or (board := _board()) is None:
            return value
        # torchrun's store outlives a restart, after which the terms may rightly differ.
        key = f"raydali/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{self._name}/{topic}"
        posted = _ask(board, key, json.dumps(value))
        self._has_failed = posted is None
        return value if posted is None else json.loads(posted)


def _board() -> Board | None:
    return _torch_board() or _jax_board() or _train_board()


def _ask(board: Board, key: str, value: str) -> str | None:
    """Asks on a thread that can be abandoned, since the store's host may have stopped."""
    answers: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()

    def ask() -> None:
        try:
            answers.put(board(key, value))
        except Exception as error:
            answers.put(error)

    threading.Thread(target=ask, name="raydali-agreement", daemon=True).start()
    try:
        answer = answers.get(timeout=_PATIENCE_SECONDS)
    except queue.Empty:
        answer = TimeoutError(f"no answer in {_PATIENCE_SECONDS:g} s")
    if isinstance(answer, str):
        return answer
    log.warning("Could not check that the ranks agree, because the job's store failed: %s", answer)
    return None


def _torch_board() -> Board | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return lambda key, value: str(
        distributed.distributed_c10d._get_default_store().compare_set(key, "", value), "utf-8"
    )


def _jax_board() -> Board | None:
    distributed = sys.modules.get("jax._src.distributed")
    if distributed is None or (client := distributed.global_state.client) is None:
        return None

    def post(key: str, value: str) -> str:
        try:
            client.key_value_set(key, value)
        except RuntimeError as error:
            if "ALREADY_EXISTS" not in str(error):
                raise
            return str(client.blocking_key_value_get(key, int(_PATIENCE_SECONDS * 1000)))
        return value

    return post


def _train_board() -> Board | None:
    if train_context() is None:
        return None
    ray, internal_kv = sys.modules["ray"], sys.modules["ray.experimental.internal_kv"]

    # Each attempt of a training run has a placement group of its own.
    group = ray.get_runtime_context().get_placement_group_id()
    if group is None:
        return None

    def post(key: str, value: str) -> str:
        internal_kv._internal_kv_put(f"{group}/{key}", value, overwrite=False, namespace="raydali")
        return str(internal_kv._internal_kv_get(f"{group}/{key}", namespace="raydali"), "utf-8")

    return post
