"""Instructions that Numba does not emit by itself, as portable LLVM.

Kernels index through pointers from `at`, which spares Numba's test for negative indices.
"""

import platform
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gputree.backends.cpu.native.vectors import emit_load, emit_shuffle, emit_store

Pointer: TypeAlias = Any

STRIP_ROWS, STRIP_COLUMNS = 32, 16  # what `transpose_strip` takes

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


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


def _prefetcher(closeness: int) -> Any:
    @intrinsic
    def prefetch(typing_context: Any, pointer: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
            function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
            address, for_reading, is_data = (
                builder.bitcast(arguments[0], cgutils.voidptr_t),
                _INT32(0),
                _INT32(1),
            )
            builder.call(function, [address, for_reading, _INT32(closeness), is_data])

        return types.void(pointer), generate

    return prefetch


# The second leaves the first-level cache alone.
prefetch, prefetch_for_later = _prefetcher(3), _prefetcher(2)


@intrinsic
def copy_bytes(typing_context: Any, destination: Any, source: Any, n_bytes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cgutils.raw_memcpy(builder, *arguments, itemsize=1)

    return types.void(destination, source, types.intp), generate


@intrinsic
def load_word(typing_context: Any, pointer: Any) -> Any:
    """The eight bytes at the pointer, the first as the lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_load(builder, arguments[0], _INT64)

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


def emit_pause(builder: Any, machine: str) -> None:
    """Arm's own hint takes no time, so a barrier stands in for it."""
    if machine.lower() in ("x86_64", "amd64"):
        name, operands = "llvm.x86.sse2.pause", []
    elif machine.lower() in ("aarch64", "arm64"):
        name, operands = "llvm.aarch64.isb", [_INT32(15)]
    else:
        return
    function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)


@intrinsic
def pause(typing_context: Any) -> Any:
    """Tell the processor that this thread only waits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emit_pause(builder, platform.machine())

    return types.void(), generate


@intrinsic
def address(typing_context: Any, thing: Any) -> Any:
    """Of a struct or a routine, for `call_step`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(thing, types.ExternalFunction):
            return builder.ptrtoint(arguments[0], _INT64)
        argument_types = [context.get_value_type(own) for own in thing.sig.args]
        function_type = ir.FunctionType(context.get_value_type(thing.sig.return_type), argument_types)
        return builder.ptrtoint(
            cgutils.get_or_insert_function(builder.module, function_type, thing.symbol), _INT64
        )

    return types.int64(thing), generate


@intrinsic
def call_step(typing_context: Any, step: Any, state: Any, thread: Any, task: Any) -> Any:
    """Call a C function of three words, such as a routine `step(state, thread, task)`, by its address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        step_type = ir.FunctionType(ir.VoidType(), [_INT64] * 3)
        builder.call(builder.inttoptr(arguments[0], step_type.as_pointer()), arguments[1:])

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


@intrinsic
def transpose_strip(typing_context: Any, columns: Any, column_step: Any, cells: Any, row_starts: Any) -> Any:
    """`columns[j * column_step + i] = cells[row_starts[i] + j]`, for STRIP_ROWS and STRIP_COLUMNS."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size, half = STRIP_COLUMNS, STRIP_COLUMNS // 2
        starts = [builder.load(builder.gep(arguments[3], [_INT64(row)])) for row in range(STRIP_ROWS)]
        row_type = ir.VectorType(_BYTE, size)
        rows = [emit_load(builder, builder.gep(arguments[2], [start]), row_type) for start in starts]
        # Two squares lie side by side. Interleaving their rows' bytes four times over transposes each.
        vectors = [
            emit_shuffle(builder, rows[i], rows[size + i], list(range(STRIP_ROWS))) for i in range(size)
        ]
        low = [
            square + byte + source
            for square in (0, size)
            for byte in range(half)
            for source in (0, STRIP_ROWS)
        ]
        for _ in range(4):
            vectors = [
                emit_shuffle(builder, vectors[i], vectors[half + i], [lane + shift for lane in low])
                for i in range(half)
                for shift in (0, half)
            ]
        for column, vector in enumerate(vectors):
            emit_store(
                builder, vector, builder.gep(arguments[0], [builder.mul(arguments[1], _INT64(column))])
            )

    return types.void(columns, types.int64, cells, row_starts), generate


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
