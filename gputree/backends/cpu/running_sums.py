"""One feature of one node as running sums over its occupied bins, the form that the search scores.

A large node's come from a histogram. A small node's are counted from its rows in scratch space, at a
cost that does not depend on the empty bins. Both leave out absent classes.
"""

import numpy as np

from gputree.backends.cpu.intrinsics import (
    LINE_BYTES,
    Pointer,
    at,
    copy_bytes,
    lowest_bit,
    mark_differences,
    prefetch,
    take_marks,
)
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.state import PREFETCH_ROWS, Growth, Node, Sample, Scratch, tree_start
from gputree.backends.cpu.structs import Bytes, Int32s, Ints
from gputree.core.records import MAX_EXHAUSTIVE_CATEGORIES, VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import BYTE_VALUES

STRIP_FEATURES = 32
MAX_CUTS = max(BYTE_VALUES, 1 << (MAX_EXHAUSTIVE_CATEGORIES - 1))


@inline
def list_channels(growth: Growth, scratch: Scratch, totals: Pointer) -> int:
    n_used = 0
    for channel in range(growth.width):
        scratch.channels[n_used] = channel
        scratch.channel_starts[channel] = n_used * BYTE_VALUES
        n_used += totals[channel] != 0 or not growth.n_classes
    return n_used


@routine
def gather_rows(growth: Growth, scratch: Scratch, sample: Sample, node: Node) -> None:
    """Fetch what a small node's rows add, and find the features that are not constant in it."""
    rows, n_rows, own = at(sample.rows, node.start), node.count, tree_start(sample, node.start)
    row_starts, planes, pairs = scratch.row_starts, scratch.row_planes, scratch.row_pairs
    for position in range(n_rows):
        row = np.int64(rows[position])
        row_starts[position] = row * sample.row_bytes
        pairs[2 * position] = sample.weights[own + row * sample.row_step] if growth.weighted else 1
        if growth.n_classes:
            planes[position] = scratch.channel_starts[sample.labels[row]]
        else:
            pairs[2 * position + 1] = sample.values[own + row * sample.row_step]
    for first in range(0, growth.n_features, LINE_BYTES):
        mark_differences(at(scratch.varies, first), at(sample.cells, first), row_starts, n_rows)


@inline
def copy_strip(scratch: Scratch, sample: Sample, first_feature: int, n_rows: int) -> None:
    """Each wide row is on a page of its own. Side by side, its next cells cost half as much to read."""
    cells = at(sample.cells, first_feature)
    for position in range(n_rows):
        prefetch(at(cells, scratch.row_starts[position + PREFETCH_ROWS]))
        source = at(cells, scratch.row_starts[position])
        copy_bytes(at(scratch.strip, position * STRIP_FEATURES), source, STRIP_FEATURES)


@routine
def sums_from_rows(
    growth: Growth, scratch: Scratch, cells: Bytes, row_starts: Ints, n_rows: int, n_slots: int, n_used: int
) -> int:
    """Fill `occupied` and `running` from a feature's cells, and return the number of occupied bins."""
    planes, pairs, sums = scratch.row_planes, scratch.row_pairs, scratch.small_sums
    marks, occupied, counts = scratch.marks, scratch.occupied, at(sums, (n_used - 1) * BYTE_VALUES)
    if growth.is_plain:
        for position in range(n_rows):
            bin_ = cells[row_starts[position]]
            marks[bin_] = 1
            sums[planes[position] + bin_] += 1
    else:
        for position in range(n_rows):
            bin_ = cells[row_starts[position]]
            marks[bin_] = 1
            if growth.n_classes:
                sums[planes[position] + bin_] += pairs[2 * position]
            else:
                sums[WEIGHT_CHANNEL * BYTE_VALUES + bin_] += pairs[2 * position]
                sums[VALUE_CHANNEL * BYTE_VALUES + bin_] += pairs[2 * position + 1]
            if growth.weighted:
                counts[bin_] += 1

    n_occupied = 0
    for first in range(0, n_slots, LINE_BYTES):
        bits = take_marks(at(marks, first))
        while bits:
            occupied[n_occupied] = first + lowest_bit(bits)
            n_occupied += 1
            bits &= bits - np.uint64(1)

    for used in range(n_used):
        own, running = at(sums, used * BYTE_VALUES), at(scratch.running, used * n_occupied)
        total = 0
        for index in range(n_occupied):
            slot = occupied[index]
            total += own[slot]
            own[slot] = 0
            running[index] = total
    return n_occupied


@routine
def sums_from_histogram(
    growth: Growth, scratch: Scratch, counts: Int32s, sums: Ints, n_slots: int, n_used: int
) -> int:
    """Fill `occupied` and `running` from a column, and return the number of occupied bins."""
    channels, occupied = scratch.channels, scratch.occupied
    row_counts = at(sums, (growth.width - 1 if growth.weighted else WEIGHT_CHANNEL) * n_slots)
    if growth.is_plain:
        row_counts = scratch.running
        for slot in range(n_slots):
            row_counts[slot] = 0
        for used in range(n_used):
            own_counts = at(counts, channels[used] * n_slots)
            for slot in range(n_slots):
                row_counts[slot] += own_counts[slot]

    n_occupied = 0
    for slot in range(n_slots):
        occupied[n_occupied] = slot
        n_occupied += row_counts[slot] != 0

    for used in range(n_used):
        first, running = channels[used] * n_slots, at(scratch.running, used * n_occupied)
        if growth.is_plain:
            _run_through(at(counts, first), occupied, n_occupied, running)
        else:
            _run_through(at(sums, first), occupied, n_occupied, running)
    return n_occupied


@inline
def _run_through(slots: Pointer, occupied: Pointer, n_occupied: int, running: Pointer) -> None:
    total = 0
    for index in range(n_occupied):
        total += slots[occupied[index]]
        running[index] = total
