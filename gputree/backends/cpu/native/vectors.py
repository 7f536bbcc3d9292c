"""Short vectors of numbers, for loops that LLVM does not vectorise well by itself.

They compute as small NumPy arrays do: a scalar takes the vector's type, and a comparison gives a mask. So the
formulas of `core` serve them too. LLVM maps any length onto the processor's registers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):
    def __init__(self, dtype: Any, n_lanes: int) -> None:
        self.dtype, self.n_lanes = dtype, n_lanes
        super().__init__(f"vector({dtype} x {n_lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(
            manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), vector.n_lanes)
        )


def emit_load(builder: Any, pointer: Any, vector_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)


def emit_store(builder: Any, vector: Any, pointer: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    """A scalar is repeated, and a mask becomes zeros and ones."""
    own_type = context.get_value_type(vector)
    if given == vector:
        return value
    if isinstance(given, VectorType):
        return builder.select(value, own_type([1] * vector.n_lanes), own_type(None))
    scalar = context.cast(builder, value, given, vector.dtype)
    first_lane = builder.insert_element(own_type(ir.Undefined), scalar, _INT32(0))
    return emit_shuffle(builder, first_lane, first_lane, [0] * vector.n_lanes)


def _common_type(operands: Any) -> VectorType | None:
    vectors = [own for own in operands if isinstance(own, VectorType)]
    numbers = [own for own in vectors if own.dtype != types.boolean]
    if numbers or not vectors:
        return numbers[0] if numbers else None
    return VectorType(types.float64, vectors[0].n_lanes) if types.float64 in operands else vectors[0]


def _define(
    functions: list[Any], emit: Callable[..., Any], n_operands: int = 2, is_test: bool = False
) -> None:
    """`emit` takes the builder, the lanes' Numba type and the operands."""

    def generic(template: Any, operands: Any, keywords: Any) -> Any:
        if len(operands) != n_operands or not (vector := _common_type(operands)):
            return None
        return (VectorType(types.boolean, vector.n_lanes) if is_test else vector)(*operands)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _common_type(signature.args)
        assert vector
        operands = zip(arguments, signature.args, strict=True)
        return emit(builder, vector.dtype, *(_as_vector(context, builder, *own, vector) for own in operands))

    forms = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    for function in functions:
        # As a decorator it would ask for a `__module__`, which the ufuncs of NumPy 2.0 lack.
        template = type("VectorOperation", (AbstractTemplate,), {"key": function, "generic": generic})
        infer_global(function, types.Function(template))
        for form in forms if n_operands == 2 else [(VectorType,)]:
            lower_builtin(function, *form)(generate)


def _arithmetic(on_integers: str, on_floats: str = "") -> Callable[..., Any]:
    return lambda builder, dtype, *operands: getattr(
        builder, on_floats if dtype == types.float64 else on_integers
    )(*operands)


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if dtype == types.float64:
            return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, left, right)

    return emit


def _choice(takes_right: str) -> Callable[..., Any]:
    """A NaN on the left is kept."""
    test = _comparison(takes_right)
    return lambda builder, dtype, left, right: builder.select(test(builder, dtype, left, right), right, left)


def _of_floats(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, vector: Any) -> Any:
        function_type, symbol = (
            ir.FunctionType(vector.type, [vector.type]),
            f"llvm.{name}.v{vector.type.count}f64",
        )
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, symbol), [vector])

    return emit


_define([operator.add, operator.iadd], _arithmetic("add", "fadd"))
_define([operator.sub], _arithmetic("sub", "fsub"))
_define([operator.mul], _arithmetic("mul", "fmul"))
_define([operator.truediv], _arithmetic("", "fdiv"))
_define([operator.and_], _arithmetic("and_"))
_define([operator.or_, operator.ior], _arithmetic("or_"))
_define([operator.xor], _arithmetic("xor"))
_define([operator.lshift], _arithmetic("shl"))
_define([operator.rshift], _arithmetic("ashr"))
_define([operator.neg], _arithmetic("neg", "fneg"), 1)
_define([np.minimum], _choice(">"))
_define([np.maximum], _choice("<"))
_define([np.rint], _of_floats("rint"), 1)
_define([np.abs], _of_floats("fabs"), 1)
for _symbol, _test in {"<": operator.lt, ">": operator.gt, "==": operator.eq, "!=": operator.ne}.items():
    _define([_test], _comparison(_symbol), is_test=True)


@intrinsic(prefer_literal=True)
def load(typing_context: Any, pointer: Any, n_lanes: Any) -> Any:
    """A vector of a constant number of lanes, from any address."""
    vector = VectorType(pointer.dtype, n_lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_load(builder, arguments[0], context.get_value_type(vector))

    return vector(pointer, n_lanes), generate


@intrinsic
def store(typing_context: Any, pointer: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit_store(builder, arguments[1], arguments[0])

    return types.void(pointer, VectorType(pointer.dtype, vector.n_lanes)), generate


@intrinsic
def where(typing_context: Any, mask: Any, if_so: Any, if_not: Any) -> Any:
    """The last is a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(
            arguments[0], _as_vector(context, builder, arguments[1], if_so, if_not), arguments[2]
        )

    return if_not(mask, if_so, if_not), generate


@intrinsic
def mask_bits(typing_context: Any, mask: Any) -> Any:
    """A bit for each of up to 64 lanes, the first as the lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.n_lanes)), _INT64)

    return types.uint64(mask), generate


@intrinsic
def running_sums(typing_context: Any, vector: Any) -> Any:
    """Of integers: each lane plus those before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, n_lanes = arguments[0], vector.n_lanes
        for level in range(n_lanes.bit_length() - 1):
            # The upper half of each block of lanes gets the last of its lower half.
            sources = [
                (lane >> level << level) - 1 if lane >> level & 1 else n_lanes for lane in range(n_lanes)
            ]
            sums = builder.add(sums, emit_shuffle(builder, sums, sums.type(None), sources))
        return sums

    return vector(vector), generate


@intrinsic
def last_lane(typing_context: Any, vector: Any) -> Any:
    """It, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_shuffle(builder, arguments[0], arguments[0], [vector.n_lanes - 1] * vector.n_lanes)

    return vector(vector), generate


@intrinsic
def lane(typing_context: Any, vector: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vector.dtype(vector, types.int64), generate


def _reinterpretation(given: Any, wanted: Any) -> Any:
    @intrinsic
    def reinterpret(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

        if isinstance(value, VectorType):
            return VectorType(wanted, value.n_lanes)(VectorType(given, value.n_lanes)), generate
        return wanted(given), generate

    return reinterpret


# Of a number or a vector. A float64's bits order non-negative floats, and an integer maximum vectorises.
float_bits = _reinterpretation(types.float64, types.int64)
bits_float = _reinterpretation(types.int64, types.float64)
