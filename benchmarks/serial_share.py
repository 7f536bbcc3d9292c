"""The share of a one-thread fit that more threads could not take on.

The fit divides its work as for several threads, but no helper ever starts, so the calling thread does it all.
A timer interrupts the fit, and its handler notes whether the thread holds the GIL, and whether it is in one
of several tasks that threads would share. Python's own handlers wait for the GIL, so this one is compiled.
"""

import ctypes
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import numba
import numpy as np
from numba.extending import intrinsic

from gputree.backends.cpu.team import Team
from gputree.core import threads

SAMPLE_SECONDS = 3e-4
_SERIAL, _SHARED_WITH_GIL, _SHARED_AND_FREE, _SHARING_DEPTH = range(4)
_tally = np.zeros(4, np.int64)


class Shares(NamedTuple):
    serial: float
    holding_gil: float  # within tasks that threads would share


def unshared(job: Callable[[], object]) -> Shares:
    """Call it on the main thread."""
    with mock.patch.object(threads, "start", _never_start), _marking_shared_work(), _sampling():
        job()
    n_samples = max(_tally[:_SHARING_DEPTH].sum(), 1)
    return Shares(_tally[_SERIAL] / n_samples, _tally[_SHARED_WITH_GIL] / n_samples)


def _never_start(work: Callable[[], object]) -> Future[object]:
    return Future()


@contextmanager
def _marking_shared_work() -> Iterator[None]:
    def marked(function: Callable[..., Any], count_tasks: Callable[..., int]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            is_shared = count_tasks(arguments) > 1
            _tally[_SHARING_DEPTH] += is_shared
            result = function(*arguments)
            _tally[_SHARING_DEPTH] -= is_shared
            return result

        return call

    map_on_threads = threads.map_on_threads
    marked_map = marked(map_on_threads, lambda arguments: len(arguments[1]))
    marked_run = marked(Team.run, lambda arguments: arguments[3])
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(Team, "run", marked_run))
        for name, module in list(sys.modules.items()):
            if name.startswith("gputree.") and vars(module).get("map_on_threads") is map_on_threads:
                patches.enter_context(mock.patch.object(module, "map_on_threads", marked_map))
        yield


@contextmanager
def _sampling() -> Iterator[None]:
    _tally[:] = 0
    earlier_handler = signal.getsignal(signal.SIGALRM)
    ctypes.CDLL(None).signal(signal.SIGALRM, _handler().ctypes)
    signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier_handler)


@cache
def _handler() -> Any:
    holds_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
    address = _tally.ctypes.data  # Numba would freeze the array itself

    @numba.cfunc("void(int32)")
    def note_sample(signal_number: int) -> None:
        tally = _integers_at(address)
        if not tally[_SHARING_DEPTH]:
            tally[_SERIAL] += 1
        else:
            tally[_SHARED_WITH_GIL if holds_gil() else _SHARED_AND_FREE] += 1

    return note_sample


@intrinsic
def _integers_at(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.int64)(address), generate
