"""Threads that take a step's tasks together, without the GIL.

A step is a routine `step(state, scratch, task)`. It returns the task's cost in cells, or UNFINISHED to be
called again. Either way it returns soon, since Ctrl-C waits for it.

The leader is the thread that called `run`. Waking a thread takes longer than a small step does, so the
helpers spin between steps, and leave once none has come for a while.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Self

import numpy as np

from gputree.backends.cpu.intrinsics import at, call_step, exchange, fetch_add, load_shared, pause
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.state import Scratch
from gputree.backends.cpu.structs import Ints, Struct, as_argument
from gputree.core import threads

UNFINISHED = -1
# About half a millisecond.
MAX_SPINS = 20_000

# What the threads tell each other. Words that different threads write lie on different cache lines.
_OPEN_STEP, _STEP, _STATE, _N_TASKS, _IS_CANCELLED = range(5)  # the first is a serial number, or 0
_NEXT_TASK, _N_BUSY = 16, 32
_N_STEPS, _OWN_TASK, _N_SIGNALS = 48, 49, 56  # the leader's alone
_DONE, _WORKING, _WAITING = range(3)


class Team:
    """Use it in a `with` block, since helpers must stop before their memory goes."""

    def __init__(self, scratches: Sequence[Scratch], cells_per_call: int) -> None:
        """A thread for each scratch space. The leader comes back to Python after so many cells."""
        self.scratches, self._cells_per_call = scratches, cells_per_call
        self._addresses = [as_argument(scratch, None) for scratch in scratches]
        self._signals = np.zeros(_N_SIGNALS, np.int64)
        self._signals_address = as_argument(self._signals, Ints)
        self._absent = list(range(1, len(scratches)))
        self._helpers: dict[int, Future[None]] = {}

    def __enter__(self) -> Self:
        self._signals[:] = 0
        return self

    def __exit__(self, *exception: object) -> None:
        self._signals[_IS_CANCELLED] = True
        wait([helper for helper in self._helpers.values() if not helper.cancel()])
        self._absent, self._helpers = list(range(1, len(self.scratches))), {}

    def run(self, step: Any, state: Struct, n_tasks: int, on_break: Callable[[], None] | None = None) -> None:
        """`on_break` is called now and then during a long step."""
        if not n_tasks:
            return
        self._state = state  # after Ctrl-C, helpers read it a little longer
        arguments = self._signals_address, self._addresses[0], step.address, as_argument(state, None), n_tasks
        while True:
            while self._absent and n_tasks > 1:
                self._summon(self._absent.pop())
            if (status := _lead(*arguments, self._cells_per_call)) == _DONE:
                return
            if status == _WAITING:
                time.sleep(1e-5)  # the helper may need this core
            if on_break:
                on_break()

    def _summon(self, helper: int) -> None:
        self._helpers[helper] = threads.start(partial(self._help, helper))

    def _help(self, helper: int) -> None:
        _help(self._signals_address, self._addresses[helper])
        self._absent.append(helper)


@routine
def _lead(signals: Ints, scratch: int, step: int, state: int, n_tasks: int, n_cells: int) -> int:
    if signals[_STEP] == 0:
        signals[_STEP], signals[_STATE], signals[_N_TASKS] = step, state, n_tasks
        signals[_NEXT_TASK] = 1
        signals[_OWN_TASK] = 0
        signals[_N_STEPS] += 1
        exchange(at(signals, _OPEN_STEP), signals[_N_STEPS])
    while signals[_OWN_TASK] < n_tasks:
        cost = call_step(step, state, scratch, signals[_OWN_TASK])
        if cost == UNFINISHED:
            return _WORKING
        signals[_OWN_TASK] = fetch_add(at(signals, _NEXT_TASK), 1)
        n_cells -= cost
        if n_cells < 0 and signals[_OWN_TASK] < n_tasks:
            return _WORKING
    exchange(at(signals, _OPEN_STEP), 0)
    for _ in range(MAX_SPINS):
        if not load_shared(at(signals, _N_BUSY)):
            signals[_STEP] = 0
            return _DONE
        pause()
    return _WAITING


@routine
def _help(signals: Ints, scratch: int) -> None:
    last_step = n_spins = 0
    while n_spins < MAX_SPINS and not load_shared(at(signals, _IS_CANCELLED)):
        open_step = load_shared(at(signals, _OPEN_STEP))
        if open_step == 0 or open_step == last_step:
            n_spins += 1
            pause()
            continue
        # The leader closes a step and then waits for the busy, so a step that is still open stays valid.
        fetch_add(at(signals, _N_BUSY), 1)
        cost = task = 0
        is_open = load_shared(at(signals, _OPEN_STEP)) == open_step
        while is_open and not load_shared(at(signals, _IS_CANCELLED)):
            if cost != UNFINISHED:
                task = fetch_add(at(signals, _NEXT_TASK), 1)
            if task >= signals[_N_TASKS]:
                break
            cost = call_step(signals[_STEP], signals[_STATE], scratch, task)
        fetch_add(at(signals, _N_BUSY), -1)
        last_step, n_spins = open_step, 0
