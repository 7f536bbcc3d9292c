"""Threads that take a step's tasks together, without the GIL.

A step is a routine `step(state, thread, task)`. The leader, thread 0, runs compiled code that calls `share`
for one step after another. Waking a thread takes longer than a small step does, so the helpers spin between
steps, and nap once none has come for a while.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Self

from gputree.backends.cpu.native.intrinsics import at, call_step, exchange, fetch_add, load_shared, pause
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Ints, Struct, aligned_zeros, as_argument
from gputree.core import threads
from gputree.core.types import SUM

# About half a millisecond.
MAX_SPINS = 20_000
NAP_MICROSECONDS, MAX_NAP_MICROSECONDS = 50, 2000
SECONDS_BETWEEN_BREAKS = 0.05

# What the threads tell each other. Words that different threads write lie on different cache lines.
_OPEN_STEP, _STEP, _STATE, _N_TASKS = range(4)  # the first is a serial number, or 0
_IS_CANCELLED, _NEXT_TASK, _N_BUSY, _N_STEPS, _N_SIGNALS = range(16, 96, 16)

if sys.platform == "win32":
    _SLEEP, _SLEEP_MICROSECONDS = ctypes.windll.kernel32.Sleep, 1000
else:
    _SLEEP, _SLEEP_MICROSECONDS = ctypes.CDLL(None).usleep, 1


class Crew(Struct):
    """A team, as compiled code sees it."""

    signals: Ints
    n_threads: int
    sleep: int  # the system's function


class Team:
    """Use it in a `with` block, since helpers must stop before their memory goes."""

    def __init__(self, n_threads: int, is_long: bool) -> None:
        """`is_long` says that a call may take longer than Ctrl-C should wait."""
        self.n_threads, self._is_long, self._helpers = n_threads, is_long, list[Future[None]]()
        sleep = ctypes.cast(_SLEEP, ctypes.c_void_p).value
        self.crew = Crew(signals=aligned_zeros(_N_SIGNALS, SUM), n_threads=n_threads, sleep=sleep)
        # For a task whose own steps its thread takes alone. It is cancelled with the team.
        self.loner = Crew(signals=self.crew.signals, n_threads=1, sleep=sleep)

    def __enter__(self) -> Self:
        self.crew.signals[:] = 0
        try:
            for thread in range(1, self.n_threads):
                self._helpers.append(threads.start(partial(self._help, thread, threading.get_ident())))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.crew.signals[_IS_CANCELLED] = True
        wait([helper for helper in self._helpers if not helper.cancel()])
        self._helpers = []

    def run(self, step: Any, state: Struct, n_tasks: int) -> None:
        self.lead(partial(_share_with, self.crew, step.address, state, n_tasks))

    def lead(self, work: Callable[[], Any], on_break: Callable[[], None] | None = None) -> Any:
        """Call compiled code that shares steps out. If it may be long, this thread only waits for it.

        It then calls `on_break` now and then, and an error there or Ctrl-C cancels the work.
        """
        if not self._is_long:
            return work()
        leader: Future[Any] | None = None
        try:
            leader = threads.start(work)
            while not wait([leader], SECONDS_BETWEEN_BREAKS).done:
                if on_break:
                    on_break()
        except BaseException:
            self.crew.signals[_IS_CANCELLED] = True
            wait([leader] if leader else [])
            raise
        return leader.result()

    def _help(self, thread: int, summoner: int) -> None:
        if threading.get_ident() != summoner:  # which it is where the system gives no more threads
            _help(self.crew, thread)


def _share_with(crew: Crew, step: int, state: Struct, n_tasks: int) -> None:
    """Holding the state keeps its memory for as long as the step runs."""
    share(crew, step, as_argument(state, None), n_tasks)


@inline
def is_cancelled(crew: Crew) -> bool:
    return load_shared(at(crew.signals, _IS_CANCELLED)) != 0


@routine
def share(crew: Crew, step: int, state: int, n_tasks: int) -> bool:
    """Run a step, given by addresses. False if it was cancelled, and then nothing may build on it."""
    signals, task = crew.signals, 0
    is_shared = crew.n_threads > 1 and n_tasks > 1
    if is_shared:
        signals[_STEP] = step
        signals[_STATE] = state
        signals[_N_TASKS] = n_tasks
        signals[_NEXT_TASK] = 1
        signals[_N_STEPS] += 1
        exchange(at(signals, _OPEN_STEP), signals[_N_STEPS])
    while task < n_tasks and not is_cancelled(crew):
        call_step(step, state, 0, task)
        task = fetch_add(at(signals, _NEXT_TASK), 1) if is_shared else task + 1
    if is_shared:
        exchange(at(signals, _OPEN_STEP), 0)
        n_waits = 0
        while load_shared(at(signals, _N_BUSY)):
            n_waits = _idle(crew, n_waits)
    return not is_cancelled(crew)


@routine
def _help(crew: Crew, thread: int) -> None:
    signals = crew.signals
    last_step = n_waits = 0
    while not is_cancelled(crew):
        open_step = load_shared(at(signals, _OPEN_STEP))
        if open_step == 0 or open_step == last_step:
            n_waits = _idle(crew, n_waits)
            continue
        # The leader closes a step and then waits for the busy, so a step that is still open stays valid.
        fetch_add(at(signals, _N_BUSY), 1)
        is_open = load_shared(at(signals, _OPEN_STEP)) == open_step
        while is_open and not is_cancelled(crew):
            task = fetch_add(at(signals, _NEXT_TASK), 1)
            if task >= signals[_N_TASKS]:
                break
            call_step(signals[_STEP], signals[_STATE], thread, task)
        fetch_add(at(signals, _N_BUSY), -1)
        last_step, n_waits = open_step, 0


@routine
def lock(crew: Crew, is_locked: Ints) -> None:
    n_waits = 0
    while load_shared(is_locked) or exchange(is_locked, 1):
        n_waits = _idle(crew, n_waits)


@inline
def unlock(is_locked: Ints) -> None:
    exchange(is_locked, 0)


@inline
def _idle(crew: Crew, n_waits: int) -> int:
    """Spin at first. Later the thread that is waited for may need this core."""
    if n_waits < MAX_SPINS:
        pause()
    else:
        nap = min(NAP_MICROSECONDS * (1 + (n_waits - MAX_SPINS) // 16), MAX_NAP_MICROSECONDS)
        call_step(crew.sleep, nap // _SLEEP_MICROSECONDS, 0, 0)
    return n_waits + 1
