"""A pool of threads that never enter Python, and how one tells that it has been blocked.

Python's own threads would each wait for the GIL before and after their share, which takes longer than the
share does. A thread is started only when none is idle, and then sleeps between jobs until the process ends.
"""

import os
import resource
import time
from typing import Any

import numpy as np

from raydali.batch import Ints
from raydali.cpu.atomic import fetch_and_add
from raydali.jit import borrowing, c_function, carray, compiled, intrinsic

SEMAPHORE_WORDS = 4
_LOCK_WORDS = 8
# The pool: the seat of the thread that fell idle last, how many threads there are and may be, room for a new
# one's id, and a mutex.
_LAST_IDLE, _STARTED, _LIMIT, _NEWEST, _LOCK = range(5)
_POOL_WORDS = _LOCK + _LOCK_WORDS
# A thread's seat: the idle seat below it, its next job, and the semaphore on which it sleeps.
_BELOW, _JOB, _BELL = range(3)
_SEAT_WORDS = _BELL + SEMAPHORE_WORDS
# A watch: a thread's time off the processor and its two counts of switches, then room for a `struct rusage`.
_OFF_PROCESSOR, _SLEEPS, _PREEMPTIONS, _USAGE = range(4)
WATCH_WORDS = _USAGE + 18
_WALL_CLOCK, _PROCESSOR_CLOCK = time.CLOCK_MONOTONIC, time.CLOCK_THREAD_CPUTIME_ID
_THIS_THREAD = resource.RUSAGE_THREAD

_pthread_create = c_function("pthread_create", "int32(intp, intp, intp, intp)")
_lock = c_function("pthread_mutex_lock", "int32(intp)")
_unlock = c_function("pthread_mutex_unlock", "int32(intp)")
_sem_wait = c_function("sem_wait", "int32(intp)")
sem_init = c_function("sem_init", "int32(intp, int32, int32)")
sem_post = c_function("sem_post", "int32(intp)")
_clock_gettime = c_function("clock_gettime", "int32(int32, intp)")
_getrusage = c_function("getrusage", "int32(int32, intp)")

POOL = np.zeros(_POOL_WORDS, np.int64)


def _empty_pool() -> None:
    POOL[:] = 0
    # Each thread holds a file open, and most descriptors must be left to the rest of the program.
    POOL[_LIMIT] = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4


_empty_pool()
os.register_at_fork(after_in_child=_empty_pool)  # A child has none of the threads.


@compiled
def hand_over(pool_address: int, entry: int, job: int) -> bool:
    """Gives the address `job` to an idle thread, or to a new one that runs `entry`, if one is to be had."""
    pool = words_at(pool_address, _POOL_WORDS)
    _lock(pool[_LOCK:].ctypes.data)
    idle = pool[_LAST_IDLE]
    if idle:
        pool[_LAST_IDLE] = words_at(idle, _SEAT_WORDS)[_BELOW]
    _unlock(pool[_LOCK:].ctypes.data)
    if idle:
        seat = words_at(idle, _SEAT_WORDS)
        seat[_JOB] = job
        sem_post(seat[_BELL:].ctypes.data)
        return True
    has_room = fetch_and_add(pool[_STARTED:].ctypes.data, 1) < pool[_LIMIT]
    if has_room and not _pthread_create(pool[_NEWEST:].ctypes.data, 0, entry, job):
        return True
    fetch_and_add(pool[_STARTED:].ctypes.data, -1)
    return False


@compiled
def new_seat() -> Ints:
    seat = np.zeros(_SEAT_WORDS, np.int64)
    sem_init(seat[_BELL:].ctypes.data, 0, 0)
    return seat


@compiled
def offer(pool_address: int, seat: Ints) -> None:
    """Counts this thread as idle. It then asks for its `next_job`."""
    pool = words_at(pool_address, _POOL_WORDS)
    _lock(pool[_LOCK:].ctypes.data)
    seat[_BELOW], pool[_LAST_IDLE] = pool[_LAST_IDLE], seat.ctypes.data
    _unlock(pool[_LOCK:].ctypes.data)


@compiled
def next_job(seat: Ints) -> int:
    sleep_on(seat[_BELL:])
    return int(seat[_JOB])


@borrowing
def sleep_on(semaphore: Ints) -> None:
    while _sem_wait(semaphore.ctypes.data):  # A signal interrupted it.
        pass


@borrowing
def now(watch: Ints) -> int:
    """The time in nanoseconds. It takes no system call."""
    return _time_on(_WALL_CLOCK, watch)


@borrowing
def time_blocked(watch: Ints) -> int:
    """The nanoseconds that this thread has slept since it last asked. Lacking a core is no sleep."""
    off_processor = now(watch) - _time_on(_PROCESSOR_CLOCK, watch)
    _getrusage(_THIS_THREAD, watch[_USAGE:].ctypes.data)
    sleeps, preemptions = watch[-2], watch[-1]
    # Asked this way round, it also holds in sandboxes that count neither kind of switch.
    only_lacked_core = preemptions > watch[_PREEMPTIONS] and sleeps == watch[_SLEEPS]
    blocked = 0 if only_lacked_core else off_processor - watch[_OFF_PROCESSOR]
    watch[_OFF_PROCESSOR], watch[_SLEEPS], watch[_PREEMPTIONS] = off_processor, sleeps, preemptions
    return int(blocked)


@borrowing
def _time_on(clock: int, watch: Ints) -> int:
    _clock_gettime(clock, watch[_USAGE:].ctypes.data)
    return int(watch[_USAGE] * 10**9 + watch[_USAGE + 1])


@compiled
def words_at(address: int, shape: Any) -> Ints:
    words: Ints = carray(_pointer(address), shape)
    return words


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(types.intp), generate
