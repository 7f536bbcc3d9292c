"""How kernels are compiled."""

import gc
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload, register_jitable

from gputree.backends import row_ranges
from gputree.backends.cpu.native.cache import cache_for
from gputree.backends.cpu.native.vectors import VectorType, bits_float, float_bits
from gputree.core import (
    bags,
    criteria,
    hashing,
    leaf_statistics,
    links,
    losses,
    quantiles,
    rounds,
    several_losses,
    targets,
    thresholds,
    vector_leaves,
)
from gputree.core.call_stack import with_room_for_frames
from gputree.core.threads import uninterrupted

# Kernels never allocate, so they need no reference counts. Without a check for division by zero,
# loops that divide can be vectorised. The rewrites serve array expressions, and only take time here.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_rewrites": True}
# Added to this, a small whole number lies in the low bits of a float.
_WHOLE, _WHOLE_BITS = 2.0**52, 0x433 << 52
_MANTISSA, _HALF = (1 << 52) - 1, 0x3FE << 52
# Routines have no closures, `with`, `raise` or loops over literals, and LLVM does their inlining.
_NEEDLESS_PASSES = {
    "InlineClosureLikes",
    "WithLifting",
    "LiteralPropagationSubPipelinePass",
    "FindLiterallyCalls",
    "RewriteSemanticConstants",
    "RewriteDynamicRaises",
    "InlineInlinables",
    "InlineOverloads",
    "LiteralUnroll",
    "MakeFunctionToJitFunction",
    "NoPythonSupportedFeatureValidation",
}


@contextmanager
def compiling() -> Iterator[None]:
    """Looking for cycles among the compiler's millions of objects would take a fifth of its time."""
    with uninterrupted(), global_compiler_lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


def kernel(function: Callable[..., Any]) -> Any:
    """A function of arrays that Python calls, on any thread. It is compiled for each type of them."""
    cache = cache_for(function)
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    dispatcher._cache = cache
    if hasattr(dispatcher, "compile"):  # NUMBA_DISABLE_JIT leaves a plain function
        dispatcher.compile = with_room_for_frames(compiling()(dispatcher.compile))
    return dispatcher


class _RoutineLibrary(JITCodeLibrary):
    """Numba would optimise each function twice, and keep it apart from its entry point."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and not function.name.startswith("cfunc."):
                function.linkage = "internal"
        super()._optimize_final_module()


class _PartLibrary(_RoutineLibrary):
    """A part is only ever inlined, so it needs neither optimising nor machine code of its own."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)


def _add_entry_point(context: Any, library: Any, described: Any, *unused: Any) -> None:
    """Numba's own would report exceptions, which no routine raises, and would not inline the routine."""
    module, result, arguments = context.create_module("entry_point"), described.restype, described.argtypes
    body = ir.Function(
        module, context.call_conv.get_function_type(result, arguments), described.llvm_func_name
    )
    entry_type = ir.FunctionType(context.get_value_type(result), map(context.get_value_type, arguments))
    entry = ir.Function(module, entry_type, described.llvm_cfunc_wrapper_name)
    builder = ir.IRBuilder(entry.append_basic_block())
    builder.ret(context.call_conv.call_function(builder, body, result, arguments, entry.args)[1])
    library.add_ir_module(module)


class RoutineCompiler(Compiler):
    library_class = _RoutineLibrary

    def define_pipelines(self) -> Any:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [own for own in pipeline.passes if own[0].__name__ not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx = self.state.targetctx.subtarget()
        context.create_cfunc_wrapper = partial(_add_entry_point, context)
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _PartCompiler(RoutineCompiler):
    library_class = _PartLibrary


_PART_OPTIONS = OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True, "pipeline_class": _PartCompiler}


def inline(function: Callable[..., Any]) -> Any:
    """A part of a kernel or a routine."""
    return register_jitable(**_PART_OPTIONS)(function)


def _scalar_form(formula: Callable[..., Any], form: Callable[..., Any]) -> None:
    """What Numba compiles in place of a function that only NumPy can run."""
    overload(formula, jit_options=_PART_OPTIONS, strict=False)(lambda *arguments: form)


@overload(criteria.mantissa_and_exponent, jit_options=_PART_OPTIONS)
def _mantissa_and_exponent(value):  # type: ignore[no-untyped-def]
    def of_normal_positives(value):  # type: ignore[no-untyped-def]
        bits = float_bits(value)
        return bits_float(bits & _MANTISSA | _HALF), bits_float(bits >> 52 | _WHOLE_BITS) - (_WHOLE + 1022)

    return of_normal_positives if isinstance(value, VectorType) else lambda value: math.frexp(value)


def _powers_of_ten_below(value: float) -> int:
    """The binary exponent tells it to within one. 1233 / 4096 is just under log10(2)."""
    last = len(thresholds.POWERS_OF_TEN) - 1
    count = min(max((((float_bits(value) >> 52) - 1023) * 1233 >> 12) + thresholds.MAX_DECIMALS, 0), last)
    count += thresholds.POWERS_OF_TEN[count] < value
    count += count <= last and thresholds.POWERS_OF_TEN[min(count, last)] < value
    return count if value == value else 0


_scalar_form(links.power_of_two, lambda whole: bits_float(float_bits(whole + (_WHOLE + 1023)) << 52))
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
    hashing.feature_draws_key,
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
    rounds.scale_exponent,
    rounds.scaled_min_weight,
    rounds.scaled_penalty,
    row_ranges.other_half,
    several_losses.bounded,
    targets.weighted_units,
    thresholds.between,
    thresholds.cut_leeway,
    thresholds.rounding_noise,
    vector_leaves.newton_step,
    losses.LogLoss.derivatives_along,
    *(loss.derivatives for loss in losses.LOSSES.values()),
    *(loss.value for loss in losses.LOSSES.values()),
)
for _formula in _SHARED_FORMULAS:
    inline(_formula)
