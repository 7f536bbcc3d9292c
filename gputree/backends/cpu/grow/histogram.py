"""Stored histograms: count a node into its buffer, and take it from its sibling's."""

import numpy as np

from gputree.backends.cpu.grow.counting import (
    GROUP_COLUMNS,
    MIN_PACKED_ROWS,
    CountScratch,
    count_rows,
    empty_column,
    rows_per_filling,
)
from gputree.backends.cpu.grow.state import (
    FOR_PACKED_TABLES,
    NO_NODE,
    PREFETCH_ROWS,
    Growth,
    Node,
    Sample,
    column_slots,
    tree_start,
)
from gputree.backends.cpu.native.intrinsics import at, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Int32, Int32s, Ints, Record, Struct
from gputree.backends.cpu.native.team import lock, unlock
from gputree.backends.cpu.table.binned import band_starts
from gputree.core.records import NO_BUFFER, NO_FEATURE, VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import MAX_ROWS

# A piece of fewer rows would not pay for emptying its tile.
MIN_PIECE_ROWS = 4096
# Changing a slot through an entry takes as long as subtracting so many slots in a row.
SLOTS_PER_ENTRY = 8
# A band of more 32-bit words leaves the cache. A node with a fair share of the rows then counts it feature by
# feature, though that visits the other rows' entries too.
MAX_SCATTERED_WORDS = 1 << 18
MAX_LISTED_PER_MEMBER = 4


class Stripe(Record):
    """A range of a node's columns. Threads that count pieces of its rows take turns at adding them."""

    node: Int32
    number: Int32  # of the node, among those that were listed
    first_column: Int32
    end_column: Int32
    n_counted_rows: Int32


class CountTask(Record):
    start: int
    count: Int32
    stripe: Int32


class Counting(Struct):
    growth: Growth
    stripes: Stripe
    locks: Ints  # per stripe
    tasks: CountTask
    # The sizes of tasks.
    n_tasks: int  # that a list should have, within the next three
    min_task_cells: int
    max_task_cells: int
    max_task_rows: int


@inline
def column_start(growth: Growth, buffer: int, column: int) -> int:
    return buffer * growth.histograms.n_entries + growth.histograms.slot_starts[column] * growth.width


@inline
def drawn_in(growth: Growth, buffer: int) -> Ints:
    return at(growth.histograms.drawn, buffer * growth.rules.max_features)


@routine
def count_piece(
    counting: Counting,
    scratch: CountScratch,
    sample: Sample,
    task: CountTask,
    stripe: Stripe,
    is_locked: Ints,
) -> bool:
    """Returns whether this piece has completed its stripe. A stripe of several tiles comes in one piece."""
    growth = counting.growth
    histograms, node, column, end = (
        growth.histograms,
        growth.nodes[stripe.node],
        stripe.first_column,
        stripe.end_column,
    )
    drawn = drawn_in(growth, node.buffer if histograms.counts_drawn else 0)
    if histograms.counts_drawn:
        while end > column and drawn[end - 1] == NO_FEATURE:
            end -= 1
    else:
        for band in range(max(column, growth.layout.n_byte_columns), end):
            _count_band(growth, scratch, node, band)
        end = min(end, growth.layout.n_byte_columns)

    is_whole, is_complete = task.count == node.count, task.count == node.count
    run_rows = rows_per_filling(growth) if is_whole else MAX_ROWS
    while column < end:
        first_column, n_columns = column, 0
        while column < end and n_columns < histograms.tile_columns:
            scratch.columns[n_columns] = drawn[column] if histograms.counts_drawn else column
            n_columns += histograms.is_counted[column]
            column += 1
        for first in range(0, max(task.count, 1) if n_columns else 0, run_rows):
            n_rows = min(run_rows, task.count - first)
            count_rows(growth, scratch, sample, task.start + first, n_rows, n_columns)
            n_before = first
            if not is_whole:
                lock(growth.crew, is_locked)
                n_before = stripe.n_counted_rows
                stripe.n_counted_rows += n_rows
                is_complete = stripe.n_counted_rows == node.count
            _empty_tile(growth, scratch, stripe.node, first_column, n_columns, n_before, n_rows)
            if not is_whole:
                unlock(is_locked)
    return is_complete


@routine
def _empty_tile(
    growth: Growth,
    scratch: CountScratch,
    index: int,
    first_column: int,
    n_columns: int,
    n_before: int,
    n_rows: int,
) -> None:
    """The tile holds so many of a node's rows, and its buffer those before. Its heir loses them."""
    histograms, node, totals = growth.histograms, growth.nodes[index], at(growth.totals, index * growth.width)
    has_buffer = node.buffer != NO_BUFFER
    for place in range(n_columns):
        column = first_column + place if histograms.counts_drawn else scratch.columns[place]
        n_slots, start = (
            column_slots(growth, scratch.columns[place]),
            column_start(growth, node.buffer, column),
        )
        counts, sums = scratch.column_counts, scratch.column_sums
        if has_buffer and not n_before:
            counts, sums = at(histograms.counts, start), at(histograms.sums, start)
        empty_column(growth, scratch, place, n_slots, n_rows, totals, counts, sums)
        if has_buffer and n_before:
            _add_column(growth, totals, start, counts, sums, n_slots, False)
            counts, sums = at(histograms.counts, start), at(histograms.sums, start)
        if node.heir != NO_NODE and (not has_buffer or n_before + n_rows == node.count):
            _add_column(
                growth,
                totals,
                column_start(growth, growth.nodes[node.heir].buffer, column),
                counts,
                sums,
                n_slots,
                True,
            )


@routine
def _add_column(
    growth: Growth, totals: Ints, start: int, counts: Int32s, sums: Ints, n_slots: int, negated: bool
) -> None:
    """To the buffers, from `start` on."""
    to_counts, to_sums = at(growth.histograms.counts, start), at(growth.histograms.sums, start)
    flip = -negated  # vectors of int64 have no quick product
    for channel in range(growth.width):
        first, end = channel * n_slots, (channel + 1) * n_slots
        if growth.has_classes and not totals[channel]:
            continue
        if growth.is_plain:
            for slot in range(first, end):
                to_counts[slot] += (counts[slot] ^ flip) - flip
        else:
            for slot in range(first, end):
                to_sums[slot] += (sums[slot] ^ flip) - flip


@FOR_PACKED_TABLES.routine
def _count_band(growth: Growth, scratch: CountScratch, node: Node, column: int) -> None:
    histograms, n_slots, n_entries = growth.histograms, column_slots(growth, column), 0
    start = column_start(growth, node.buffer, column)
    if node.buffer != NO_BUFFER:
        n_words = n_slots * growth.width * (1 if growth.is_plain else 2)
        words = at(histograms.counts, start if growth.is_plain else 2 * start)
        for word in range(n_words):
            words[word] = 0
        if n_words > MAX_SCATTERED_WORDS and node.count * MAX_LISTED_PER_MEMBER > growth.table.n_rows:
            n_entries = _add_lists(growth, scratch, node, column, start)
        else:
            n_entries = _add_entries(growth, node, column, start, 1)
    if node.heir == NO_NODE:
        return
    heirs_start = column_start(growth, growth.nodes[node.heir].buffer, column)
    if n_entries * SLOTS_PER_ENTRY > n_slots:
        totals = at(growth.totals, node.heir * growth.width)
        _add_column(
            growth,
            totals,
            heirs_start,
            at(histograms.counts, start),
            at(histograms.sums, start),
            n_slots,
            True,
        )
    else:
        _add_entries(growth, node, column, heirs_start, -1)


@routine
def _add_entries(growth: Growth, node: Node, column: int, start: int, sign: int) -> int:
    """A band's, row by row, to the buffers from `start` on. Returns their number."""
    table, entries, n_slots = growth.table, growth.layout.entries, column_slots(growth, column)
    starts, rows = band_starts(growth.layout, column, table.n_rows), at(table.rows, node.start)
    amounts_start, n_entries = tree_start(table, node.start), 0
    for position in range(node.count):
        prefetch(at(starts, rows[position + PREFETCH_ROWS]))
        prefetch(at(entries, starts[rows[min(position + PREFETCH_ROWS // 2, node.count - 1)]]))
        row = np.int64(rows[position])
        plane, weight, value = _amounts(growth, amounts_start, row, sign)
        n_entries += starts[row + 1] - starts[row]
        for entry in range(starts[row], starts[row + 1]):
            _add_to_slot(growth, start + entries[entry], n_slots, plane, weight, value, sign)
    return n_entries


@routine
def _add_lists(growth: Growth, scratch: CountScratch, node: Node, column: int, start: int) -> int:
    """The same, feature by feature."""
    table, layout, n_slots = growth.table, growth.layout, column_slots(growth, column)
    amounts_start, rows, n_entries = tree_start(table, node.start), at(table.rows, node.start), 0
    for position in range(node.count):
        scratch.is_member[rows[position]] = True
    for member in range(layout.member_starts[column], layout.member_starts[column + 1]):
        feature = layout.members[member]
        first_slot = start + layout.places[feature].first_slot
        for entry in range(layout.list_starts[feature], layout.list_starts[feature + 1]):
            row = np.int64(layout.list_rows[entry])
            count = 1 if scratch.is_member[row] else 0
            plane, weight, value = _amounts(growth, amounts_start, row, count)
            _add_to_slot(growth, first_slot + layout.list_codes[entry], n_slots, plane, weight, value, count)
            n_entries += count
    for position in range(node.count):
        scratch.is_member[rows[position]] = False
    return n_entries


@inline
def _amounts(growth: Growth, amounts_start: int, row: int, factor: int) -> tuple[int, int, int]:
    """A row's channel of weight, and a multiple of its weight and its value."""
    table, amount = growth.table, amounts_start + row * growth.table.row_step
    weight = factor * table.weights[amount] if growth.weighted else factor
    if growth.has_classes:
        return table.labels[row] + 0, weight, 0
    return WEIGHT_CHANNEL, weight, factor * table.values[amount]


@inline
def _add_to_slot(
    growth: Growth, slot: int, n_slots: int, channel: int, weight: int, value: int, count: int
) -> None:
    if growth.is_plain:
        growth.histograms.counts[slot + channel * n_slots] += count
        return
    sums = at(growth.histograms.sums, slot)
    sums[channel * n_slots] += weight
    if not growth.has_classes:
        sums[VALUE_CHANNEL * n_slots] += value
    if growth.weighted:
        sums[(growth.width - 1) * n_slots] += count


@routine
def list_count_tasks(counting: Counting, nodes: Ints, n_nodes: int) -> int:
    """Cut nodes into stripes of at most a tile, and those into pieces, and return the number of pieces."""
    growth, n_cells = counting.growth, 0
    histograms, n_tasks, n_stripes = growth.histograms, 0, 0
    for index in range(n_nodes):
        n_cells += _cost_in_cells(growth, growth.nodes[nodes[index]])
    task_cells = min(max(-(-n_cells // counting.n_tasks), counting.min_task_cells), counting.max_task_cells)
    n_byte_columns = histograms.n_columns if histograms.counts_drawn else growth.layout.n_byte_columns
    n_tiles, most_rows = max(-(-n_byte_columns // histograms.tile_columns), 1), counting.max_task_rows
    for index in range(n_nodes):
        node = growth.nodes[nodes[index]]
        n_parts, n_pieces = -(-_cost_in_cells(growth, node) // task_cells), 1
        # Pieces of rows each empty a tile, and stripes each visit the rows.
        if n_parts > 1 and node.buffer != NO_BUFFER:
            fewest = -(-node.count // min(most_rows, rows_per_filling(growth)))
            n_pieces = max(
                max(min(n_parts // n_tiles, node.count // min(MIN_PIECE_ROWS, most_rows)), fewest), 1
            )
        width = -(-n_byte_columns // -(-n_parts // n_pieces))
        width = min(width + -width % GROUP_COLUMNS, histograms.tile_columns)
        column = 0
        while column < histograms.n_columns:
            stripe = counting.stripes[n_stripes]
            end = min(column + width, n_byte_columns) if column < n_byte_columns else column + 1
            stripe.node, stripe.number = nodes[index], index
            stripe.first_column, stripe.end_column = column, end
            stripe.n_counted_rows = 0
            n_own = n_pieces if _has_counted_bytes(counting, column, min(end, n_byte_columns)) else 1
            for piece in range(n_own):
                task, first = counting.tasks[n_tasks + piece], piece * node.count // n_own
                task.stripe, task.start, task.count = (
                    n_stripes,
                    node.start + first,
                    (piece + 1) * node.count // n_own - first,
                )
            n_tasks += n_own
            n_stripes += 1
            column = end
    return n_tasks


@inline
def _has_counted_bytes(counting: Counting, first_column: int, end_column: int) -> bool:
    growth, n_counted = counting.growth, 0
    for column in range(first_column, end_column):
        n_counted += growth.histograms.is_counted[column]
    return n_counted > 0


@inline
def _cost_in_cells(growth: Growth, node: Node) -> int:
    return node.count * growth.histograms.row_cells + growth.histograms.n_entries


def counting_for(growth: Growth, n_nodes: int, n_rows: int, **sizes: int) -> Counting:
    """With room for the tasks of so many nodes and rows."""
    histograms, counting = growth.histograms, Counting(growth=growth, **sizes)
    n_cells = n_rows * histograms.row_cells + n_nodes * histograms.n_entries
    n_parts = counting.n_tasks + n_cells // counting.max_task_cells + n_nodes
    n_bands = growth.layout.n_columns - growth.layout.n_byte_columns
    n_pieces = n_rows // min(counting.max_task_rows, MIN_PACKED_ROWS - 1)
    n_tiles = histograms.n_columns // histograms.tile_columns + 1
    n_stripes = n_parts + n_nodes * (n_tiles + 1 + n_bands)
    tasks = CountTask.empty(2 * (n_stripes + n_parts + n_pieces * n_tiles))
    counting.update(stripes=Stripe.empty(n_stripes), locks=np.zeros(n_stripes, np.int64), tasks=tasks)
    return counting
