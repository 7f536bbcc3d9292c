"""The CPU back end's routines and teams in plain Python, on structs whose every access is checked."""

import sys
from functools import wraps
from types import SimpleNamespace

import numpy as np

from tests import checked_intrinsics
from tests.checked_intrinsics import Pointer, at


def install():
    """Before the back end is imported, in a process with NUMBA_DISABLE_JIT."""
    this = sys.modules[__name__]
    twins = {"intrinsics": checked_intrinsics, "routines": this, "team": this}
    sys.modules.update({f"gputree.backends.cpu.{name}": twin for name, twin in twins.items()})
    np.seterr(all="ignore")


class Records:
    """A pointer into an array of records."""

    def __init__(self, records, index):
        self.__dict__["_pointer"] = Pointer(records, index)

    def __getitem__(self, index):
        return Records(self._pointer.flat, self._pointer.start + int(index))

    def __getattr__(self, name):
        return at(self._pointer.window(0)[name], 0)[0]

    def __setattr__(self, name, value):
        self._pointer.window(0)[name] = value  # too large a number raises


def as_seen_by_kernels(value, kind):
    from gputree.backends.cpu.structs import Struct, is_pointer

    if isinstance(value, Struct):
        fields = value.kinds.items()
        return SimpleNamespace(
            **{name: as_seen_by_kernels(vars(value).get(name), own) for name, own in fields}
        )
    if isinstance(value, np.ndarray):
        return Records(value, 0) if value.dtype.names else at(value, 0)
    if value is None:
        return Pointer(np.empty(0), 0) if is_pointer(kind) else 0
    return {int: int, float: np.float64}.get(kind, lambda same: same)(value)


def routine(function):
    @wraps(function)
    def call(*arguments):
        return function(*map(as_seen_by_kernels, arguments, function.__annotations__.values()))

    return call


UNFINISHED = -1


class Team:
    """Its members take turns on one thread."""

    def __init__(self, scratches, cells_per_call):
        self.scratches = scratches

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def run(self, step, state, n_tasks, on_break=None):
        state, *scratches = (as_seen_by_kernels(struct, None) for struct in (state, *self.scratches))
        for task in range(n_tasks):
            while step(state, scratches[task % len(scratches)], task) == UNFINISHED:
                pass
