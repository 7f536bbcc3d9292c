"""One feature of one node as running sums over its occupied bins, the form that the search scores.

They come from a column of a histogram, or else from a few rows or entries, at a cost that does not depend on
the empty bins. All leave out absent classes.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.state import (
    FOR_PACKED_TABLES,
    PREFETCH_ROWS,
    Growth,
    Node,
    Sample,
    column_slots,
    tree_start,
)
from gputree.backends.cpu.native.intrinsics import Pointer, at, copy_bytes, lowest_bit, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Bytes, Floats, Int32s, Ints, Struct
from gputree.backends.cpu.native.vectors import load, mask_bits, store
from gputree.backends.cpu.table.binned import Place
from gputree.backends.cpu.table.lists import bin_of_code
from gputree.core.records import MAX_EXHAUSTIVE_CATEGORIES, VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import BYTE_VALUES

STRIP_FEATURES = 32
MAX_CUTS = max(BYTE_VALUES, 1 << (MAX_EXHAUSTIVE_CATEGORIES - 1))


class SumScratch(Struct):
    channels: Ints  # the node's that are in use
    channel_starts: Ints  # per class: where its bins begin in `bin_sums`
    # For each of a few rows: its place among the cells, where its class begins, and the amounts that it adds.
    row_starts: Ints
    row_planes: Int32s
    row_pairs: Ints
    row_numbers: Ints
    varies: Bytes  # per column: zero if they are known to agree in it
    strip: Bytes  # (rows, STRIP_FEATURES): a copy of some of their cells,
    strip_starts: Ints  # and each row's place in it
    bin_sums: Ints  # (channels in use, 256); all zero between features
    marks: Bytes  # per bin: nonzero if occupied; all zero between features
    # A feature of a shared column, laid out as a column of its own.
    unpacked_counts: Int32s
    unpacked_sums: Ints
    # The feature's cuts.
    occupied: Ints  # the occupied bins, in order
    running: Ints  # (channels in use + 1, cuts + 1): what each cut sends left, and last the totals
    floats: Floats  # (4, MAX_CUTS): scores, tie scores, and room to compute them
    per_bin: Ints  # of a categorical feature: (channels in use, occupied bins), not running,
    ranks: Ints  # and each occupied bin's place in the order that is cut

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        histograms, n_sums = growth.histograms, growth.width * BYTE_VALUES
        n_rows = histograms.few_rows + PREFETCH_ROWS
        n_strip_rows = n_rows if histograms.lane_slots.any() or growth.table.row_bytes > LINE_BYTES else 0
        n_unpacked = n_sums if growth.layout.is_packed else 0
        return cls.scratch(
            channels=growth.width,
            channel_starts=growth.width,
            row_starts=n_rows,
            row_numbers=n_rows,
            row_planes=n_rows,
            row_pairs=2 * n_rows,
            varies=np.ones(growth.layout.n_byte_columns + LINE_BYTES, np.uint8),
            strip=n_strip_rows * STRIP_FEATURES,
            strip_starts=np.arange(n_strip_rows) * STRIP_FEATURES,
            bin_sums=n_sums,
            marks=BYTE_VALUES,
            unpacked_counts=n_unpacked if growth.is_plain else 0,
            unpacked_sums=0 if growth.is_plain else n_unpacked,
            occupied=BYTE_VALUES,
            running=(growth.width + 1) * MAX_CUTS,
            floats=4 * MAX_CUTS,
            per_bin=n_sums,
            ranks=BYTE_VALUES,
        )


@inline
def list_channels(growth: Growth, scratch: SumScratch, totals: Pointer) -> int:
    n_used = 0
    for channel in range(growth.width):
        scratch.channels[n_used] = channel
        scratch.channel_starts[channel] = n_used * BYTE_VALUES
        n_used += totals[channel] != 0 or not growth.has_classes
    return n_used


@routine
def gather_rows(
    growth: Growth, scratch: SumScratch, sample: Sample, node: Node, first_column: int, end_column: int
) -> None:
    """Fetch what a node's few rows add, and find which of some columns are not constant in it."""
    rows, n_rows, amounts_start = at(sample.rows, node.start), node.count, tree_start(sample, node.start)
    row_starts, planes, pairs = scratch.row_starts, scratch.row_planes, scratch.row_pairs
    for position in range(n_rows):
        row = np.int64(rows[position])
        scratch.row_numbers[position], row_starts[position] = row, row * sample.row_bytes
        pairs[2 * position] = sample.weights[amounts_start + row * sample.row_step] if growth.weighted else 1
        if growth.has_classes:
            planes[position] = scratch.channel_starts[sample.labels[row]]
        else:
            pairs[2 * position + 1] = sample.values[amounts_start + row * sample.row_step]
    is_compared = growth.rules.max_features == growth.rules.tree_features  # those that a node draws do vary
    for first in range(first_column, end_column if is_compared else 0, LINE_BYTES):
        cells = at(sample.cells, first)
        first_line = load(at(cells, row_starts[0]), LINE_BYTES)
        differences = first_line ^ first_line
        for position in range(1, n_rows):
            differences |= first_line ^ load(at(cells, row_starts[position]), LINE_BYTES)
        store(at(scratch.varies, first), differences)


@routine
def copy_strip(scratch: SumScratch, sample: Sample, first_column: int, n_rows: int) -> None:
    """Each wide row is on a page of its own. Side by side, its next cells cost half as much to read."""
    cells = at(sample.cells, first_column)
    for position in range(n_rows):
        prefetch(at(cells, scratch.row_starts[position + PREFETCH_ROWS]))
        source = at(cells, scratch.row_starts[position])
        copy_bytes(at(scratch.strip, position * STRIP_FEATURES), source, STRIP_FEATURES)


@routine
def sums_from_rows(
    growth: Growth,
    scratch: SumScratch,
    cells: Bytes,
    row_starts: Ints,
    n_rows: int,
    n_slots: int,
    n_used: int,
) -> int:
    """Fill `occupied` and `running` from a feature's cells, and return the number of occupied bins."""
    planes, pairs, sums, marks = scratch.row_planes, scratch.row_pairs, scratch.bin_sums, scratch.marks
    counts = at(sums, (n_used - 1) * BYTE_VALUES)
    if growth.is_plain:
        for position in range(n_rows):
            bin_ = cells[row_starts[position]]
            marks[bin_] = 1
            sums[planes[position] + bin_] += 1
    else:
        for position in range(n_rows):
            bin_ = cells[row_starts[position]]
            marks[bin_] = 1
            if growth.has_classes:
                sums[planes[position] + bin_] += pairs[2 * position]
            else:
                sums[WEIGHT_CHANNEL * BYTE_VALUES + bin_] += pairs[2 * position]
                sums[VALUE_CHANNEL * BYTE_VALUES + bin_] += pairs[2 * position + 1]
            if growth.weighted:
                counts[bin_] += 1
    return _run_through_marks(scratch, n_slots, n_used)


@FOR_PACKED_TABLES.routine
def sums_from_entries(
    growth: Growth,
    scratch: SumScratch,
    index: int,
    feature: int,
    rows: Int32s,
    codes: Bytes,
    n_entries: int,
    n_used: int,
) -> int:
    """The same, from the node's rows that are outside the feature's commonest bin."""
    table, node, sums = growth.table, growth.nodes[index], scratch.bin_sums
    common, amounts_start = growth.layout.places[feature].common, tree_start(table, node.start)
    counts, totals = at(sums, (n_used - 1) * BYTE_VALUES), at(growth.totals, index * growth.width)
    for used in range(n_used):
        sums[used * BYTE_VALUES + common] = totals[scratch.channels[used]]
    for entry in range(n_entries):
        row, bin_ = np.int64(rows[entry]), bin_of_code(np.int64(codes[entry]), common)
        amount = amounts_start + row * table.row_step
        scratch.marks[bin_] = 1
        plane = (
            scratch.channel_starts[table.labels[row]] if growth.has_classes else WEIGHT_CHANNEL * BYTE_VALUES
        )
        _move_amount(at(sums, plane), common, bin_, table.weights[amount] if growth.weighted else 1)
        if not growth.has_classes:
            _move_amount(at(sums, VALUE_CHANNEL * BYTE_VALUES), common, bin_, table.values[amount])
        if growth.weighted:
            _move_amount(counts, common, bin_, 1)
    scratch.marks[common] = n_entries < node.count
    return _run_through_marks(scratch, growth.offsets[feature + 1] - growth.offsets[feature], n_used)


@inline
def _move_amount(sums: Pointer, source: int, destination: int, amount: int) -> None:
    sums[source] -= amount
    sums[destination] += amount


@inline
def _run_through_marks(scratch: SumScratch, n_slots: int, n_used: int) -> int:
    occupied, n_occupied = scratch.occupied, 0
    for first in range(0, n_slots, LINE_BYTES):
        marks = load(at(scratch.marks, first), LINE_BYTES)
        store(at(scratch.marks, first), marks ^ marks)
        bits = mask_bits(marks != 0)
        while bits:
            occupied[n_occupied] = first + lowest_bit(bits)
            n_occupied += 1
            bits &= bits - np.uint64(1)
    for used in range(n_used):
        sums, running = at(scratch.bin_sums, used * BYTE_VALUES), at(scratch.running, used * n_occupied)
        total = 0
        for index in range(n_occupied):
            slot = occupied[index]
            total += sums[slot]
            sums[slot] = 0
            running[index] = total
    return n_occupied


@FOR_PACKED_TABLES.routine
def unpack_feature(
    growth: Growth, scratch: SumScratch, totals: Ints, feature: int, counts: Int32s, sums: Ints, n_used: int
) -> None:
    """From the sums of its shared column. The commonest bin gets what the codes leave of the totals."""
    place, n_slots = growth.layout.places[feature], growth.offsets[feature + 1] - growth.offsets[feature]
    for used in range(n_used):
        channel = scratch.channels[used]
        first, own_first, rest = (
            channel * column_slots(growth, place.column) + place.first_slot,
            channel * n_slots,
            totals[channel],
        )
        if growth.is_plain:
            _unpack_channel(place, at(counts, first), at(scratch.unpacked_counts, own_first), n_slots, rest)
        else:
            _unpack_channel(place, at(sums, first), at(scratch.unpacked_sums, own_first), n_slots, rest)


@inline
def _unpack_channel(place: Place, by_code: Pointer, by_bin: Pointer, n_slots: int, rest: int) -> None:
    common, n_codes = place.common, place.n_codes
    for code in range(n_slots - 1):
        amount = by_code[code] if code < n_codes else 0
        by_bin[bin_of_code(code, common)] = amount
        rest -= amount
    by_bin[common] = rest


@routine
def sums_from_histogram(
    growth: Growth, scratch: SumScratch, counts: Int32s, sums: Ints, n_slots: int, n_used: int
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
