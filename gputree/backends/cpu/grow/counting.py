"""Count rows into a thread's tile: the sums of some columns, which stay in cache.

Rows are taken a block at a time, and the block's cells are copied column by column. A few columns then
take all its rows while their sums are in the first-level cache, and meanwhile the next block is fetched.

A slot is a plain count or a pair: a class's weight and its rows, or a weight and a value. In the last
case the rows are counted in the weight's low bits or, if it leaves none, in a second plane.
"""

from typing import Any, Self

import numpy as np

from gputree.backends.cpu.grow.state import Growth, Sample, tree_start
from gputree.backends.cpu.native.intrinsics import (
    STRIP_COLUMNS,
    STRIP_ROWS,
    Pointer,
    at,
    bit_length,
    count_bits,
    lowest_bit,
    prefetch_for_later,
    transpose_strip,
)
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Bytes, Int32s, Ints, Struct
from gputree.backends.cpu.native.vectors import load, mask_bits, store
from gputree.core.records import (
    VALUE_CHANNEL,
    WEIGHT_CHANNEL,
)
from gputree.core.types import BYTE_VALUES, MAX_ROWS

BLOCK_ROWS, FIRST_BLOCK_ROWS, MAX_LONE_BLOCK_ROWS = 1024, 128, 512
# The excess in each of these keeps neighbours out of each other's cache sets.
BLOCK_STEP = BLOCK_ROWS + LINE_BYTES
PLANE_SLOTS = BYTE_VALUES + 4
# Columns that take a row together, so that one's sum need not wait for the row before.
GROUP_COLUMNS = 4
# Turning a run of columns costs as much as picking one in so many of them.
TURNED_PER_PICKED = 6
MAX_TURNED_COLUMNS = 64
# A group takes this many rows, and then asks for its share of the next block.
RUN_ROWS = 32
# A column in which at most so many of the first LINE_BYTES rows differ from the first is skewed.
MAX_RARE_ROWS = 10
# A second plane costs less than emptying the tile more often than this.
MIN_PACKED_ROWS = 1024


class CountScratch(Struct):
    # A block. For each row: its place among the cells, where its class begins in a column's sums,
    row_starts: Ints
    row_planes: Int32s
    row_pairs: Ints  # and the two amounts that it adds.
    block_cells: Bytes  # (columns, BLOCK_STEP)
    cell_starts: Ints  # for each of the tile's columns, where its cells of the block begin
    block_totals: Ints  # a pair for each class
    spread_columns: Ints  # those of the tile in which no bin holds most of the block's rows
    # The tile: (columns, classes, PLANE_SLOTS) of counts or of pairs, all zero between uses.
    columns: Ints  # the table's that it stands for
    tile_counts: Int32s
    tile_pairs: Ints
    column_counts: Int32s  # one of them, laid out as in a buffer
    column_sums: Ints
    is_member: Bytes  # per row of a table with bands; all zero between nodes

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        n_columns, column_entries = growth.histograms.tile_columns, growth.width * BYTE_VALUES
        tile_slots = n_columns * planes_of(growth) * PLANE_SLOTS
        return cls.scratch(
            row_starts=BLOCK_ROWS + STRIP_ROWS,
            row_planes=BLOCK_ROWS,
            row_pairs=2 * BLOCK_ROWS,
            block_cells=(max(n_columns, MAX_TURNED_COLUMNS) + STRIP_COLUMNS) * BLOCK_STEP,
            block_totals=2 * growth.width,
            **dict.fromkeys(["cell_starts", "spread_columns", "columns"], n_columns),
            is_member=growth.table.n_rows if growth.layout.is_packed else 0,
            tile_counts=tile_slots if growth.is_plain else 0,
            tile_pairs=0 if growth.is_plain else 2 * tile_slots,
            column_counts=column_entries if growth.is_plain else 0,
            column_sums=0 if growth.is_plain else column_entries,
        )


@inline
def planes_of(growth: Growth) -> int:
    return growth.n_classes if growth.has_classes else 1 + growth.weighted


@inline
def _spare_bits(growth: Growth) -> int:
    """Those of a regression weight that its sum and a count can share."""
    return (
        63 - bit_length(growth.histograms.weight_bits[0]) if growth.weighted and not growth.has_classes else 0
    )


@inline
def _bits_for_count(growth: Growth, n_rows: int) -> int:
    """The low bits of a regression weight that count so many rows, or 0."""
    return bit_length(n_rows) if 2 * bit_length(n_rows) <= _spare_bits(growth) else 0


@inline
def rows_per_filling(growth: Growth) -> int:
    """How many a tile had better take before it is emptied."""
    n_rows = (1 << _spare_bits(growth) // 2) - 1
    return n_rows if n_rows >= MIN_PACKED_ROWS - 1 else MAX_ROWS


@routine
def count_rows(
    growth: Growth, scratch: CountScratch, sample: Sample, start: int, n_rows: int, n_columns: int
) -> None:
    """Add a run of the row list to the first columns of the tile."""
    amounts_start, n_count_bits = tree_start(sample, start), _bits_for_count(growth, n_rows)
    lowest = highest = scratch.columns[0]
    for column in range(n_columns):
        lowest, highest = min(lowest, scratch.columns[column]), max(highest, scratch.columns[column])
    span = highest + 1 - lowest
    last_asked = min(highest, lowest + MAX_TURNED_COLUMNS - 1)

    n_asked = n_taken = 0
    while n_taken < n_rows:
        rows, n_block_rows = at(sample.rows, start + n_taken), _block_rows(n_taken, n_rows)
        n_taken += n_block_rows
        n_coming, cells = 0, scratch.block_cells
        if sample.has_columns and _are_consecutive(rows, n_block_rows):
            cells = at(sample.columns, rows[0])
            for column in range(n_columns):
                scratch.cell_starts[column] = scratch.columns[column] * sample.n_rows
            _gather_amounts(growth, scratch, sample, amounts_start, rows, n_block_rows, n_count_bits)
        else:
            _fetch_rows(
                growth, sample, amounts_start, at(rows, n_asked), n_block_rows - n_asked, lowest, last_asked
            )
            _gather_amounts(growth, scratch, sample, amounts_start, rows, n_block_rows, n_count_bits)
            _copy_from_rows(scratch, sample, n_block_rows, n_columns, lowest, span)
            n_coming = _block_rows(n_taken, n_rows)
        n_spread = _add_skewed_columns(growth, scratch, cells, n_block_rows, n_columns)

        n_grouped = n_spread - n_spread % GROUP_COLUMNS
        n_passes = n_grouped // GROUP_COLUMNS + n_spread - n_grouped
        portion = RUN_ROWS * n_coming // (n_block_rows * max(n_passes, 1)) + 1
        n_asked = index = 0
        while index < n_spread:
            columns, is_group = at(scratch.spread_columns, index), index < n_grouped
            for position in range(0, n_block_rows, RUN_ROWS):
                if n_asked < n_coming:
                    _fetch_rows(
                        growth,
                        sample,
                        amounts_start,
                        at(rows, n_block_rows + n_asked),
                        portion,
                        lowest,
                        last_asked,
                    )
                    n_asked += portion
                end = min(position + RUN_ROWS, n_block_rows)
                if is_group:
                    _add_group(growth, scratch, cells, columns, position, end)
                else:
                    _add_column(growth, scratch, cells, columns[0], position, end)
            index += GROUP_COLUMNS if is_group else 1
        if growth.weighted and not growth.has_classes and not n_count_bits:
            _count_apart(scratch, cells, n_block_rows, n_columns)


@inline
def _block_rows(n_taken: int, n_rows: int) -> int:
    """The first blocks are short, since nothing hides the wait for the first."""
    n_left = n_rows - n_taken
    return (
        n_left if n_rows <= MAX_LONE_BLOCK_ROWS else min(min(BLOCK_ROWS, n_taken + FIRST_BLOCK_ROWS), n_left)
    )


@inline
def _are_consecutive(rows: Pointer, n_rows: int) -> bool:
    """As in a root. Their cells are then counted where they lie."""
    gaps = np.int32(rows[n_rows - 1] - rows[0] - n_rows + 1)
    for position in range(0 if gaps else n_rows):
        gaps = np.int32(gaps | np.int32(rows[position] - rows[0] - position))
    return gaps == 0


@routine
def _copy_from_rows(
    scratch: CountScratch, sample: Sample, n_rows: int, n_columns: int, lowest: int, span: int
) -> None:
    """The tile's columns lie in a span that begins with `lowest`."""
    is_turned = (
        span <= max(n_columns, min(TURNED_PER_PICKED * n_columns, MAX_TURNED_COLUMNS)) and n_columns > 2
    )
    for column in range(n_columns):
        scratch.cell_starts[column] = (scratch.columns[column] - lowest if is_turned else column) * BLOCK_STEP
    for position in range(n_rows, n_rows + STRIP_ROWS):
        scratch.row_starts[position] = scratch.row_starts[0]
    for position in range(0, n_rows, STRIP_ROWS):
        starts = at(scratch.row_starts, position)
        for column in range(0, span if is_turned else n_columns, STRIP_COLUMNS if is_turned else 1):
            copy = at(scratch.block_cells, column * BLOCK_STEP + position)
            if is_turned:
                transpose_strip(copy, BLOCK_STEP, at(sample.cells, lowest + column), starts)
            else:
                source = at(sample.cells, scratch.columns[column])
                for row in range(STRIP_ROWS):
                    copy[row] = source[starts[row]]


@routine
def _count_apart(scratch: CountScratch, cells: Bytes, n_rows: int, n_columns: int) -> None:
    for column in range(n_columns):
        second_plane = at(scratch.tile_pairs, 2 * (2 * column + 1) * PLANE_SLOTS)
        bins = at(cells, scratch.cell_starts[column])
        for position in range(n_rows):
            second_plane[2 * np.int64(bins[position])] += 1


@inline
def _fetch_rows(
    growth: Growth,
    sample: Sample,
    amounts_start: int,
    rows: Pointer,
    n_rows: int,
    first_byte: int,
    last_byte: int,
) -> None:
    for position in range(n_rows):
        row = np.int64(rows[position])
        prefetch_for_later(at(sample.cells, row * sample.row_bytes + first_byte))
        if LINE_BYTES % sample.row_bytes:
            prefetch_for_later(at(sample.cells, row * sample.row_bytes + last_byte))
        if not growth.has_classes:
            prefetch_for_later(at(sample.values, amounts_start + row * sample.row_step))
            continue
        prefetch_for_later(at(sample.labels, row))
        if growth.weighted:
            prefetch_for_later(at(sample.weights, amounts_start + row))


@routine
def _gather_amounts(
    growth: Growth,
    scratch: CountScratch,
    sample: Sample,
    amounts_start: int,
    rows: Int32s,
    n_rows: int,
    n_count_bits: int,
) -> None:
    """Fill `row_starts`, and what the task needs of `row_planes` and `row_pairs`."""
    row_starts, planes, pairs = scratch.row_starts, scratch.row_planes, scratch.row_pairs
    weights, values = at(sample.weights, amounts_start), at(sample.values, amounts_start)
    row_bytes, row_step = sample.row_bytes, sample.row_step
    if growth.has_classes:
        for position in range(n_rows):
            row = np.int64(rows[position])
            row_starts[position], planes[position] = (
                row * row_bytes,
                np.int64(sample.labels[row]) * PLANE_SLOTS,
            )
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
def _add_pair(sums: Pointer, slot: int, pair: Any) -> None:
    store(at(sums, 2 * slot), load(at(sums, 2 * slot), 2) + pair)


@inline
def _add_group(
    growth: Growth, scratch: CountScratch, cells: Pointer, columns: Pointer, first: int, end: int
) -> None:
    planes, pairs, starts = scratch.row_planes, scratch.row_pairs, scratch.cell_starts
    step = planes_of(growth) * PLANE_SLOTS
    a, b, c, d = columns[0], columns[1], columns[2], columns[3]
    bins_a, bins_b, bins_c, bins_d = (
        at(cells, starts[a]),
        at(cells, starts[b]),
        at(cells, starts[c]),
        at(cells, starts[d]),
    )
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
    if growth.has_classes:
        for row in range(first, end):
            plane, pair = np.int64(planes[row]), load(at(pairs, 2 * row), 2)
            _add_pair(sums_a, plane + bins_a[row], pair)
            _add_pair(sums_b, plane + bins_b[row], pair)
            _add_pair(sums_c, plane + bins_c[row], pair)
            _add_pair(sums_d, plane + bins_d[row], pair)
        return
    for row in range(first, end):
        pair = load(at(pairs, 2 * row), 2)
        _add_pair(sums_a, np.int64(bins_a[row]), pair)
        _add_pair(sums_b, np.int64(bins_b[row]), pair)
        _add_pair(sums_c, np.int64(bins_c[row]), pair)
        _add_pair(sums_d, np.int64(bins_d[row]), pair)


@inline
def _add_column(
    growth: Growth, scratch: CountScratch, cells: Pointer, column: int, first: int, end: int
) -> None:
    bins, planes, pairs = at(cells, scratch.cell_starts[column]), scratch.row_planes, scratch.row_pairs
    first_slot = column * planes_of(growth) * PLANE_SLOTS
    if growth.is_plain:
        counts = at(scratch.tile_counts, first_slot)
        for row in range(first, end):
            counts[planes[row] + bins[row]] += 1
    else:
        sums = at(scratch.tile_pairs, 2 * first_slot)
        for row in range(first, end):
            _add_pair(sums, np.int64(planes[row]) + bins[row], load(at(pairs, 2 * row), 2))


@routine
def _add_skewed_columns(
    growth: Growth, scratch: CountScratch, cells: Bytes, n_rows: int, n_columns: int
) -> int:
    """List the other columns in `spread_columns`, and return their number.

    Where one bin holds most rows, as in an indicator or a column that is constant in the node, that bin gets
    the whole block at once. Only the other rows are visited, to move them to their own bins.
    """
    planes, pairs, totals = scratch.row_planes, scratch.row_pairs, scratch.block_totals
    n_spread = 0
    for column in range(n_columns):
        bins = at(cells, scratch.cell_starts[column])
        common = np.int64(bins[0])
        if n_rows < LINE_BYTES or count_bits(mask_bits(load(bins, LINE_BYTES) != common)) > MAX_RARE_ROWS:
            scratch.spread_columns[n_spread] = column
            n_spread += 1
            continue
        if n_spread == column:
            _sum_block(growth, scratch, n_rows)
        first_slot = column * planes_of(growth) * PLANE_SLOTS
        counts, sums = at(scratch.tile_counts, first_slot), at(scratch.tile_pairs, 2 * first_slot)
        for first in range(0, n_rows, LINE_BYTES):
            rare = mask_bits(load(at(bins, first), LINE_BYTES) != common)
            if n_rows - first < LINE_BYTES:
                rare &= np.uint64((1 << n_rows - first) - 1)
            while rare:
                row = first + lowest_bit(rare)
                rare &= rare - np.uint64(1)
                plane = int(planes[row])
                if growth.is_plain:
                    counts[plane + bins[row]] += 1
                    counts[plane + common] -= 1
                else:
                    _add_pair(sums, plane + bins[row], load(at(pairs, 2 * row), 2))
                    _add_pair(sums, plane + common, -load(at(pairs, 2 * row), 2))
        for plane in range(growth.n_leaf_values):
            if growth.is_plain:
                counts[plane * PLANE_SLOTS + common] += totals[2 * plane]
            else:
                _add_pair(sums, plane * PLANE_SLOTS + common, load(at(totals, 2 * plane), 2))
    return n_spread


@inline
def _sum_block(growth: Growth, scratch: CountScratch, n_rows: int) -> None:
    planes, pairs, totals = scratch.row_planes, scratch.row_pairs, scratch.block_totals
    if not growth.has_classes:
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
    scratch: CountScratch,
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
    if growth.has_classes:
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
