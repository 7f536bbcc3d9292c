"""Move each split node's rows to its children's ranges."""

import numpy as np

from gputree.backends.cpu.bags import add_up
from gputree.backends.cpu.intrinsics import Pointer, at, copy_bytes, fetch_add, prefetch
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.state import (
    LOOK_AHEAD_ROWS,
    ROW_VISIT_CELLS,
    Growth,
    Node,
    Piece,
    Sample,
    Scratch,
    tree_start,
)
from gputree.backends.cpu.structs import Ints, Struct
from gputree.core.records import NO_TABLE
from gputree.core.types import BIN, BYTE_VALUES

# A row is copied in runs of so many bytes, and its last run is partly overwritten by the next row.
COPY_BYTES = 32


class Moving(Struct):
    growth: Growth
    pieces: Piece


@inline
def _cells_of(sample: Sample, feature: int) -> tuple[Pointer, int]:
    """A feature's cell in the first row, and the step from row to row."""
    if sample.has_columns:
        return at(sample.columns, feature * sample.n_rows), 1
    return at(sample.cells, feature), sample.row_bytes


@inline
def _left_missing_bin(growth: Growth, node: Node) -> int:
    """The missing bin if it goes left, and otherwise a bin that does anyway."""
    return 0 if node.missing_branch else growth.offsets[node.feature + 1] - growth.offsets[node.feature] - 1


@routine
def _find_branches(
    growth: Growth, scratch: Scratch, sample: Sample, node: Node, start: int, n_rows: int
) -> int:
    """Fill `branches` and return their sum. In loops of their own, the comparisons vectorise."""
    rows, branches = at(sample.rows, start), scratch.branches
    cells, step = _cells_of(sample, node.feature)
    for position in range(n_rows):
        prefetch(at(cells, np.int64(rows[position + LOOK_AHEAD_ROWS]) * step))
        branches[position] = cells[np.int64(rows[position]) * step]
    if node.table != NO_TABLE:
        branch_of_bin = at(growth.tables, node.table * BYTE_VALUES)
        for position in range(n_rows):
            branches[position] = branch_of_bin[branches[position]]
    else:
        last_left_bin, left_missing_bin = BIN(node.last_left_bin), BIN(_left_missing_bin(growth, node))
        for position in range(n_rows):
            branches[position] = (branches[position] > last_left_bin) & (
                branches[position] != left_missing_bin
            )
    total = np.int32(0)
    for position in range(n_rows):
        total = np.int32(total + branches[position])
    return int(total)


@routine
def _move_piece(
    growth: Growth, scratch: Scratch, sample: Sample, node: Node, start: int, n_rows: int
) -> None:
    """Claim room in each child, and copy the rows there.

    Threads claim in any order. That is harmless, since only sums are ever taken over a node's rows.
    """
    n_right = _find_branches(growth, scratch, sample, node, start, n_rows)
    rows, branches, row_list = at(sample.rows, start), scratch.branches, sample.rows
    cursors = at(growth.cursors, node.first_child)
    if node.n_children == 2:
        left, right = fetch_add(cursors, n_rows - n_right), fetch_add(at(cursors, 1), n_right)
        for position in range(n_rows):
            is_right = np.int64(branches[position])
            row_list[left + ((right - left) & -is_right)] = rows[position]  # a jump would be mispredicted
            left += 1 - is_right
            right += is_right
        return
    places = scratch.places
    for branch in range(node.n_children):
        places[branch] = 0
    for position in range(n_rows):
        places[branches[position]] += 1
    for branch in range(node.n_children):
        places[branch] = fetch_add(at(cursors, branch), places[branch])
    for position in range(n_rows):
        row_list[places[branches[position]]] = rows[position]
        places[branches[position]] += 1


@routine
def move_step(moving: Moving, scratch: Scratch, index: int) -> int:
    growth, piece = moving.growth, moving.pieces[index]
    _move_piece(growth, scratch, growth.table, growth.nodes[piece.node], piece.start, piece.count)
    return piece.count * ROW_VISIT_CELLS


@routine
def move_node(growth: Growth, scratch: Scratch, sample: Sample, node: Node) -> None:
    """All of a node's rows. A few take a single loop, since each loop's end is mispredicted."""
    if node.table != NO_TABLE or node.count > LOOK_AHEAD_ROWS:
        for child in range(node.first_child, node.first_child + 2):
            growth.cursors[child] = growth.nodes[child].start
        for first in range(0, node.count, growth.piece_rows):
            n_rows = min(growth.piece_rows, node.count - first)
            _move_piece(growth, scratch, sample, node, node.start + first, n_rows)
        return
    rows, cells, row_bytes = at(sample.rows, node.start), at(sample.cells, node.feature), sample.row_bytes
    last_left_bin, left_missing_bin = node.last_left_bin, _left_missing_bin(growth, node)
    left, right = growth.nodes[node.first_child].start, growth.nodes[node.first_child + 1].start
    for position in range(node.count):
        bin_ = np.int64(cells[np.int64(rows[position]) * row_bytes])
        branch = int((bin_ > last_left_bin) & (bin_ != left_missing_bin))
        sample.rows[left + ((right - left) & -branch)] = rows[position]
        left += 1 - branch
        right += branch


@routine
def list_pieces(growth: Growth, nodes: Ints, n_nodes: int, pieces: Piece) -> int:
    """Cut nodes into pieces, and return their number.

    Each node has rows from all over the table. The pieces are listed roughly in the table's order, so that
    a cache line is fetched once for all the nodes that have rows in it.
    """
    n_stretches, n_listed, piece_rows = 1, 0, growth.piece_rows
    for index in range(n_nodes):
        n_stretches = max(n_stretches, growth.nodes[nodes[index]].count // (4 * piece_rows))
    for stretch in range(n_stretches):
        for index in range(n_nodes):
            node = growth.nodes[nodes[index]]
            n_pieces = -(-node.count // piece_rows)
            for number in range(stretch * n_pieces // n_stretches, (stretch + 1) * n_pieces // n_stretches):
                piece, first = pieces[n_listed], number * piece_rows
                piece.node, piece.start = nodes[index], node.start + first
                piece.count = min(piece_rows, node.count - first)
                n_listed += 1
    return n_listed


@routine
def sum_branches_step(moving: Moving, scratch: Scratch, index: int) -> int:
    """Add a piece's rows to the totals of the children that they would go to."""
    growth, piece = moving.growth, moving.pieces[index]
    table, node, sums = growth.table, growth.nodes[piece.node], scratch.piece_totals
    _find_branches(growth, scratch, table, node, piece.start, piece.count)
    own = tree_start(table, piece.start)
    for position in range(piece.count):
        row = at(table.rows, piece.start + position)
        add_up(growth, own, row, 1, at(sums, scratch.branches[position] * growth.width))
    totals = at(growth.totals, node.first_child * growth.width)
    for entry in range(node.n_children * growth.width):
        if sums[entry]:
            fetch_add(at(totals, entry), sums[entry])
            sums[entry] = 0
    return piece.count * ROW_VISIT_CELLS


@routine
def copy_rows(growth: Growth, start: int, n_rows: int, copy: Sample, first_place: int) -> None:
    """A run of the table's row list, into consecutive rows of another sample."""
    table, rows, own = growth.table, at(growth.table.rows, start), tree_start(growth.table, start)
    for position in range(n_rows):
        row, coming = np.int64(rows[position]), np.int64(rows[position + LOOK_AHEAD_ROWS // 4])
        place, amount = first_place + position, own + row * table.row_step
        prefetch(at(table.cells, coming * table.row_bytes))
        prefetch(at(table.cells, (coming + 1) * table.row_bytes - 1))
        source, destination = at(table.cells, row * table.row_bytes), at(copy.cells, place * copy.row_bytes)
        for first in range(0, growth.n_features, COPY_BYTES):
            copy_bytes(at(destination, first), at(source, first), COPY_BYTES)
        if growth.n_classes:
            prefetch(at(table.labels, coming))
            copy.labels[place] = table.labels[row]
        else:
            prefetch(at(table.values, own + coming * table.row_step))
            copy.values[place * copy.row_step] = table.values[amount]
        if growth.weighted:
            prefetch(at(table.weights, own + coming * table.row_step))
            copy.weights[place * copy.row_step] = table.weights[amount]
        if copy.is_compact:
            copy.rows[place], copy.table_rows[place] = place, row
            if growth.has_exact:
                prefetch(at(table.exact, coming))
                copy.exact[place] = table.exact[row]


@routine
def copy_pieces(growth: Growth, pieces: Piece, n_pieces: int, copy: Sample) -> None:
    place = 0
    for index in range(n_pieces):
        copy_rows(growth, pieces[index].start, pieces[index].count, copy, place)
        place += pieces[index].count
