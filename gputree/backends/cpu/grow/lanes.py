"""Count and screen N_LANES neighbouring features of a node at once, for Gini with plain class counts.

Scoring a feature's cuts takes a running sum for each class, which does not vectorise along the bins, but
does across features. So all are first scored roughly, in float32, and only those that may beat the best
split so far are scored exactly. The rough score errs upwards, so it never changes a tree. A tree of 10
classes on 800 features is 1.4 times as fast with it.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.running_sums import STRIP_FEATURES, SumScratch
from gputree.backends.cpu.grow.state import FOR_LANES, Growth
from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.structs import (
    LINE_BYTES,
    Bytes,
    Float32s,
    Int32s,
    Ints,
    Struct,
    UInt16s,
    aligned_zeros,
)
from gputree.backends.cpu.native.vectors import load, store
from gputree.core.types import BYTE_VALUES

N_LANES = 8
LANE_COUNT = np.uint16
MAX_LANE_ROWS = (1 << 16) - 1
MAX_LANE_CLASSES = 32
# A class's counts, as (bins, lanes). The excess keeps the classes out of each other's cache sets.
LANE_PLANE = BYTE_VALUES * N_LANES + LINE_BYTES
# A class's gap is off by under 2^-21 of the node's rows. Then the true sum of squares is under the rough one
# times the first, plus the squared rows times the second.
GAP_FACTOR, GAP_ERROR = 1 + 2.0**-9, 2.0**-31


class LaneScratch(Struct):
    sums: SumScratch
    counts: UInt16s  # (classes in use, LANE_PLANE)
    left_rows: UInt16s  # (bins, lanes): their sum over the classes
    bounds: Float32s
    bound_bits: Int32s  # the same memory

    @classmethod
    def allocate(cls, growth: Growth, sums: SumScratch) -> Self:
        n_entries = LANE_PLANE if growth.histograms.lane_slots.any() else 0
        bounds = aligned_zeros(n_entries, np.float32)
        counts = growth.width * n_entries
        return cls.scratch(
            sums=sums, counts=counts, left_rows=n_entries, bounds=bounds, bound_bits=bounds.view(np.int32)
        )


@FOR_LANES.routine
def count_lanes(scratch: LaneScratch, cells: Bytes, n_rows: int, n_slots: int, n_used: int) -> None:
    """Fill `counts` with the running counts of some columns of the strip, up to so many slots."""
    counts = scratch.counts
    for used in range(n_used):
        plane = at(counts, used * LANE_PLANE)
        for entry in range(n_slots * N_LANES):
            plane[entry] = 0
    for position in range(n_rows):
        bins = at(cells, position * STRIP_FEATURES)
        plane = at(counts, (scratch.sums.row_planes[position] >> 8) * LANE_PLANE)
        for lane in range(N_LANES):
            plane[np.int64(bins[lane]) * N_LANES + lane] += 1
    for used in range(n_used):
        plane = at(counts, used * LANE_PLANE)
        running = load(plane, N_LANES)
        for slot in range(1, n_slots):
            running += load(at(plane, slot * N_LANES), N_LANES)
            store(at(plane, slot * N_LANES), running)


@FOR_LANES.routine
def screen_lanes(scratch: LaneScratch, totals: Ints, n_rows: int, n_slots: int, n_used: int) -> None:
    """Begin `bounds` with a bound on each lane's gain, for cuts that send missing values right.

    A class's gap is its rows on the left, less its fair share of them. The gain is the sum of their
    squares, times the rows, over the product of both sides' rows.
    """
    n_entries, n_left, bounds = n_slots * N_LANES, scratch.left_rows, scratch.bounds
    for entry in range(n_entries):
        n_left[entry], bounds[entry] = 0, 0
    # Two classes at a time halve the loads and stores of the sums. An odd one is paired with itself.
    for used in range(0, n_used, 2):
        has_second = used + 1 < n_used
        first, mask = (
            at(scratch.counts, used * LANE_PLANE),
            LANE_COUNT(MAX_LANE_ROWS if has_second else 0),
        )
        second = at(first, has_second * LANE_PLANE)
        for entry in range(n_entries):
            n_left[entry] += first[entry] + (second[entry] & mask)
    for used in range(0, n_used, 2):
        other = min(used + 1, n_used - 1)
        first, second = (
            at(scratch.counts, used * LANE_PLANE),
            at(scratch.counts, other * LANE_PLANE),
        )
        first_share = np.float32(totals[scratch.sums.channels[used]] / n_rows)
        second_share, second_weight = (
            np.float32(totals[scratch.sums.channels[other]] / n_rows),
            np.float32(other - used),
        )
        for entry in range(n_entries):
            left = np.float32(n_left[entry])
            first_gap = np.float32(first[entry]) - first_share * left
            second_gap = np.float32(second[entry]) - second_share * left
            bounds[entry] += first_gap * first_gap + second_weight * second_gap * second_gap
    rows, factor = np.float32(n_rows), np.float32(GAP_FACTOR * n_rows)
    error, zero = np.float32(GAP_ERROR * n_rows * n_rows * n_rows), np.float32(0)
    for entry in range(n_entries):
        left = np.float32(n_left[entry])
        sides = left * (rows - left)
        bound = (bounds[entry] * factor + error) / sides
        bounds[entry] = bound if sides > zero else zero
    bits = scratch.bound_bits  # which order as the bounds do, and whose maximum vectorises
    while n_slots > 1:  # fold the upper half of the bins onto the lower
        n_folded, n_slots = n_slots // 2, n_slots - n_slots // 2
        upper = at(bits, n_slots * N_LANES)
        for entry in range(n_folded * N_LANES):
            bits[entry] = max(bits[entry], upper[entry])


@inline
def lane_has_missing(scratch: LaneScratch, lane: int, n_slots: int, n_rows: int) -> bool:
    return scratch.left_rows[(n_slots - 2) * N_LANES + lane] != n_rows


@FOR_LANES.routine
def sums_from_lane(scratch: LaneScratch, lane: int, n_slots: int, n_used: int) -> int:
    """Fill `occupied` and `running`, and return the number of occupied bins."""
    occupied, n_occupied, before = scratch.sums.occupied, 0, np.int64(0)
    for slot in range(n_slots):
        n_left = np.int64(scratch.left_rows[slot * N_LANES + lane])
        occupied[n_occupied] = slot
        n_occupied += n_left != before
        before = n_left
    for used in range(n_used):
        counts, running = (
            at(scratch.counts, used * LANE_PLANE + lane),
            at(scratch.sums.running, used * n_occupied),
        )
        for index in range(n_occupied):
            running[index] = counts[occupied[index] * N_LANES]
    return n_occupied
