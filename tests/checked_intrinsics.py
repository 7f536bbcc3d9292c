"""The CPU kernels' intrinsics in plain Python, with the bounds checks that raw pointers lack."""

import numpy as np

LINE_BYTES = 64
COMPARE_LANES = 16
N_LANES = 8
STRIP_ROWS, STRIP_COLUMNS = 32, 16


class Pointer:
    def __init__(self, flat, start):
        self.flat, self.start = flat, start

    def window(self, index, length=1):
        first = self.start + int(index)
        if not 0 <= first <= len(self.flat) - length:
            raise IndexError(f"element {first} of {len(self.flat)}")
        return self.flat[first : first + length]

    def __getitem__(self, index):
        value = self.window(index)[0]
        # Numba widens integers before it computes with them, but for uint64.
        return int(value) if value.dtype.kind in "iu" and value.dtype != np.uint64 else value

    def __setitem__(self, index, value):
        self.window(index)[:] = np.array(value).astype(self.flat.dtype)  # which wraps, as a store does


def at(source, index):
    if isinstance(source, Pointer):
        return Pointer(source.flat, source.start + int(index))
    assert source.flags.c_contiguous
    return Pointer(source.reshape(-1), int(index))


def prefetch(pointer):
    """Any address may be prefetched."""


def fetch_add(pointer, amount):
    before = pointer[0]
    pointer[0] = before + amount
    return before


def exchange(pointer, value):
    before = pointer[0]
    pointer[0] = value
    return before


def load_shared(pointer):
    return pointer[0]


def pause():
    raise AssertionError("The only thread waits for another.")


def add_pair(pointer, first, second):
    pointer.window(0, 2)[:] += first, second


def count_below(pointer, value):
    return np.count_nonzero(pointer.window(0, COMPARE_LANES) < value)


def take_marks(pointer):
    marks = pointer.window(0, LINE_BYTES)
    bits = other_bytes(pointer, 0)
    marks[:] = 0
    return bits


def other_bytes(pointer, value):
    return np.packbits(pointer.window(0, LINE_BYTES) != value, bitorder="little").view("<u8")[0]


def mark_differences(marks, cells, row_starts, n_rows):
    lines = np.array([cells.window(start, LINE_BYTES) for start in row_starts.window(0, n_rows)])
    marks.window(0, LINE_BYTES)[:] = np.bitwise_or.reduce(lines ^ lines[0])


def transpose_strip(columns, column_step, cells, row_starts):
    strip = np.array([cells.window(start, STRIP_COLUMNS) for start in row_starts.window(0, STRIP_ROWS)])
    for column in range(STRIP_COLUMNS):
        columns.window(column * column_step, STRIP_ROWS)[:] = strip[:, column]


def run_lanes(pointer, n_steps):
    rows = pointer.window(0, n_steps * N_LANES).reshape(n_steps, N_LANES)
    rows[:] = rows.cumsum(axis=0)


def count_bits(bits):
    return int(bits).bit_count()


def bit_length(number):
    return int(number).bit_length()


def lowest_bit(bits):
    return (int(bits) & -int(bits)).bit_length() - 1


def float_bits(value):
    return int(np.float64(value).view(np.int64))


def bits_float(bits):
    return float(np.int64(bits).view(np.float64))


def copy_bytes(destination, source, n_bytes):
    length = n_bytes // source.flat.itemsize
    destination.window(0, length)[:] = source.window(0, length)


def load_word(pointer):
    return pointer.window(0, 8).view("<u8")[0]
