"""Instructions that Numba does not emit by itself, as portable LLVM.

Kernels index through pointers from `at`, which spares Numba's test for negative indices.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Pointer: TypeAlias = Any

LINE_BYTES = 64
COMPARE_LANES = 16

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LINE = ir.VectorType(_BYTE, LINE_BYTES)


def _load(builder: Any, pointer: Any, vector_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)


@intrinsic
def at(typing_context: Any, source: Any, index: Any) -> Any:
    """A pointer to element `index` of a contiguous array, or `index` elements past a pointer."""
    if isinstance(source, types.Array) and source.layout != "C":
        return None  # no signature: a typing error

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        base = arguments[0]
        if isinstance(source, types.Array):
            base = context.make_array(source)(context, builder, base).data
        return builder.gep(base, [arguments[1]], inbounds=False)

    return types.CPointer(source.dtype)(source, types.intp), generate


@intrinsic
def prefetch(typing_context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(
            function, [builder.bitcast(arguments[0], cgutils.voidptr_t), for_reading, keep_close, is_data]
        )

    return types.void(pointer), generate


@intrinsic
def copy_bytes(typing_context: Any, destination: Any, source: Any, n_bytes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cgutils.raw_memcpy(builder, *arguments, itemsize=1)

    return types.void(destination, source, types.intp), generate


@intrinsic
def load_word(typing_context: Any, pointer: Any) -> Any:
    """The eight bytes at the pointer, the first as the lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, arguments[0], _INT64)

    return types.uint64(pointer), generate


@intrinsic
def fetch_add(typing_context: Any, pointer: Any, amount: Any) -> Any:
    """Add atomically, and return the value before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], arguments[1], "monotonic")

    return pointer.dtype(pointer, pointer.dtype), generate


@intrinsic
def add_pair(typing_context: Any, pointer: Any, first: Any, second: Any) -> Any:
    """Add to the two int64 at the pointer with one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair_type = ir.VectorType(_INT64, 2)
        pair = pair_type(ir.Undefined)
        for lane, amount in enumerate(arguments[1:]):
            pair = builder.insert_element(pair, amount, _INT32(lane))
        total = builder.add(_load(builder, arguments[0], pair_type), pair)
        builder.store(total, builder.bitcast(arguments[0], pair_type.as_pointer()), align=8)

    return types.void(pointer, types.int64, types.int64), generate


@intrinsic
def count_below(typing_context: Any, pointer: Any, value: Any) -> Any:
    """How many of the COMPARE_LANES floats at the pointer are less than the value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(arguments[1].type, COMPARE_LANES)
        first_lane = builder.insert_element(vector_type(ir.Undefined), arguments[1], _INT32(0))
        every_lane = builder.shuffle_vector(
            first_lane, first_lane, ir.VectorType(_INT32, COMPARE_LANES)(None)
        )
        below = builder.fcmp_ordered("<", _load(builder, arguments[0], vector_type), every_lane)
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(COMPARE_LANES)), _INT64))

    return types.int64(pointer, pointer.dtype), generate


@intrinsic
def take_marks(typing_context: Any, pointer: Any) -> Any:
    """A bit for each nonzero byte among the LINE_BYTES at the pointer, which are then cleared."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        marks = builder.icmp_unsigned("!=", _load(builder, arguments[0], _LINE), _LINE(None))
        builder.store(_LINE(None), builder.bitcast(arguments[0], _LINE.as_pointer()), align=1)
        return builder.bitcast(marks, _INT64)

    return types.uint64(pointer), generate


@intrinsic
def mark_differences(typing_context: Any, marks: Any, first: Any, second: Any) -> Any:
    """`marks |= first ^ second` on LINE_BYTES bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, one, other = (_load(builder, pointer, _LINE) for pointer in arguments)
        new = builder.or_(old, builder.xor(one, other))
        builder.store(new, builder.bitcast(arguments[0], _LINE.as_pointer()), align=1)

    return types.void(marks, first, second), generate


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a nonzero word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.uint64), generate


@intrinsic
def float_bits(typing_context: Any, value: Any) -> Any:
    """A float64's bits. They order non-negative floats, and an integer maximum vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], _INT64)

    return types.int64(types.float64), generate


@intrinsic
def bits_float(typing_context: Any, bits: Any) -> Any:
    """The inverse of `float_bits`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.DoubleType())

    return types.float64(types.int64), generate
