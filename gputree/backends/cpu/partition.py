"""Move each split node's rows to its children's ranges."""

import numpy as np

from gputree.backends.cpu.intrinsics import at, fetch_add, prefetch
from gputree.backends.cpu.jit import kernel
from gputree.backends.cpu.state import PREFETCH_ROWS
from gputree.backends.row_ranges import (
    MOVE_FEATURE,
    MOVE_LAST_LEFT_BIN,
    MOVE_LEFT,
    MOVE_LEFT_MISSING_BIN,
    MOVE_RIGHT,
    MOVE_WIDTH,
    PIECE_COUNT,
    PIECE_OWNER,
    PIECE_START,
)
from gputree.core.types import Array

# Moving a row takes so little time that its byte must be asked for long before.
LOOK_AHEAD_ROWS = 4 * PREFETCH_ROWS


@kernel
def move_rows(binned: Array, row_list: Array, pieces: Array, moves: Array, scratch: Array) -> None:
    """A piece sorts its rows into `scratch`, of shape (2, rows), then claims room in each child.

    Threads claim in any order. That is harmless, since only sums are ever taken over a node's rows.
    """
    lefts, rights, row_bytes = at(scratch, 0), at(scratch, scratch.shape[1]), binned.shape[1]
    for piece in range(len(pieces)):
        rows, n_rows = at(row_list, pieces[piece, PIECE_START]), pieces[piece, PIECE_COUNT]
        move = at(moves, pieces[piece, PIECE_OWNER] * MOVE_WIDTH)
        cells = at(binned, move[MOVE_FEATURE])
        last_left_bin, left_missing_bin = move[MOVE_LAST_LEFT_BIN], move[MOVE_LEFT_MISSING_BIN]
        n_left = 0
        for position in range(n_rows):
            prefetch(at(cells, np.int64(rows[position + LOOK_AHEAD_ROWS]) * row_bytes))
            row = rows[position]
            bin_ = cells[np.int64(row) * row_bytes]
            # Writing to both sides avoids a branch that no processor could predict.
            lefts[n_left] = rights[position - n_left] = row
            n_left += (bin_ <= last_left_bin) | (bin_ == left_missing_bin)
        for side, count, cursor in ((lefts, n_left, MOVE_LEFT), (rights, n_rows - n_left, MOVE_RIGHT)):
            destination = at(row_list, fetch_add(at(move, cursor), count))
            for position in range(count):
                destination[position] = side[position]
