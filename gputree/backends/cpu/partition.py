"""Move each split node's rows to its children's ranges."""

import numpy as np

from gputree.backends.cpu.bags import add_up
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
)
from gputree.core.records import NO_TABLE, Rows
from gputree.core.types import BYTE_VALUES, Array

# Moving a row takes so little time that its byte must be asked for long before.
LOOK_AHEAD_ROWS = 4 * PREFETCH_ROWS


@inline
def _bin_at(cells: Pointer, row_bytes: int, rows: Pointer, position: int) -> int:
    prefetch(at(cells, np.int64(rows[position + LOOK_AHEAD_ROWS]) * row_bytes))
    return cells[np.int64(rows[position]) * row_bytes]


@kernel
def move_rows(
    data: TrainingData,
    pieces: Array,
    moves: Array,
    tables: Array,
    n_turns: int,
    next_piece: Array,
    all_cursors: Array,
    scratch: Array,
    places: Array,
) -> None:
    """A piece sorts its rows in `scratch`, of shape (2, rows), then claims room in each child.

    Threads claim in any order. That is harmless, since only sums are ever taken over a node's rows.
    """
    lefts, rights, row_bytes = at(scratch, 0), at(scratch, scratch.shape[1]), data.n_features
    for _ in range(n_turns):
        piece = fetch_add(at(next_piece, 0), 1)
        rows, n_rows = at(data.rows, pieces[piece, PIECE_START]), pieces[piece, PIECE_COUNT]
        move = at(moves, pieces[piece, PIECE_OWNER] * MOVE_WIDTH)
        cells, cursors = at(data.binned, move[MOVE_FEATURE]), at(all_cursors, move[MOVE_FIRST_CHILD])
        has_table, branch_of_bin = move[MOVE_TABLE] != NO_TABLE, at(tables, move[MOVE_TABLE] * BYTE_VALUES)
        if move[MOVE_N_CHILDREN] > 2:
            for position in range(n_rows):
                lefts[position] = branch_of_bin[_bin_at(cells, row_bytes, rows, position)]
            _scatter(rows, n_rows, lefts, move[MOVE_N_CHILDREN], cursors, at(places, 0), at(data.rows, 0))
            continue

        last_left_bin, left_missing_bin = move[MOVE_LAST_LEFT_BIN], move[MOVE_LEFT_MISSING_BIN]
        n_left = 0
        for position in range(n_rows):
            bin_ = _bin_at(cells, row_bytes, rows, position)
            # Writing to both sides avoids a branch that no processor could predict.
            lefts[n_left] = rights[position - n_left] = rows[position]
            n_left += (
                branch_of_bin[bin_] == 0
                if has_table
                else (bin_ <= last_left_bin) | (bin_ == left_missing_bin)
            )
        for branch, (side, count) in enumerate(((lefts, n_left), (rights, n_rows - n_left))):
            destination = at(data.rows, fetch_add(at(cursors, branch), count))
            for position in range(count):
                destination[position] = side[position]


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
    data: TrainingData, pieces: Array, moves: Array, tables: Array, first_child: int, totals: Array
) -> None:
    """Add up what the children of multiway moves hold. `totals` begins at `first_child`."""
    for piece in range(len(pieces)):
        rows, own = at(data.rows, pieces[piece, PIECE_START]), tree_start(data, pieces[piece, PIECE_START])
        move = at(moves, pieces[piece, PIECE_OWNER] * MOVE_WIDTH)
        cells, branch_of_bin = at(data.binned, move[MOVE_FEATURE]), at(tables, move[MOVE_TABLE] * BYTE_VALUES)
        for position in range(pieces[piece, PIECE_COUNT]):
            branch = branch_of_bin[_bin_at(cells, data.n_features, rows, position)]
            sums = at(totals, (move[MOVE_FIRST_CHILD] - first_child + branch) * data.width)
            add_up(data, at(data.weights, own), at(data.values, own), at(rows, position), 1, sums)


@kernel
def copy_rows(data: TrainingData, pieces: Array, firsts: Array, copied: Rows) -> None:
    """Each piece goes to its place in `firsts`."""
    row_bytes = data.n_features
    for piece in range(len(pieces)):
        rows, own = at(data.rows, pieces[piece, PIECE_START]), tree_start(data, pieces[piece, PIECE_START])
        for position in range(pieces[piece, PIECE_COUNT]):
            row, place = np.int64(rows[position]), firsts[piece] + position
            coming = np.int64(rows[position + PREFETCH_ROWS])
            prefetch(at(data.binned, coming * row_bytes))
            prefetch(at(data.binned, (coming + 1) * row_bytes - 1))
            copy_bytes(at(copied.cells, place * row_bytes), at(data.binned, row * row_bytes), row_bytes)
            if data.n_classes:
                prefetch(at(data.labels, coming))
                at(copied.labels, place)[0] = at(data.labels, row)[0]
            else:
                at(copied.values, place)[0] = at(data.values, own + row * data.row_step)[0]
            if data.weighted:
                at(copied.weights, place)[0] = at(data.weights, own + row * data.row_step)[0]
