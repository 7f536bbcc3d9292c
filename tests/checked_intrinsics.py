"""The CPU kernels' intrinsics and vectors in plain Python, with the bounds checks that raw pointers lack."""

import numpy as np

from gputree.backends.cpu.native.intrinsics import STRIP_COLUMNS, STRIP_ROWS


class Pointer:
    def __init__(self, flat, start):
        self.flat, self.start = flat, start

    def window(self, index, length=1):
        first = self.start + int(index)
        if not 0 <= first <= len(self.flat) - length:
            raise IndexError(f"element {first} of {len(self.flat)}")
        return self.flat[first : first + length]

    def __getitem__(self, index):
        return widened(self.window(index)[0])

    def __setitem__(self, index, value):
        self.window(index)[:] = np.array(value).astype(self.flat.dtype)  # which wraps, as a store does


def widened(value):
    """Numba widens integers before it computes with them, but for uint64."""
    return int(value) if value.dtype.kind in "iu" and value.dtype != np.uint64 else value


def at(source, index):
    if isinstance(source, Pointer):
        return Pointer(source.flat, source.start + int(index))
    assert source.flags.c_contiguous
    return Pointer(source.reshape(-1), int(index))


def prefetch(pointer):
    """Any address may be prefetched."""


prefetch_for_later = prefetch


def copy_bytes(destination, source, n_bytes):
    length = n_bytes // source.flat.itemsize
    destination.window(0, length)[:] = source.window(0, length)


def load_word(pointer):
    return pointer.window(0, 8).view("<u8")[0]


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


class Address(int):
    """It remembers what it points to."""

    thing = None


def address(thing, number=None):
    own = Address(number or id(thing))
    own.thing = thing
    return own


def call_step(step, state, thread, task):
    step.thing(state.thing, thread, task)


def transpose_strip(columns, column_step, cells, row_starts):
    strip = np.array([cells.window(start, STRIP_COLUMNS) for start in row_starts.window(0, STRIP_ROWS)])
    for column in range(STRIP_COLUMNS):
        columns.window(column * column_step, STRIP_ROWS)[:] = strip[:, column]


def count_bits(bits):
    return int(bits).bit_count()


def bit_length(number):
    return int(number).bit_length()


def lowest_bit(bits):
    return (int(bits) & -int(bits)).bit_length() - 1


class Vector(np.ndarray):
    """A value, which `+=` replaces. A scalar beside it takes its type."""

    def __array_ufunc__(self, function, method, *operands, out=None):
        dtypes = [own.dtype for own in operands if isinstance(own, Vector) and own.dtype != bool]
        plain = (np.asarray(own).astype(dtypes[0]) if dtypes else np.asarray(own) for own in operands)
        return np.asarray(getattr(function, method)(*plain)).view(Vector)


def load(pointer, n_lanes):
    return pointer.window(0, n_lanes).copy().view(Vector)


def store(pointer, vector):
    assert vector.dtype == pointer.flat.dtype
    pointer.window(0, len(vector))[:] = vector


def where(mask, if_so, if_not):
    return np.where(mask, np.asarray(if_so).astype(if_not.dtype), if_not).view(Vector)


def mask_bits(mask):
    return np.uint64(int.from_bytes(np.packbits(np.asarray(mask), bitorder="little").tobytes(), "little"))


def running_sums(vector):
    return np.asarray(vector).cumsum(dtype=vector.dtype).view(Vector)


def last_lane(vector):
    return np.full(len(vector), vector[-1]).view(Vector)


def lane(vector, index):
    return widened(vector[index])


def float_bits(value):
    return value.view(np.int64) if isinstance(value, Vector) else int(np.float64(value).view(np.int64))


def bits_float(bits):
    return bits.view(np.float64) if isinstance(bits, Vector) else np.int64(bits).view(np.float64)
