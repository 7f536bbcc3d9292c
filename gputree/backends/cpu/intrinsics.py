"""Instructions that Numba does not emit by itself, as portable LLVM.

Kernels index through pointers from `at`, which spares Numba's test for negative indices.
"""

import platform
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Pointer: TypeAlias = Any

LINE_BYTES = 64
COMPARE_LANES = 16
N_LANES = 8
STRIP_ROWS, STRIP_COLUMNS = 32, 16  # what `transpose_strip` takes

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_LINE = ir.VectorType(_BYTE, LINE_BYTES)


def _load(builder: Any, pointer: Any, vector_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)


def _store(builder: Any, vector: Any, pointer: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))


def _repeat(builder: Any, value: Any, n_lanes: int) -> Any:
    first_lane = builder.insert_element(ir.VectorType(value.type, n_lanes)(ir.Undefined), value, _INT32(0))
    return _shuffle(builder, first_lane, first_lane, [0] * n_lanes)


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
    """Add atomically, and return the value before. All threads see the atomic steps in one order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], arguments[1], "seq_cst")

    return pointer.dtype(pointer, pointer.dtype), generate


@intrinsic
def exchange(typing_context: Any, pointer: Any, value: Any) -> Any:
    """Store atomically, and return the value before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("xchg", arguments[0], arguments[1], "seq_cst")

    return pointer.dtype(pointer, pointer.dtype), generate


@intrinsic
def load_shared(typing_context: Any, pointer: Any) -> Any:
    """An int64 that another thread may change."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "seq_cst", 8)

    return types.int64(types.CPointer(types.int64)), generate


@intrinsic
def pause(typing_context: Any) -> Any:
    """Tell the processor that this thread only waits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if platform.machine().lower() in ("x86_64", "amd64"):
            function_type = ir.FunctionType(ir.VoidType(), [])
            builder.call(
                cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse2.pause"), []
            )

    return types.void(), generate


@intrinsic
def call_step(typing_context: Any, step: Any, state: Any, scratch: Any, task: Any) -> Any:
    """Call a routine of the form `step(state, scratch, task)`, given the addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        step_type = ir.FunctionType(_INT64, [cgutils.voidptr_t, cgutils.voidptr_t, _INT64])
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[1:3]]
        return builder.call(builder.inttoptr(arguments[0], step_type.as_pointer()), [*pointers, arguments[3]])

    return types.int64(types.int64, types.int64, types.int64, types.int64), generate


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
        every_lane = _repeat(builder, arguments[1], COMPARE_LANES)
        below = builder.fcmp_ordered("<", _load(builder, arguments[0], vector_type), every_lane)
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(COMPARE_LANES)), _INT64))

    return types.int64(pointer, pointer.dtype), generate


@intrinsic
def take_marks(typing_context: Any, pointer: Any) -> Any:
    """A bit for each nonzero byte among the LINE_BYTES at the pointer, which are then cleared."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        marks = builder.icmp_unsigned("!=", _load(builder, arguments[0], _LINE), _LINE(None))
        _store(builder, _LINE(None), arguments[0])
        return builder.bitcast(marks, _INT64)

    return types.uint64(pointer), generate


@intrinsic
def other_bytes(typing_context: Any, pointer: Any, value: Any) -> Any:
    """A bit for each of the LINE_BYTES at the pointer that differs from the value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        every_lane = _repeat(builder, arguments[1], LINE_BYTES)
        differs = builder.icmp_unsigned("!=", _load(builder, arguments[0], _LINE), every_lane)
        return builder.bitcast(differs, _INT64)

    return types.uint64(pointer, types.uint8), generate


@intrinsic
def mark_differences(typing_context: Any, marks: Any, cells: Any, row_starts: Any, n_rows: Any) -> Any:
    """Make each of LINE_BYTES marks nonzero if the rows at `cells + row_starts[i]` differ in that byte."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def line_of(position: Any) -> Any:
            start = builder.load(builder.gep(arguments[2], [position]))
            return _load(builder, builder.gep(arguments[1], [start]), _LINE)

        first, found = line_of(_INT64(0)), cgutils.alloca_once_value(builder, _LINE(None))
        with cgutils.for_range(builder, arguments[3]) as loop:
            builder.store(builder.or_(builder.load(found), builder.xor(first, line_of(loop.index))), found)
        _store(builder, builder.load(found), arguments[0])

    return types.void(marks, cells, row_starts, types.int64), generate


@intrinsic
def transpose_strip(typing_context: Any, columns: Any, column_step: Any, cells: Any, row_starts: Any) -> Any:
    """`columns[j * column_step + i] = cells[row_starts[i] + j]`, for STRIP_ROWS and STRIP_COLUMNS."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size, half = STRIP_COLUMNS, STRIP_COLUMNS // 2
        starts = [builder.load(builder.gep(arguments[3], [_INT64(row)])) for row in range(STRIP_ROWS)]
        row_type = ir.VectorType(_BYTE, size)
        rows = [_load(builder, builder.gep(arguments[2], [start]), row_type) for start in starts]
        # Two squares lie side by side. Interleaving their rows' bytes four times over transposes each.
        vectors = [_shuffle(builder, rows[i], rows[size + i], list(range(STRIP_ROWS))) for i in range(size)]
        low = [
            square + byte + source
            for square in (0, size)
            for byte in range(half)
            for source in (0, STRIP_ROWS)
        ]
        for _ in range(4):
            vectors = [
                _shuffle(builder, vectors[i], vectors[half + i], [lane + shift for lane in low])
                for i in range(half)
                for shift in (0, half)
            ]
        for column, vector in enumerate(vectors):
            _store(builder, vector, builder.gep(arguments[0], [builder.mul(arguments[1], _INT64(column))]))

    return types.void(columns, types.int64, cells, row_starts), generate


@intrinsic
def run_lanes(typing_context: Any, pointer: Any, n_steps: Any) -> Any:
    """Turn so many rows of N_LANES elements into running sums down the rows."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row_type = ir.VectorType(context.get_value_type(pointer.dtype), N_LANES)
        total = cgutils.alloca_once_value(builder, row_type(None))
        with cgutils.for_range(builder, arguments[1]) as loop:
            row = builder.gep(arguments[0], [builder.mul(loop.index, _INT64(N_LANES))])
            builder.store(builder.add(builder.load(total), _load(builder, row, row_type)), total)
            _store(builder, builder.load(total), row)

    return types.void(pointer, types.int64), generate


@intrinsic
def count_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


@intrinsic
def bit_length(typing_context: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(_INT64(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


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
