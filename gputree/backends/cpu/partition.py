"""Move each split node's rows to its children's ranges."""

import numpy as np

from gputree.backends.cpu.bags import add_up
from gputree.backends.cpu.column_copies import NO_COPY
from gputree.backends.cpu.intrinsics import Pointer, at, copy_bytes, fetch_add, prefetch
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.state import PREFETCH_ROWS, TrainingData, tree_start
from gputree.backends.row_ranges import (
    MOVE_FEATURE,
    MOVE_FIRST_CHILD,
    MOVE_LAST_LEFT_BIN,
    MOVE_LEFT_MISSING_BIN,
    MOVE_N_CHILDREN,
    MOVE_TABLE,
    MOVE_WIDTH,
    PIECE_COUNT,
    PIECE_OWNER,
    PIECE_START,
    PIECE_WIDTH,
    other_half,
)
from gputree.core.records import MISSING_LEFT, NO_TABLE, SPLIT_BIN, SPLIT_FEATURE, SPLIT_MISSING, Rows
from gputree.core.types import BIN, BYTE_VALUES, Array

# Moving a row takes so little time that its byte must be asked for long before.
LOOK_AHEAD_ROWS = 4 * PREFETCH_ROWS


@inline
def _find_branches(
    data: TrainingData,
    piece: Pointer,
    moves: Array,
    tables: Array,
    copies: Array,
    copy_of_move: Array,
    branches: Pointer,
) -> None:
    """In loops of their own, the loads all overlap and the comparisons vectorise."""
    rows, n_rows = at(data.rows, piece[PIECE_START]), piece[PIECE_COUNT]
    move, copy = at(moves, piece[PIECE_OWNER] * MOVE_WIDTH), at(copy_of_move, piece[PIECE_OWNER])[0]
    cells, row_bytes = at(data.binned, move[MOVE_FEATURE]), data.row_bytes
    if copy != NO_COPY:
        cells, row_bytes = at(copies, copy * data.n_rows), 1
    for position in range(n_rows):
        prefetch(at(cells, np.int64(rows[position + LOOK_AHEAD_ROWS]) * row_bytes))
        branches[position] = cells[np.int64(rows[position]) * row_bytes]
    if move[MOVE_TABLE] != NO_TABLE:
        branch_of_bin = at(tables, move[MOVE_TABLE] * BYTE_VALUES)
        for position in range(n_rows):
            branches[position] = branch_of_bin[branches[position]]
    else:
        last_left_bin, left_missing_bin = (
            BIN(move[MOVE_LAST_LEFT_BIN]),
            BIN(max(move[MOVE_LEFT_MISSING_BIN], 0)),
        )
        for position in range(n_rows):
            branches[position] = (branches[position] > last_left_bin) & (
                branches[position] != left_missing_bin
            )


@kernel
def move_rows(
    data: TrainingData,
    pieces: Array,
    moves: Array,
    tables: Array,
    copies: Array,
    copy_of_move: Array,
    n_turns: int,
    next_piece: Array,
    all_cursors: Array,
    scratch: Array,
    all_branches: Array,
    places: Array,
) -> None:
    """A piece sorts its rows in `scratch`, of shape (2, rows), then claims room in each child.

    Threads claim in any order. That is harmless, since only sums are ever taken over a node's rows.
    """
    lefts, rights, branches = at(scratch, 0), at(scratch, scratch.shape[1]), at(all_branches, 0)
    for _ in range(n_turns):
        piece = at(pieces, fetch_add(at(next_piece, 0), 1) * PIECE_WIDTH)
        _find_branches(data, piece, moves, tables, copies, copy_of_move, branches)
        rows, n_rows = at(data.rows, piece[PIECE_START]), piece[PIECE_COUNT]
        move = at(moves, piece[PIECE_OWNER] * MOVE_WIDTH)
        cursors = at(all_cursors, move[MOVE_FIRST_CHILD])
        if move[MOVE_N_CHILDREN] > 2:
            _scatter(rows, n_rows, branches, move[MOVE_N_CHILDREN], cursors, at(places, 0), at(data.rows, 0))
            continue
        n_right = 0
        for position in range(n_rows):
            # Writing to both sides avoids a branch that no processor could predict.
            row, branch = rows[position], branches[position]
            lefts[position - n_right] = rights[n_right] = row
            n_right += branch
        for branch, (side, count) in enumerate(((lefts, n_rows - n_right), (rights, n_right))):
            destination = at(data.rows, fetch_add(at(cursors, branch), count))
            for position in range(count):
                destination[position] = side[position]


@inline
def move_at_once(data: TrainingData, start: int, n_rows: int, record: Pointer) -> None:
    """Move a small node's rows by the split just found, while they are in cache.

    Should the scheduler refuse the split, nothing is lost: the node's own range is only read.
    """
    feature, last_left_bin = record[SPLIT_FEATURE], record[SPLIT_BIN]
    missing_bin = at(data.offsets, feature)[1] - at(data.offsets, feature)[0] - 1
    left_missing_bin = missing_bin if record[SPLIT_MISSING] == MISSING_LEFT else -1
    rows, cells = at(data.rows, start), at(data.binned, feature)
    children, n_right = at(data.rows, other_half(start, data.n_rows)), 0
    for position in range(n_rows):
        row = rows[position]
        bin_ = cells[np.int64(row) * data.row_bytes]
        children[position - n_right] = children[n_rows - 1 - n_right] = row
        n_right += (bin_ > last_left_bin) & (bin_ != left_missing_bin)


@inline
def _scatter(
    rows: Pointer,
    n_rows: int,
    branches: Pointer,
    n_children: int,
    cursors: Pointer,
    places: Pointer,
    row_list: Pointer,
) -> None:
    for branch in range(n_children):
        places[branch] = 0
    for position in range(n_rows):
        places[branches[position]] += 1
    for branch in range(n_children):
        places[branch] = fetch_add(at(cursors, branch), places[branch])
    for position in range(n_rows):
        row_list[places[branches[position]]] = rows[position]
        places[branches[position]] += 1


@kernel
def sum_branches(
    data: TrainingData,
    pieces: Array,
    moves: Array,
    tables: Array,
    copies: Array,
    copy_of_move: Array,
    first_child: int,
    all_branches: Array,
    totals: Array,
) -> None:
    """Add up what the children of some moves would hold. `totals` begins at `first_child`."""
    branches = at(all_branches, 0)
    for index in range(len(pieces)):
        piece = at(pieces, index * PIECE_WIDTH)
        _find_branches(data, piece, moves, tables, copies, copy_of_move, branches)
        rows, own = at(data.rows, piece[PIECE_START]), tree_start(data, piece[PIECE_START])
        first = moves[piece[PIECE_OWNER], MOVE_FIRST_CHILD] - first_child
        for position in range(piece[PIECE_COUNT]):
            sums = at(totals, (first + branches[position]) * data.width)
            add_up(data, at(data.weights, own), at(data.values, own), at(rows, position), 1, sums)


@kernel
def copy_rows(data: TrainingData, pieces: Array, firsts: Array, copied: Rows) -> None:
    """Each piece goes to its place in `firsts`."""
    row_bytes, n_features = data.row_bytes, data.n_features
    for piece in range(len(pieces)):
        rows, own = at(data.rows, pieces[piece, PIECE_START]), tree_start(data, pieces[piece, PIECE_START])
        for position in range(pieces[piece, PIECE_COUNT]):
            row, place = np.int64(rows[position]), firsts[piece] + position
            coming = np.int64(rows[position + PREFETCH_ROWS])
            prefetch(at(data.binned, coming * row_bytes))
            prefetch(at(data.binned, (coming + 1) * row_bytes - 1))
            copy_bytes(at(copied.cells, place * n_features), at(data.binned, row * row_bytes), n_features)
            if data.n_classes:
                prefetch(at(data.labels, coming))
                at(copied.labels, place)[0] = at(data.labels, row)[0]
            else:
                at(copied.values, place)[0] = at(data.values, own + row * data.row_step)[0]
            if data.weighted:
                at(copied.weights, place)[0] = at(data.weights, own + row * data.row_step)[0]
