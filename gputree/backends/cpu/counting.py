"""Count rows into a thread's tile: the sums of some columns, which stay in cache.

Rows are taken a block at a time, and the block's cells are copied column by column. A few columns then
take all its rows while their sums are in the first-level cache, and meanwhile the next block is fetched.

A slot is a plain count or a pair: a class's weight and its rows, or a weight and a value. In the last
case the rows are counted in the weight's low bits or, if it leaves none, in a second plane.
"""

import numpy as np

from gputree.backends.cpu.intrinsics import (
    LINE_BYTES,
    STRIP_COLUMNS,
    STRIP_ROWS,
    Pointer,
    add_pair,
    at,
    bit_length,
    count_bits,
    lowest_bit,
    other_bytes,
    prefetch,
    transpose_strip,
)
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.state import Growth, Sample, Scratch, tree_start
from gputree.backends.cpu.structs import Int32s, Ints
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import BYTE_VALUES

BLOCK_ROWS = 1024
# The excess in each of these keeps neighbours out of each other's cache sets.
BLOCK_STEP = BLOCK_ROWS + LINE_BYTES
PLANE_SLOTS = BYTE_VALUES + 4
# Columns that take a row together, so that one's sum need not wait for the row before.
GROUP_COLUMNS = 4
# With rows at most so far apart on average, a cache line of a column holds several.
MAX_COLUMN_GAP = 20
# A group takes this many rows, and then asks for its share of the next block.
RUN_ROWS = 32
# A column in which at most so many of the first LINE_BYTES rows differ from the first is skewed.
MAX_RARE_ROWS = 10


@inline
def planes_of(growth: Growth) -> int:
    return growth.n_classes if growth.n_classes else 1 + growth.weighted


@inline
def _bits_for_count(growth: Growth, n_rows: int) -> int:
    """The low bits of a regression weight that can count so many rows, or 0."""
    n_bits = bit_length(n_rows)
    fits = growth.weighted and not growth.n_classes and growth.histograms.weight_bits + 2 * n_bits <= 63
    return n_bits if fits else 0


@routine
def count_rows(
    growth: Growth, scratch: Scratch, sample: Sample, start: int, n_rows: int, features: Ints, n_columns: int
) -> None:
    """Add a run of the row list to the tile, whose columns stand for these features."""
    own, n_count_bits = tree_start(sample, start), _bits_for_count(growth, n_rows)
    are_neighbours = n_columns > 2
    for column in range(n_columns):
        are_neighbours &= features[column] == features[0] + column
    # Scattered cells of rows that lie close together are best read from their columns.
    by_column = sample.has_columns and not are_neighbours and n_rows * MAX_COLUMN_GAP > sample.n_rows
    first_byte = features[0] if are_neighbours else 0
    n_bytes = n_columns if are_neighbours else min(sample.row_bytes, LINE_BYTES)

    n_asked = 0
    for first in range(0, n_rows, BLOCK_ROWS):
        rows, n_block_rows = at(sample.rows, start + first), min(BLOCK_ROWS, n_rows - first)
        if not by_column:
            _fetch_rows(growth, sample, own, at(rows, n_asked), n_block_rows - n_asked, first_byte, n_bytes)
        _gather_amounts(growth, scratch, sample, own, rows, n_block_rows, n_count_bits)
        if by_column:
            _copy_from_columns(scratch, sample, rows, n_block_rows, features, n_columns)
        else:
            _copy_from_rows(scratch, sample, n_block_rows, features, n_columns, are_neighbours)
        n_spread = _add_skewed_columns(growth, scratch, n_block_rows, n_columns)

        n_coming = 0 if by_column else min(BLOCK_ROWS, n_rows - first - n_block_rows)
        n_grouped = n_spread - n_spread % GROUP_COLUMNS
        n_passes = n_grouped // GROUP_COLUMNS + n_spread - n_grouped
        n_asked, share, index = 0, RUN_ROWS // max(n_passes, 1) + 1, 0
        while index < n_spread:
            columns, is_group = at(scratch.spread_columns, index), index < n_grouped
            for position in range(0, n_block_rows, RUN_ROWS):
                if n_asked < n_coming:
                    _fetch_rows(
                        growth, sample, own, at(rows, BLOCK_ROWS + n_asked), share, first_byte, n_bytes
                    )
                    n_asked += share
                end = min(position + RUN_ROWS, n_block_rows)
                if is_group:
                    _add_group(growth, scratch, columns, position, end)
                else:
                    _add_column(growth, scratch, columns[0], position, end)
            index += GROUP_COLUMNS if is_group else 1
        if growth.weighted and not growth.n_classes and not n_count_bits:
            _count_apart(scratch, n_block_rows, n_columns)


@routine
def _copy_from_rows(
    scratch: Scratch, sample: Sample, n_rows: int, features: Ints, n_columns: int, are_neighbours: bool
) -> None:
    for position in range(n_rows, n_rows + STRIP_ROWS):
        scratch.row_starts[position] = scratch.row_starts[0]
    for position in range(0, n_rows, STRIP_ROWS):
        starts = at(scratch.row_starts, position)
        for column in range(0, n_columns, STRIP_COLUMNS if are_neighbours else 1):
            source, copy = (
                at(sample.cells, features[column]),
                at(scratch.block_cells, column * BLOCK_STEP + position),
            )
            if are_neighbours:
                transpose_strip(copy, BLOCK_STEP, source, starts)
            else:
                for row in range(STRIP_ROWS):
                    copy[row] = source[starts[row]]


@routine
def _copy_from_columns(
    scratch: Scratch, sample: Sample, rows: Int32s, n_rows: int, features: Ints, n_columns: int
) -> None:
    for column in range(n_columns):
        source, copy = (
            at(sample.columns, features[column] * sample.n_rows),
            at(scratch.block_cells, column * BLOCK_STEP),
        )
        for position in range(n_rows):
            copy[position] = source[rows[position]]


@routine
def _count_apart(scratch: Scratch, n_rows: int, n_columns: int) -> None:
    for column in range(n_columns):
        second_plane = at(scratch.tile_pairs, 2 * (2 * column + 1) * PLANE_SLOTS)
        bins = at(scratch.block_cells, column * BLOCK_STEP)
        for position in range(n_rows):
            second_plane[2 * np.int64(bins[position])] += 1


@inline
def _fetch_rows(
    growth: Growth, sample: Sample, own: int, rows: Pointer, n_rows: int, first_byte: int, n_bytes: int
) -> None:
    for position in range(n_rows):
        row = np.int64(rows[position])
        prefetch(at(sample.cells, row * sample.row_bytes + first_byte))
        prefetch(at(sample.cells, row * sample.row_bytes + first_byte + n_bytes - 1))
        if not growth.n_classes:
            prefetch(at(sample.values, own + row * sample.row_step))
            continue
        prefetch(at(sample.labels, row))
        if growth.weighted:
            prefetch(at(sample.weights, own + row))


@routine
def _gather_amounts(
    growth: Growth, scratch: Scratch, sample: Sample, own: int, rows: Int32s, n_rows: int, n_count_bits: int
) -> None:
    """Fill `row_starts`, and what the task needs of `row_planes` and `row_pairs`."""
    row_starts, planes, pairs = scratch.row_starts, scratch.row_planes, scratch.row_pairs
    weights, values, labels = at(sample.weights, own), at(sample.values, own), sample.labels
    row_bytes, row_step = sample.row_bytes, sample.row_step
    if growth.n_classes:
        for position in range(n_rows):
            row = np.int64(rows[position])
            row_starts[position], planes[position] = row * row_bytes, np.int64(labels[row]) * PLANE_SLOTS
            if growth.weighted:
                pairs[2 * position], pairs[2 * position + 1] = weights[row], 1
    else:
        one_row = 1 if n_count_bits else 0
        for position in range(n_rows):
            row = np.int64(rows[position])
            row_starts[position] = row * row_bytes
            weight = (weights[row * row_step] << n_count_bits) + one_row if growth.weighted else 1
            pairs[2 * position], pairs[2 * position + 1] = weight, values[row * row_step]


@inline
def _add_group(growth: Growth, scratch: Scratch, columns: Pointer, first: int, end: int) -> None:
    cells, planes, pairs = scratch.block_cells, scratch.row_planes, scratch.row_pairs
    step = planes_of(growth) * PLANE_SLOTS
    a, b, c, d = columns[0], columns[1], columns[2], columns[3]
    bins_a, bins_b = at(cells, a * BLOCK_STEP), at(cells, b * BLOCK_STEP)
    bins_c, bins_d = at(cells, c * BLOCK_STEP), at(cells, d * BLOCK_STEP)
    if growth.is_plain:
        tile = scratch.tile_counts
        counts_a, counts_b = at(tile, a * step), at(tile, b * step)
        counts_c, counts_d = at(tile, c * step), at(tile, d * step)
        for row in range(first, end):
            plane = planes[row]
            counts_a[plane + bins_a[row]] += 1
            counts_b[plane + bins_b[row]] += 1
            counts_c[plane + bins_c[row]] += 1
            counts_d[plane + bins_d[row]] += 1
        return
    sums_a, sums_b = at(scratch.tile_pairs, 2 * a * step), at(scratch.tile_pairs, 2 * b * step)
    sums_c, sums_d = at(scratch.tile_pairs, 2 * c * step), at(scratch.tile_pairs, 2 * d * step)
    for row in range(first, end):
        plane = planes[row] if growth.n_classes else 0
        weight, other = pairs[2 * row], pairs[2 * row + 1]
        add_pair(at(sums_a, 2 * (plane + bins_a[row])), weight, other)
        add_pair(at(sums_b, 2 * (plane + bins_b[row])), weight, other)
        add_pair(at(sums_c, 2 * (plane + bins_c[row])), weight, other)
        add_pair(at(sums_d, 2 * (plane + bins_d[row])), weight, other)


@inline
def _add_column(growth: Growth, scratch: Scratch, column: int, first: int, end: int) -> None:
    bins, planes, pairs = at(scratch.block_cells, column * BLOCK_STEP), scratch.row_planes, scratch.row_pairs
    first_slot = column * planes_of(growth) * PLANE_SLOTS
    if growth.is_plain:
        counts = at(scratch.tile_counts, first_slot)
        for row in range(first, end):
            counts[planes[row] + bins[row]] += 1
    else:
        sums = at(scratch.tile_pairs, 2 * first_slot)
        for row in range(first, end):
            add_pair(at(sums, 2 * (planes[row] + bins[row])), pairs[2 * row], pairs[2 * row + 1])


@routine
def _add_skewed_columns(growth: Growth, scratch: Scratch, n_rows: int, n_columns: int) -> int:
    """List the other columns in `spread_columns`, and return their number.

    Where one bin holds most rows, as in an indicator or a column that is constant in the node, that bin gets
    the whole block at once. Only the other rows are visited, to move them to their own bins.
    """
    planes, pairs, totals = scratch.row_planes, scratch.row_pairs, scratch.block_totals
    n_spread, n_summed_planes = 0, max(growth.n_classes, 1)
    for column in range(n_columns):
        bins = at(scratch.block_cells, column * BLOCK_STEP)
        common = bins[0]
        if n_rows < LINE_BYTES or count_bits(other_bytes(bins, common)) > MAX_RARE_ROWS:
            scratch.spread_columns[n_spread] = column
            n_spread += 1
            continue
        if n_spread == column:
            _sum_block(growth, scratch, n_rows)
        first_slot = column * planes_of(growth) * PLANE_SLOTS
        counts, sums = at(scratch.tile_counts, first_slot), at(scratch.tile_pairs, 2 * first_slot)
        for plane in range(n_summed_planes):
            slot = plane * PLANE_SLOTS + common
            if growth.is_plain:
                counts[slot] += totals[2 * plane]
            else:
                add_pair(at(sums, 2 * slot), totals[2 * plane], totals[2 * plane + 1])
        for first in range(0, n_rows, LINE_BYTES):
            rare = other_bytes(at(bins, first), common)
            if n_rows - first < LINE_BYTES:
                rare &= np.uint64((1 << n_rows - first) - 1)
            while rare:
                row = first + lowest_bit(rare)
                rare &= rare - np.uint64(1)
                if growth.is_plain:
                    counts[planes[row] + bins[row]] += 1
                    counts[planes[row] + common] -= 1
                else:
                    add_pair(at(sums, 2 * (planes[row] + bins[row])), pairs[2 * row], pairs[2 * row + 1])
                    add_pair(at(sums, 2 * (planes[row] + common)), -pairs[2 * row], -pairs[2 * row + 1])
    return n_spread


@inline
def _sum_block(growth: Growth, scratch: Scratch, n_rows: int) -> None:
    planes, pairs, totals = scratch.row_planes, scratch.row_pairs, scratch.block_totals
    if not growth.n_classes:
        weight = value = 0
        for row in range(n_rows):
            weight += pairs[2 * row]
            value += pairs[2 * row + 1]
        totals[0], totals[1] = weight, value
        return
    for index in range(2 * growth.n_classes):
        totals[index] = 0
    for row in range(n_rows):
        own = at(totals, 2 * (np.uint32(planes[row]) // np.uint32(PLANE_SLOTS)))
        own[0] += pairs[2 * row] if growth.weighted else 1
        own[1] += 1


@routine
def empty_column(
    growth: Growth,
    scratch: Scratch,
    column: int,
    n_slots: int,
    n_rows: int,
    totals: Ints,
    counts: Int32s,
    sums: Ints,
) -> None:
    """Move a column of the tile, which has taken so many rows, to `counts` or `sums` in a buffer's layout."""
    first_slot = column * planes_of(growth) * PLANE_SLOTS
    if growth.is_plain:
        for label in range(growth.n_classes):
            plane, destination = (
                at(scratch.tile_counts, first_slot + label * PLANE_SLOTS),
                at(counts, label * n_slots),
            )
            if totals[label]:
                for slot in range(n_slots):
                    destination[slot], plane[slot] = plane[slot], 0
        return
    pairs, row_counts = at(scratch.tile_pairs, 2 * first_slot), at(sums, (growth.width - 1) * n_slots)
    if growth.n_classes:
        for slot in range(n_slots):
            row_counts[slot] = 0
        for label in range(growth.n_classes):
            own, weights = at(pairs, 2 * label * PLANE_SLOTS), at(sums, label * n_slots)
            if totals[label]:
                for slot in range(n_slots):
                    weights[slot] = own[2 * slot]
                    row_counts[slot] += own[2 * slot + 1]
                _clear(own, 2 * n_slots)
        return
    weights, values = at(sums, WEIGHT_CHANNEL * n_slots), at(sums, VALUE_CHANNEL * n_slots)
    n_count_bits = _bits_for_count(growth, n_rows)
    if n_count_bits:
        for slot in range(n_slots):
            weights[slot], values[slot] = (
                np.uint64(pairs[2 * slot]) >> np.uint64(n_count_bits),
                pairs[2 * slot + 1],
            )
            row_counts[slot] = pairs[2 * slot] & ((1 << n_count_bits) - 1)
    else:
        for slot in range(n_slots):
            weights[slot], values[slot] = pairs[2 * slot], pairs[2 * slot + 1]
        if growth.weighted:
            second_plane = at(pairs, 2 * PLANE_SLOTS)
            for slot in range(n_slots):
                row_counts[slot], second_plane[2 * slot] = second_plane[2 * slot], 0
    _clear(pairs, 2 * n_slots)


@inline
def _clear(words: Pointer, n_words: int) -> None:
    for index in range(n_words):
        words[index] = 0
