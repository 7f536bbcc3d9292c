"""Where each node's rows lie in a local back end's row list.

Each tree has a part of the list, with two halves of n entries. A node owns a range in one half, and
partitioning writes its children to the same range of the other. Nothing is copied back, and leaves stay
where they are:

    first half           second half
    [0 1 2 3 4 5]        [. . . . . .]     node 0
    [. . . . . .]        [1 4|0 2 3 5]     nodes 1 and 2
    [. . 2|0 3 5]        [1 4|. . . .]     node 1 is a leaf; nodes 3 and 4
"""

import numpy as np

from gputree.core.records import Frontier, Moves
from gputree.core.segments import owners, ranks_within, running_sums
from gputree.core.types import Array

# Columns of a piece: a run of rows, and the index of its owner in some list of nodes.
PIECE_START, PIECE_COUNT, PIECE_OWNER, PIECE_WIDTH = range(4)
# Columns of a node to search. The bounds are float64.
NODE_START, NODE_COUNT, NODE_BUFFER, NODE_KEY, NODE_LOWEST, NODE_HIGHEST, NODE_TOTALS = range(7)
# Columns of a move.
MOVE_FEATURE, MOVE_LAST_LEFT_BIN, MOVE_LEFT_MISSING_BIN, MOVE_TABLE = range(4)
MOVE_FIRST_CHILD, MOVE_N_CHILDREN, MOVE_WIDTH = range(4, 7)


class RowRanges:
    def __init__(self, n_rows: int, root_counts: Array) -> None:
        self._n_rows = n_rows
        self.start, self.count = 2 * n_rows * np.arange(len(root_counts)), root_counts.copy()

    def divide(self, moves: Moves, children: Array, counts: Array) -> Array:
        """Give the children their ranges, and return a cursor at the start of each."""
        if children[-1] >= len(self.start):
            self.start, self.count = (
                np.resize(array, 2 * children[-1]) for array in (self.start, self.count)
            )
        start = self.start[moves.node]
        other_half = start + np.where(start // self._n_rows & 1, -self._n_rows, self._n_rows)
        cursors = np.repeat(other_half, moves.n_children) + running_sums(counts, moves.n_children) - counts
        self.start[children], self.count[children] = cursors, counts
        return cursors

    def pieces(self, nodes: Array, max_rows: int) -> Array:
        """The nodes' ranges, each cut into even pieces of at most `max_rows`."""
        start, count = self.start[nodes], self.count[nodes]
        if count.max() <= max_rows:
            return np.column_stack([start, count, np.arange(len(nodes))])
        n_pieces = -(-count // max_rows)
        owner = owners(n_pieces)
        index, count, n_pieces = ranks_within(n_pieces), count[owner], n_pieces[owner]
        first = index * count // n_pieces
        return np.column_stack([start[owner] + first, (index + 1) * count // n_pieces - first, owner])

    def search_table(self, frontier: Frontier, buffers: Array) -> Array:
        start, count = self.start[frontier.node], self.count[frontier.node]
        bits = frontier.key.view(np.int64), frontier.bounds.view(np.int64)
        return np.column_stack([start, count, buffers, *bits, frontier.totals])


def move_table(moves: Moves, n_bins: Array) -> Array:
    """Without a table, a row goes left if its bin is at most the last left one, or the left missing one."""
    left_missing_bin = np.where(moves.missing_branch == 0, n_bins[moves.feature], -1)
    return np.column_stack(
        [
            moves.feature,
            moves.last_left_bin,
            left_missing_bin,
            moves.table,
            moves.first_children,
            moves.n_children,
        ]
    )


def table_pieces(n_rows: int, n_trees: int, max_rows: int) -> Array:
    """The rows of the table itself in pieces, once for each tree."""
    pieces = RowRanges(n_rows, np.full(n_trees, n_rows)).pieces(np.arange(n_trees), max_rows)
    pieces[:, PIECE_START] %= n_rows
    return pieces
