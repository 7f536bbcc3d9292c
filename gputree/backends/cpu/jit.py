"""How kernels are compiled and cached."""

import gc
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload, register_jitable

from gputree.backends import row_ranges
from gputree.backends.cpu.digest import source_digest
from gputree.backends.cpu.intrinsics import bits_float
from gputree.core import (
    bags,
    criteria,
    hashing,
    leaf_statistics,
    links,
    losses,
    quantiles,
    targets,
    thresholds,
)
from gputree.core.notices import announce_compilation

# Kernels never allocate, so they need no reference counts. Without a check for division by zero,
# loops that divide can be vectorised. The rewrites serve array expressions, and only take time here.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_rewrites": True}
_NOTICE = "gputree is compiling its CPU kernels; later runs reuse them."


@contextmanager
def compiling() -> Iterator[None]:
    """Looking for cycles among the compiler's millions of objects would take a fifth of its time."""
    with global_compiler_lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        if (compiled := super().load_overload(signature, target_context)) is None:
            announce_compilation(_NOTICE)
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process its time, and this one nothing
            super().save_overload(signature, compiled)


class _NoCache(NullCache):
    def load_overload(self, signature: Any, target_context: Any) -> None:
        announce_compilation(_NOTICE)


def cache_for(function: Callable[..., Any]) -> Any:
    # Numba names its cache files after this, and by itself misses a change to a callee in another file.
    function.__qualname__ += f"_{source_digest()}"
    try:
        return _Cache(function)
    except RuntimeError:  # no folder is writable: compile in each process
        return _NoCache()


def kernel(function: Callable[..., Any]) -> Any:
    """A function of arrays that Python calls, on any thread. It is compiled for each type of them."""
    cache = cache_for(function)
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    dispatcher._cache = cache
    if hasattr(dispatcher, "compile"):  # NUMBA_DISABLE_JIT leaves a plain function
        dispatcher.compile = compiling()(dispatcher.compile)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """A part of a kernel or a routine."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def _scalar_form(formula: Callable[..., Any], form: Callable[..., Any]) -> None:
    """What Numba compiles in place of a function that only NumPy can run."""
    options = OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True}
    overload(formula, jit_options=options, strict=False)(lambda *arguments: form)


def _powers_of_ten_below(value: float) -> int:
    count = 0
    for power in thresholds.POWERS_OF_TEN:
        count += power < value
    return count


_scalar_form(criteria.mantissa_and_exponent, lambda value: math.frexp(value))
_scalar_form(links.power_of_two, lambda whole: bits_float((np.int64(np.int32(whole)) + 1023) << 52))
_scalar_form(thresholds.choose, lambda holds, if_so, if_not: if_so if holds else if_not)
_scalar_form(thresholds.powers_of_ten_below, _powers_of_ten_below)

_SHARED_FORMULAS: tuple[Any, ...] = (
    bags.copies,
    bags.is_kept,
    bags.scaled_weight,
    criteria.log2,
    criteria.xlog2x,
    criteria.gini_term,
    criteria.gini_gain,
    criteria.entropy_term,
    criteria.entropy_gain,
    criteria.squared_error_gain,
    criteria.penalised_gain,
    criteria.shrunk_sum,
    criteria.lasso_score,
    criteria.leaning,
    criteria.gain_ratio,
    hashing.mix,
    hashing.scale_below,
    hashing.draw,
    hashing.drawn_cut,
    hashing.wrap_below,
    hashing.rotated,
    hashing.swapped_or_not,
    leaf_statistics.leaf_scales,
    leaf_statistics.mean_and_variance,
    leaf_statistics.power_of_two_to_fit,
    links.exp,
    links.logistic,
    quantiles.quantile_rank,
    quantiles.deviation_unit,
    quantiles.deviation_units,
    quantiles.huber_step,
    row_ranges.other_half,
    targets.weighted_units,
    thresholds.between,
    thresholds.rounding_noise,
    *(loss.derivatives for loss in losses.LOSSES.values()),
)
for _formula in _SHARED_FORMULAS:
    inline(_formula)
