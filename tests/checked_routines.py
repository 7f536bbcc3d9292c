"""The CPU back end's routines and teams in plain Python, on structs whose every access is checked.

To debug a routine, run with NUMBA_DISABLE_JIT=1 and call `install()` before the first fit.
"""

import warnings
from functools import update_wrapper

import numpy as np

from gputree.backends.cpu.native import intrinsics, routines, structs, vectors
from gputree.backends.cpu.native.structs import Several, Struct, as_argument, is_pointer
from tests import checked_intrinsics
from tests.checked_intrinsics import Address, Pointer, address, at, call_step, widened


def install():
    """Before the rest of the back end is imported."""
    for module in (intrinsics, vectors):
        for name in vars(module).keys() & vars(checked_intrinsics).keys() - {"Pointer"}:
            if not name.startswith("_"):
                setattr(module, name, getattr(checked_intrinsics, name))
    routines.routine, structs.as_argument = Routine, _as_argument
    from gputree.backends.cpu.native import team

    def share(crew, step, state, n_tasks):
        """The members take turns on one thread, from the last task on: none may need an earlier one."""
        is_shared = crew.n_threads > 1
        for task in reversed(range(n_tasks)) if is_shared else range(n_tasks):
            call_step(step, state, task % crew.n_threads, task)
        return not team.is_cancelled(crew)

    share.__annotations__ = team.share.__annotations__
    team.share, team.Team._help = Routine(share), lambda *arguments: None
    from gputree.backends.cpu.backend import CpuBackend

    def bin_table(*arguments, original=CpuBackend.bin_table):
        Routine.linked.clear()  # no fit may rely on what an earlier one has linked
        return original(*arguments)

    CpuBackend.bin_table = bin_table
    warnings.filterwarnings("ignore", category=RuntimeWarning)  # compiled code overflows in silence


def _as_argument(value, kind):
    number = as_argument(value, kind)
    return address(value, number) if isinstance(value, Struct | Several) else number


class Routine:
    cache_folder, is_rare, linked = None, False, set()

    def __init__(self, function):
        update_wrapper(self, function)
        self.name, self.address = function.__name__, address(self)
        *self._kinds, _ = function.__annotations__.values()

    def link(self):
        self.linked.add(self)

    def __call__(self, *arguments):
        assert not self.is_rare or self in self.linked, f"{self.name} is called before it is linked"
        assert len(arguments) == len(self._kinds)
        return self.__wrapped__(*map(as_seen_by_kernels, arguments, self._kinds))


def as_seen_by_kernels(value, kind):
    if isinstance(value, Struct):
        return Fields([value], 0) if value.is_constant else Records(vars(value)["_memory"], 0)
    if isinstance(value, Several):
        return Fields(value, 0)
    if isinstance(value, np.ndarray) and is_pointer(kind):
        as_argument(value, kind)  # which checks its type
        return Records(value.reshape(-1), 0) if value.dtype.names else at(value, 0)
    if value is None:
        return Pointer(np.empty(0), 0) if is_pointer(kind) else as_seen_by_kernels(0, kind)
    if isinstance(value, Address):
        return value
    return {int: int, bool: bool, float: np.float64, structs.Key: np.uint64}.get(kind, lambda same: same)(
        value
    )


class Fields:
    """A pointer to one of some structs that only Python changes."""

    def __init__(self, all_structs, index):
        self.__dict__.update(_structs=all_structs, _index=index)

    def __getitem__(self, index):
        return Fields(self._structs, self._index + int(index))

    def __getattr__(self, name):
        if not 0 <= self._index < len(self._structs):
            raise IndexError(f"struct {self._index} of {len(self._structs)}")
        struct = self._structs[self._index]
        self.__dict__[name] = value = as_seen_by_kernels(vars(struct).get(name), struct.kinds[name])
        return value

    def __setattr__(self, name, value):
        raise AssertionError(f"A kernel writes to {name}.")


class Records:
    """A pointer into an array of records."""

    def __init__(self, records, index):
        self.__dict__["_pointer"] = Pointer(records, index)

    def __getitem__(self, index):
        return Records(self._pointer.flat, self._pointer.start + int(index))

    def __getattr__(self, name):
        return widened(self._pointer.window(0)[name][0])

    def __setattr__(self, name, value):
        self._pointer.window(0)[name] = value  # too large a number raises
