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

from raydali.actors.ranks import train_context
from raydali.errors import ArgumentError
from raydali.printable import log

Board: TypeAlias = Callable[[str, str], str]
"""Stores a value under a key unless one is there already, and returns what is then stored."""

_PATIENCE_SECONDS = 10.0
_made_at: Counter[str] = Counter()


def identity() -> str:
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


def check_agreement(name: str, rank: int, terms: Mapping[str, Any]) -> None:
    """Raises if another rank has posted other terms under `name`."""
    board = _torch_board() or _jax_board() or _train_board()
    if board is None:
        return
    # torchrun's store outlives a restart, after which the terms may rightly differ.
    key = f"raydali/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}"
    posted = _ask(board, key, json.dumps({"rank": rank, "terms": terms}))
    if posted is None:
        return
    first = json.loads(posted)
    differences = [
        f"{term} is {first['terms'].get(term)!r} on rank {first['rank']} and {value!r} on rank {rank}"
        for term, value in terms.items()
        if first["terms"].get(term) != value
    ]
    if differences:
        raise ArgumentError(
            f"The ranks disagree, so they would repeat or miss samples: {'; '.join(differences)}. "
            "Give every rank the same seed, data, batch size and last_batch. The iterator does the sharding."
        )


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
    import ray
    from ray.experimental import internal_kv

    # Each attempt of a training run has a placement group of its own.
    group = ray.get_runtime_context().get_placement_group_id()
    if group is None:
        return None

    def post(key: str, value: str) -> str:
        internal_kv._internal_kv_put(f"{group}/{key}", value, overwrite=False, namespace="raydali")
        return str(internal_kv._internal_kv_get(f"{group}/{key}", namespace="raydali"), "utf-8")

    return post
