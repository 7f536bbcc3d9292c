"""The CPU kernels' intrinsics in plain Python, with the bounds checks that raw pointers lack."""

import numpy as np

LINE_BYTES = 64
COMPARE_LANES = 16


class Pointer:
    def __init__(self, flat, start):
        self.flat, self.start = flat, start

    def window(self, index, length=1):
        first = self.start + int(index)
        if not 0 <= first <= len(self.flat) - length:
            raise IndexError(f"element {first} of {len(self.flat)}")
        return self.flat[first : first + length]

    def __getitem__(self, index):
        return self.window(index).item()

    def __setitem__(self, index, value):
        self.window(index)[0] = value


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


def add_pair(pointer, first, second):
    pointer.window(0, 2)[:] += first, second


def count_below(pointer, value):
    return np.count_nonzero(pointer.window(0, COMPARE_LANES) < value)


def take_marks(pointer):
    marks = pointer.window(0, LINE_BYTES)
    bits = np.packbits(marks != 0, bitorder="little").view("<u8")[0]
    marks[:] = 0
    return bits


def mark_differences(marks, first, second):
    marks.window(0, LINE_BYTES)[:] |= first.window(0, LINE_BYTES) ^ second.window(0, LINE_BYTES)


def lowest_bit(bits):
    return (int(bits) & -int(bits)).bit_length() - 1


def float_bits(value):
    return int(np.float64(value).view(np.int64))


def bits_float(bits):
    return float(np.int64(bits).view(np.float64))


def copy_bytes(destination, source, n_bytes):
    destination.window(0, n_bytes)[:] = source.window(0, n_bytes)


def load_word(pointer):
    return pointer.window(0, 8).view("<u8")[0]
