"""How kernels are compiled and cached."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import overload, register_jitable

from gputree.backends import row_ranges
from gputree.backends.cpu.intrinsics import bits_float
from gputree.core import bags, criteria, hashing, links, losses, targets
from gputree.core.notices import announce_compilation

# Kernels never allocate, so they need no reference counts. Without a check for division by zero,
# loops that divide can be vectorised.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _source_digest() -> str:
    package = Path(__file__).parents[2]
    patterns = ("core/*.py", "backends/*.py", "backends/cpu/*.py", "model/*.py")
    sources = sorted(path for pattern in patterns for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_SOURCE_DIGEST = _source_digest()


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls, on any thread."""
    # Numba names its cache files after this, and by itself misses a change to a callee in another file.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    try:
        return numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable: compile in each process
        return numba.njit(nogil=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A part of a kernel."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A part of a kernel that is too long to repeat at each call. Pass it pointers, not arrays."""
    return register_jitable(**_OPTIONS)(function)


class _CompileNotice(event.Listener):
    """Numba sends this event only when its cache has missed."""

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith(__package__):
            announce_compilation("gputree is compiling its CPU kernels; later runs reuse them.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@overload(criteria.mantissa_and_exponent, jit_options=_OPTIONS)
def _scalar_frexp(value):  # type: ignore[no-untyped-def]  # Numba wants the lambda's exact signature
    return lambda value: math.frexp(value)


@overload(links.power_of_two, jit_options=_OPTIONS)
def _scalar_power_of_two(whole_number):  # type: ignore[no-untyped-def]
    return lambda whole_number: bits_float((np.int64(np.int32(whole_number)) + 1023) << 52)


for _shared_formula in (
    bags.copies,
    bags.scaled_weight,
    criteria.log2,
    criteria.xlog2x,
    criteria.gini_term,
    criteria.gini_gain,
    criteria.entropy_term,
    criteria.entropy_gain,
    criteria.squared_error_gain,
    criteria.leaning,
    criteria.gain_ratio,
    hashing.mix,
    hashing.scale_below,
    hashing.draw,
    hashing.drawn_cut,
    hashing.wrap_below,
    hashing.rotated,
    hashing.swapped_or_not,
    targets.weighted_units,
):
    subroutine(_shared_formula)
# Loops over these vectorise only without a call.
inline(links.exp)
inline(links.logistic)
for _loss in losses.LOSSES.values():
    inline(_loss.derivatives)
inline(row_ranges.other_half)
