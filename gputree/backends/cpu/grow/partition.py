"""Move each split node's rows to its children's ranges."""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.bags import add_up
from gputree.backends.cpu.grow.entries import ENTRIES_PER_LOOKUP
from gputree.backends.cpu.grow.state import (
    FOR_COPIES,
    FOR_MULTIWAY,
    FOR_PACKED_TABLES,
    LOOK_AHEAD_ROWS,
    Growth,
    Node,
    Piece,
    Sample,
    tree_start,
)
from gputree.backends.cpu.native.intrinsics import Pointer, at, copy_bytes, fetch_add, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Int32s, Ints, Record, Struct
from gputree.backends.cpu.table.binned import band_starts, code_in_band
from gputree.backends.cpu.table.lists import bin_of_code
from gputree.backends.sharing import OWN_COLUMN
from gputree.core.records import NO_TABLE
from gputree.core.types import BIN, BYTE_VALUES

# A row is copied in runs of so many bytes, and its last run is partly overwritten by the next row.
COPY_BYTES = 32
# Pieces are listed by stretches of the table, whose cells and scores stay in cache for all the nodes.
STRETCH_ROWS = 1 << 16
MIN_PIECE_ROWS = 256
# The hardware fetches ahead by itself for rows that are at most so far apart on average.
MAX_UNASKED_GAP = 8
NONE = -1


class Spread(Record):
    feature: int  # whose whole list `MoveScratch.codes` holds, or NONE
    n_looked_up: int  # or else the number of rows whose codes it holds


class MoveScratch(Struct):
    branch_of_byte: Bytes
    left_rows: Int32s
    right_rows: Int32s
    # A feature of a band as a column of bytes: for each row of the table, 1 + its code, or 0.
    codes: Bytes
    spread: Spread
    looked_up_rows: Int32s
    # For a multiway split.
    places: Ints
    totals: Ints

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        has_bands = growth.layout.n_columns > growth.layout.n_byte_columns
        scratch = cls.scratch(
            branch_of_byte=BYTE_VALUES,
            **dict.fromkeys(
                ["left_rows", "right_rows", "looked_up_rows"], growth.piece_rows + LOOK_AHEAD_ROWS
            ),
            codes=growth.table.n_rows if has_bands else 0,
            spread=1,
            places=BYTE_VALUES,
            totals=growth.width * BYTE_VALUES,
        )
        scratch.spread["feature"] = NONE  # type: ignore[index]
        return scratch


class Moving(Struct):
    growth: Growth
    scratches: MoveScratch
    pieces: Piece


@routine
def tabulate_branches(growth: Growth, scratch: MoveScratch, node: Node, tables: Bytes) -> Bytes:
    """The branch that each byte of the split's column takes."""
    place, branches = growth.layout.places[node.feature], scratch.branch_of_byte
    last_left_bin, left_missing_bin = BIN(node.last_left_bin), BIN(_left_missing_bin(growth, node))
    table = at(tables, node.table * BYTE_VALUES)
    if place.common == OWN_COLUMN:
        if node.table != NO_TABLE:
            return table
        for byte in range(BYTE_VALUES):
            branches[byte] = (BIN(byte) > last_left_bin) & (BIN(byte) != left_missing_bin)
        return branches
    _tabulate_shared(growth, node, table, branches)
    return branches


@FOR_PACKED_TABLES.routine
def _tabulate_shared(growth: Growth, node: Node, table: Bytes, branches: Bytes) -> None:
    place = growth.layout.places[node.feature]
    common, last_left_bin, left_missing_bin = (
        place.common,
        node.last_left_bin,
        _left_missing_bin(growth, node),
    )
    of_common = (
        table[common]
        if node.table != NO_TABLE
        else BIN((common > last_left_bin) & (common != left_missing_bin))
    )
    for byte in range(BYTE_VALUES):
        branches[byte] = of_common
    of_codes = at(branches, place.first_slot if place.column < growth.layout.n_byte_columns else 1)
    for code in range(place.n_codes):
        bin_ = bin_of_code(code, common)
        of_codes[code] = (
            table[bin_]
            if node.table != NO_TABLE
            else BIN((bin_ > last_left_bin) & (bin_ != left_missing_bin))
        )


@inline
def _left_missing_bin(growth: Growth, node: Node) -> int:
    """The missing bin if it goes left, and otherwise a bin that does anyway."""
    return 0 if node.missing_branch else growth.offsets[node.feature + 1] - growth.offsets[node.feature] - 1


@inline
def column_of(
    growth: Growth, scratch: MoveScratch, sample: Sample, feature: int, rows: Pointer, n_rows: int
) -> tuple[Pointer, int]:
    """Bytes that hold a feature for these rows: the first row's, and the step from row to row."""
    column = growth.layout.places[feature].column
    if column >= growth.layout.n_byte_columns:
        _spread_codes(growth, scratch, feature, rows, n_rows)
        return scratch.codes, 1
    if sample.has_columns:
        return at(sample.columns, column * sample.n_rows), 1
    return at(sample.cells, column), sample.row_bytes


@FOR_PACKED_TABLES.routine
def _spread_codes(growth: Growth, scratch: MoveScratch, feature: int, rows: Int32s, n_rows: int) -> None:
    layout, spread, codes = growth.layout, scratch.spread, scratch.codes
    if spread.feature == feature:
        return
    if spread.feature != NONE:
        for entry in range(layout.list_starts[spread.feature], layout.list_starts[spread.feature + 1]):
            codes[layout.list_rows[entry]] = 0
    for position in range(spread.n_looked_up):
        codes[scratch.looked_up_rows[position]] = 0
    first, end = layout.list_starts[feature], layout.list_starts[feature + 1]
    if 2 * (end - first) <= ENTRIES_PER_LOOKUP * n_rows:
        spread.feature, spread.n_looked_up = feature, 0
        for entry in range(first, end):
            codes[layout.list_rows[entry]] = layout.list_codes[entry] + 1
        return
    spread.feature, spread.n_looked_up = NONE, n_rows
    place = layout.places[feature]
    starts = band_starts(layout, place.column, growth.table.n_rows)
    for position in range(n_rows):
        scratch.looked_up_rows[position] = rows[position]
        codes[rows[position]] = code_in_band(layout, starts, place, rows[position]) + 1


@routine
def divide_rows(
    growth: Growth, scratch: MoveScratch, sample: Sample, node: Node, tables: Bytes, rows: Int32s, n_rows: int
) -> int:
    """Into `left_rows` and `right_rows`, in their order. Returns the number of the second."""
    branch_of_byte = tabulate_branches(growth, scratch, node, tables)
    cells, step = column_of(growth, scratch, sample, node.feature, rows, n_rows)
    left, right, n_right = scratch.left_rows, scratch.right_rows, 0
    is_far_apart = (np.int64(rows[n_rows - 1]) - rows[0]) * step > MAX_UNASKED_GAP * n_rows
    # Each row goes to both lists, and one keeps it. A jump would be mispredicted.
    if step == 1 and not is_far_apart:
        for position in range(n_rows):
            row = rows[position]
            left[position - n_right] = right[n_right] = row
            n_right += branch_of_byte[cells[row]]
        return n_right
    for position in range(min(n_rows, LOOK_AHEAD_ROWS)):
        prefetch(at(cells, rows[position] * step))
    for position in range(n_rows):
        prefetch(at(cells, rows[position + LOOK_AHEAD_ROWS] * step))
        row = rows[position]
        left[position - n_right] = right[n_right] = row
        n_right += branch_of_byte[cells[row * step]]
    return n_right


@routine
def move_piece(
    growth: Growth, scratch: MoveScratch, sample: Sample, node: Node, start: int, n_rows: int
) -> None:
    """Claim room in each of two children, and copy the rows there.

    Threads claim in any order. That is harmless, since only sums are ever taken over a node's rows.
    """
    n_right = divide_rows(growth, scratch, sample, node, growth.tables, at(sample.rows, start), n_rows)
    cursors, n_left = at(growth.cursors, node.first_child), n_rows - n_right
    copy_bytes(at(sample.rows, fetch_add(cursors, n_left)), scratch.left_rows, 4 * n_left)
    copy_bytes(at(sample.rows, fetch_add(at(cursors, 1), n_right)), scratch.right_rows, 4 * n_right)


@routine
def move_node(growth: Growth, scratch: MoveScratch, sample: Sample, node: Node) -> None:
    """All of a node's rows. A few take a single loop, since each loop's end is mispredicted."""
    place = growth.layout.places[node.feature]
    left, right = growth.nodes[node.first_child].start, growth.nodes[node.first_child + 1].start
    if node.table != NO_TABLE or place.common != OWN_COLUMN or node.count > LOOK_AHEAD_ROWS:
        growth.cursors[node.first_child], growth.cursors[node.first_child + 1] = left, right
        for first in range(0, node.count, growth.piece_rows):
            move_piece(
                growth, scratch, sample, node, node.start + first, min(growth.piece_rows, node.count - first)
            )
        return
    rows, cells, row_bytes = at(sample.rows, node.start), at(sample.cells, place.column), sample.row_bytes
    last_left_bin, left_missing_bin = node.last_left_bin, _left_missing_bin(growth, node)
    for position in range(node.count):
        bin_ = np.int64(cells[np.int64(rows[position]) * row_bytes])
        branch = int((bin_ > last_left_bin) & (bin_ != left_missing_bin))
        sample.rows[left + ((right - left) & -branch)] = rows[position]
        left += 1 - branch
        right += branch


def most_pieces(growth: Growth, n_nodes: int, n_rows: int) -> int:
    return n_nodes + n_rows // min(growth.piece_rows, MIN_PIECE_ROWS)


@routine
def list_pieces(growth: Growth, nodes: Ints, n_nodes: int, pieces: Piece) -> int:
    """Cut nodes into pieces, and return their number.

    Each node has rows from all over the table. The pieces are listed roughly in the table's order, so that
    a cache line is fetched once for all the nodes that have rows in it.
    """
    n_stretches, n_listed = max(growth.table.n_rows // STRETCH_ROWS, 1) if n_nodes > 2 else 1, 0
    for stretch in range(n_stretches):
        for index in range(n_nodes):
            node = growth.nodes[nodes[index]]
            n_pieces = max(
                -(-node.count // growth.piece_rows), min(n_stretches, node.count // MIN_PIECE_ROWS)
            )
            for number in range(stretch * n_pieces // n_stretches, (stretch + 1) * n_pieces // n_stretches):
                piece, first = pieces[n_listed], number * node.count // n_pieces
                piece.node, piece.start = nodes[index], node.start + first
                piece.count = (number + 1) * node.count // n_pieces - first
                n_listed += 1
    return n_listed


@routine
def move_step(moving: Moving, thread: int, index: int) -> None:
    """For any number of children."""
    growth, piece, scratch = moving.growth, moving.pieces[index], moving.scratches[thread]
    node = growth.nodes[piece.node]
    if node.n_children == 2:
        move_piece(growth, scratch, growth.table, node, piece.start, piece.count)
    else:
        _move_to_branches(growth, scratch, node, piece)


@FOR_MULTIWAY.routine
def _move_to_branches(growth: Growth, scratch: MoveScratch, node: Node, piece: Piece) -> None:
    table, places = growth.table, scratch.places
    rows, branch_of_byte = (
        at(table.rows, piece.start),
        tabulate_branches(growth, scratch, node, growth.tables),
    )
    cells, step = column_of(growth, scratch, table, node.feature, rows, piece.count)
    for branch in range(node.n_children):
        places[branch] = 0
    for position in range(piece.count):
        places[branch_of_byte[cells[rows[position] * step]]] += 1
    for branch in range(node.n_children):
        places[branch] = fetch_add(at(growth.cursors, node.first_child + branch), places[branch])
    for position in range(piece.count):
        branch = branch_of_byte[cells[rows[position] * step]]
        table.rows[places[branch]] = rows[position]
        places[branch] += 1


@routine
def sum_branches_step(moving: Moving, thread: int, index: int) -> None:
    """Add a piece's rows to the totals of the children that they would go to."""
    growth, piece, scratch = moving.growth, moving.pieces[index], moving.scratches[thread]
    table, node, sums = growth.table, growth.nodes[piece.node], scratch.totals
    rows, branch_of_byte = (
        at(table.rows, piece.start),
        tabulate_branches(growth, scratch, node, growth.tables),
    )
    cells, step = column_of(growth, scratch, table, node.feature, rows, piece.count)
    amounts_start = tree_start(table, piece.start)
    for position in range(piece.count):
        branch = branch_of_byte[cells[rows[position] * step]]
        add_up(growth, amounts_start, at(rows, position), 1, at(sums, branch * growth.width))
    totals = at(growth.totals, node.first_child * growth.width)
    for entry in range(node.n_children * growth.width):
        if sums[entry]:
            fetch_add(at(totals, entry), sums[entry])
            sums[entry] = 0


@FOR_COPIES.routine
def copy_rows(growth: Growth, start: int, n_rows: int, copy: Sample, first_place: int) -> None:
    """A run of the table's row list, into consecutive rows of another sample."""
    table, rows, amounts_start = growth.table, at(growth.table.rows, start), tree_start(growth.table, start)
    for position in range(n_rows):
        row, coming = np.int64(rows[position]), np.int64(rows[position + LOOK_AHEAD_ROWS // 4])
        place, amount = first_place + position, amounts_start + row * table.row_step
        prefetch(at(table.cells, coming * table.row_bytes))
        prefetch(at(table.cells, (coming + 1) * table.row_bytes - 1))
        source, destination = at(table.cells, row * table.row_bytes), at(copy.cells, place * copy.row_bytes)
        for first in range(0, growth.layout.n_byte_columns, COPY_BYTES):
            copy_bytes(at(destination, first), at(source, first), COPY_BYTES)
        if growth.has_classes:
            prefetch(at(table.labels, coming))
            copy.labels[place] = table.labels[row]
        else:
            prefetch(at(table.values, amounts_start + coming * table.row_step))
            copy.values[place * copy.row_step] = table.values[amount]
        if growth.weighted:
            prefetch(at(table.weights, amounts_start + coming * table.row_step))
            copy.weights[place * copy.row_step] = table.weights[amount]
        if copy.is_compact:
            copy.rows[place] = place
            if growth.has_exact:
                prefetch(at(table.exact, coming))
                copy.exact[place] = table.exact[row]


@routine
def copy_pieces(growth: Growth, pieces: Piece, n_pieces: int, copy: Sample) -> None:
    place = 0
    for index in range(n_pieces):
        copy_rows(growth, pieces[index].start, pieces[index].count, copy, place)
        place += pieces[index].count
